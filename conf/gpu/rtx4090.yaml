name: rtx4090
match: '\bRTX 4090$'
batch: 256
memory_gb: 25
precisions: [fp16, bf16, tf32, fp32, fp8]
