# The folder of this name in scalemark/worker provides the workload and the probe.
name: pytorch
