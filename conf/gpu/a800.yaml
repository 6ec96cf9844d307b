name: a800
match: '\bA800\b'
batch: 256
memory_gb: 85
precisions: [fp16, bf16, tf32, fp32]
