name: b300
match: '\bB300\b'
batch: 256
memory_gb: 287
precisions: [fp16, bf16, tf32, fp32, fp8]
