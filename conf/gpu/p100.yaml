name: p100
match: '\bP100\b'
batch: 128
memory_gb: 17
precisions: [fp32, fp16]
