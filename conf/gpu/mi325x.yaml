name: mi325x
match: '\bMI325X\b'
batch: 256
memory_gb: 274
precisions: [fp16, bf16, fp32, fp8]
