# @package _global_
# The sweep to send to vendors: images and tokens, compiled, at every GPU count that a quote may have.
gpus: fit
repeats: 3
cases:
  - {model: resnet50, tuning: compiled, precision: fp16}
  - {model: llama_1b, tuning: compiled, precision: bf16, parallel: fsdp}
