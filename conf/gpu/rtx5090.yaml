name: rtx5090
match: '\bRTX 5090$'
batch: 256
precisions: [fp16, bf16, tf32, fp32, fp8]
