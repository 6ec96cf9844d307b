# A rank is a CPU process. For trying the tool, not for judging a GPU machine.
name: cpu
batch: 4
precisions: [fp32, bf16, fp16, fp8]
