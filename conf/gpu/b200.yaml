name: b200
match: '\bB200\b'
batch: 256
memory_gb: 191
precisions: [fp16, bf16, tf32, fp32, fp8]
