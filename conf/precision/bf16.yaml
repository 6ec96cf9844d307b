# Autocast to bfloat16, which needs no loss scale.
name: bf16
