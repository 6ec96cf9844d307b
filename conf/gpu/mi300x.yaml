name: mi300x
match: '\bMI300X\b'
batch: 256
memory_gb: 206
precisions: [fp16, bf16, fp32, fp8]
