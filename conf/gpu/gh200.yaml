name: gh200
match: '\bGH200\b'
batch: 256
memory_gb: 102
precisions: [fp16, bf16, tf32, fp32, fp8]
