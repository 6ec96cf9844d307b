# @package _global_
# The sweep to send to vendors: images and tokens, compiled, at every GPU count that a quote may have.
# llama_400m takes the default precision: bf16, or fp16 on a card without it.
gpus: fit
repeats: 2
cases:
  - {model: resnet50, tuning: compiled, precision: fp16}
  - {model: llama_400m, tuning: compiled, parallel: fsdp}
