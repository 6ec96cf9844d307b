name: h200
match: '\bH200\b'
batch: 256
precisions: [fp16, bf16, tf32, fp32, fp8]
