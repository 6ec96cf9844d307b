name: gb300
match: '\bGB300\b'
batch: 256
memory_gb: 297
precisions: [fp16, bf16, tf32, fp32, fp8]
