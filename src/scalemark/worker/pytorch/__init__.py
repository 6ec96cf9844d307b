"""The PyTorch backend: torchvision models under DistributedDataParallel."""
