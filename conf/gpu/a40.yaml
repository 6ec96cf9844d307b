name: a40
match: '\bA40\b'
batch: 256
memory_gb: 47
precisions: [fp16, bf16, tf32, fp32]
