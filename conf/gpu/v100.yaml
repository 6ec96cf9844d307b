name: v100
match: '\bV100S?\b'
batch: 256
memory_gb: 34
precisions: [fp16, fp32]
