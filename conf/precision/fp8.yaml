# For a language model: bf16, with the layers' matrix products in fp8. It needs the fp8 extra.
name: fp8
