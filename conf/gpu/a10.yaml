name: a10
match: '\bA10\b'
batch: 256
memory_gb: 23
precisions: [fp16, bf16, tf32, fp32]
