name: mi355x
match: '\bMI355X\b'
batch: 256
memory_gb: 309
precisions: [fp16, bf16, fp32, fp8]
