name: a100
match: '\bA100\b'
batch: 256
precisions: [fp16, bf16, tf32, fp32]
peak_tflops:  # NVIDIA's data-sheet rates without sparsity; the first match holds
  - {match: SXM4|PCIE, fp32: 19.5, tf32: 156, fp16: 312, bf16: 312}
