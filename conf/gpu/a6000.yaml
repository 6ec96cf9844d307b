name: a6000
match: '\bRTX ?A6000\b'
batch: 256
memory_gb: 50
precisions: [fp16, bf16, tf32, fp32]
