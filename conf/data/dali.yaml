# NVIDIA DALI over class folders, decoding on the GPU when there is one.
name: dali
