name: rtx6000ada
match: '\bRTX 6000 Ada\b'
batch: 256
memory_gb: 50
precisions: [fp16, bf16, tf32, fp32, fp8]
