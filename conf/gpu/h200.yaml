name: h200
match: '\bH200\b'
batch: 256
memory_gb: 150
precisions: [fp16, bf16, tf32, fp32, fp8]
