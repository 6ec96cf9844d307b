# @package _global_
# A compiled language model at every GPU count that fits this machine, with DDP beside FSDP.
# On a CPU, add model=llama_tiny.
defaults:
  - override /tuning: compiled

model: llama_1b
gpus: fit
repeats: 3
hydra:
  sweeper:
    params:
      parallel: ddp,fsdp
