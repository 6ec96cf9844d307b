name: rtx3090
match: '\bRTX 3090\b(?! Ti)'
batch: 256
memory_gb: 25
precisions: [fp16, bf16, tf32, fp32]
