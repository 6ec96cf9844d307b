# Inference through ONNX Runtime's CPU or CUDA provider. Its CPU provider would run fp16 mostly as fp32.
name: onnxruntime
install: pip install onnxruntime onnxscript
gpu_install: pip install onnxruntime-gpu onnxscript
phases: [infer]
cpu_precisions: [fp32]
gpu_precisions: [fp32, tf32, fp16]
techniques: [overlap_copies, keep_heap, huge_pages, bind]
features: [data.cache, data.copy, data.decode=gpu, data.workers=0, model_args]
