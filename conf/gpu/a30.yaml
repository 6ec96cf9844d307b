name: a30
match: '\bA30\b'
batch: 256
memory_gb: 25
precisions: [fp16, bf16, tf32, fp32]
