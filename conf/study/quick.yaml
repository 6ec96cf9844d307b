# @package _global_
# What `make bench` runs: every GPU count that fits this machine, with and without an input pipeline.
hydra:
  sweeper:
    params:
      data: synthetic,dali
      gpus: fit
