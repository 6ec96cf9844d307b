# PyTorch, with Horovod in place of DDP.
name: horovod
install: micromamba install -c conda-forge horovod
gpu_install: HOROVOD_GPU_OPERATIONS=NCCL pip install 'horovod[pytorch]'
phases: [train]
cpu_precisions: [fp32, bf16]
gpu_precisions: [fp32, tf32, fp16, bf16]
techniques: [channels_last, autotune, overlap_copies, keep_heap, huge_pages, bind]
features: [data.cache, data.copy, data.decode=gpu, data.workers=0, precision.loss_scale=dynamic, model_args]
always: [local_buffers]
