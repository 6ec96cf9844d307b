name: gb200
match: '\bGB200\b'
batch: 256
memory_gb: 197
precisions: [fp16, bf16, tf32, fp32, fp8]
