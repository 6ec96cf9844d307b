name: rtx5090
match: '\bRTX 5090$'
batch: 256
memory_gb: 33
precisions: [fp16, bf16, tf32, fp32, fp8]
