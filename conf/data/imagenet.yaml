# PyTorch's DataLoader over class folders.
name: imagenet
