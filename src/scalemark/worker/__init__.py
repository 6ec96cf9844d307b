"""The program that each rank runs. It needs Python 3.9 and its framework; NVML is optional."""
