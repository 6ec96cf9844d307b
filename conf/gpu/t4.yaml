name: t4
match: '\bT4\b'
batch: 256
memory_gb: 15
precisions: [fp16, fp32]
