name: l40s
match: '\bL40S\b'
batch: 256
memory_gb: 47
precisions: [fp16, bf16, tf32, fp32, fp8]
