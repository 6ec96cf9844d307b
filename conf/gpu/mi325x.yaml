name: mi325x
match: '\bMI325X\b'
batch: 256
precisions: [fp16, bf16, fp32, fp8]
