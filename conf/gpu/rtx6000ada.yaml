name: rtx6000ada
match: '\bRTX 6000 Ada\b'
batch: 256
precisions: [fp16, bf16, tf32, fp32, fp8]
