name: rtxpro6000
match: '\bRTX PRO 6000\b'
batch: 256
memory_gb: 101
precisions: [fp16, bf16, tf32, fp32, fp8]
