# The folder of this name in scalemark/worker provides the workload and the probe. The rest is what it supports.
# By default that includes every loader in worker/pytorch and every tuning.* key.
name: pytorch
install: pip install torch torchvision
phases: [train, infer, eval, input, checkpoint]
cpu_precisions: [fp32, bf16, fp16, fp8]
gpu_precisions: [fp32, tf32, fp16, bf16, fp8]
features: [accumulate, exchange, profile, batch=max, data.cache, data.copy, data.decode=gpu, data.workers=0,
  precision.loss_scale=dynamic, language, parallel, model_args]
