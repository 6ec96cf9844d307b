# Language models' training rates that others have published. Each entry's rows are CSV:
#   device, gpus, model, precision, seq_len, batch, tokens/s for each GPU, model TFLOP/s for each GPU
# The last is left empty for a model in protocol/llama.py. It counts FLOPs as that file does, with no causal discount.
# Meta names no form factor for its H100s. They are taken to be SXM, so that they set no limit for a slower variant.
# `atypical` says why an entry sets only a lower limit. Entries with the same `source` are not independent.

- origin: pytorch/torchtitan, benchmarks/llama3_h100_202412_torchtitan.md
  source: Meta
  recipe: torchtitan-eager
  atypical: &capped from cards limited to 500 W, with slower memory
  note: &titan FSDP with selective recomputation, read at one step. The sequence length is torchtitan's default.
  rows: |
    H100 SXM,8,llama_8b,bf16,8192,2,5762,
    H100 SXM,128,llama_8b,bf16,8192,2,5605,

- origin: pytorch/torchtitan, benchmarks/llama3_h100_202412_torchtitan.md
  source: Meta
  recipe: torchtitan
  atypical: *capped
  note: *titan
  rows: |
    H100 SXM,8,llama_8b,bf16,8192,2,6667,
    H100 SXM,128,llama_8b,bf16,8192,2,6514,
    H100 SXM,8,llama_8b,fp8,8192,2,8532,
    H100 SXM,128,llama_8b,fp8,8192,2,8380,

- origin: pytorch/torchtitan, benchmarks/llama3-8b_h200_202506_trainy-whitefiber.md
  source: Trainy
  recipe: torchtitan
  note: Weights are gathered in fp8, over one 400G NIC for each GPU. The sequence length is torchtitan's default.
  rows: |
    H200,32,llama_8b,fp8,8192,2,10938,
    H200,64,llama_8b,fp8,8192,2,10753,

- origin: pytorch/ao, docs/source/workflows/training.md
  source: Meta
  recipe: torchtitan
  atypical: from cards of unstated power
  note: &ao FSDP with selective recomputation, the median of 100 steps. fp8 has one scale for each tensor.
  rows: |
    H100 SXM,8,llama_8b,bf16,8192,1,6150,
    H100 SXM,8,llama_8b,fp8,8192,1,7689.5,

- origin: pytorch/ao, docs/source/workflows/training.md
  source: Meta
  recipe: torchtitan
  atypical: from power-limited cards
  note: *ao
  rows: |
    B200,8,llama_8b,bf16,8192,1,8307.5,
    B200,8,llama_8b,fp8,8192,1,10417,

- origin: pytorch/ao, docs/source/workflows/training.md
  source: Meta
  recipe: torchtitan
  note: *ao
  rows: |
    MI300X,8,llama_8b,bf16,8192,1,5376.5,
    MI300X,8,llama_8b,fp8,8192,1,6166,

- origin: ROCm/cvs, cvs/input/config_file/training/torchtitan/mi355_llama3_1_8b_single_threshold.json
  source: AMD
  recipe: torchtitan-eager
  note: The measured result on which AMD's pass mark rests, with selective recomputation.
  rows: |
    MI355X,8,llama_8b,bf16,8192,1,11767,

- origin: NVIDIA/cudnn-frontend, benchmark/Llama-3.2-1B-Training/artifacts
  source: NVIDIA
  recipe: transformers
  note: From the mean step time, with cuDNN's attention and then flash attention. bf16 weights, SGD and no embedding.
  rows: |
    H200,1,llama_1b,bf16,2048,6,53575,
    H200,1,llama_1b,bf16,2048,6,51208,
    H200,1,llama_1b,bf16,8192,2,45868,
    H200,1,llama_1b,bf16,8192,2,41256,
    B200,1,llama_1b,bf16,2048,6,85122,
    B200,1,llama_1b,bf16,2048,6,79876,
    B200,1,llama_1b,bf16,8192,2,70863,
    B200,1,llama_1b,bf16,8192,2,59467,

- origin: mosaicml/llm-foundry, scripts/train/benchmarking/README.md
  source: MosaicML
  recipe: llm-foundry
  note: >-
    FSDP with fused kernels. The 70B rows and the 40 GB row recompute activations. The table names no form factor:
    its H100 peak is the SXM board's, and the A100s are taken to be SXM too.
  rows: |
    H100 SXM,8,mpt_1b,bf16,2048,14,45455,413.8
    H100 SXM,64,mpt_1b,bf16,2048,20,44402,404.2
    H100 SXM,8,mpt_1b,bf16,8192,3,29157,373.3
    H100 SXM,8,mpt_1b,fp8,8192,2,32010,409.8
    H100 SXM,8,mpt_7b,bf16,2048,6,10643,459.5
    H100 SXM,64,mpt_70b,bf16,2048,8,1039,421.3
    A100 SXM 80GB,8,mpt_1b,bf16,2048,14,20513,186.8
    A100 SXM 80GB,8,mpt_1b,bf16,8192,3,13814,176.9
    A100 SXM 80GB,8,mpt_7b,bf16,2048,6,4641,200.4
    A100 SXM 80GB,64,mpt_70b,bf16,2048,8,410,166.4
    A100 SXM 40GB,8,mpt_7b,bf16,2048,12,3679,158.9

- origin: NVIDIA/dgxc-benchmarking v25.04, llama3.1/README.md
  source: NVIDIA
  recipe: nemo
  note: NeMo 25.02, with each sequence split over 2 GPUs and 32 batches in a step.
  rows: |
    H100 SXM,8,llama_8b,bf16,8192,1,10682,
    H100 SXM,16,llama_8b,bf16,8192,1,10656,
    H100 SXM,64,llama_8b,bf16,8192,1,10630,
    H100 SXM,128,llama_8b,bf16,8192,1,10630,
    H100 SXM,8,llama_8b,fp8,8192,1,14048,
    H100 SXM,16,llama_8b,fp8,8192,1,14003,
    H100 SXM,64,llama_8b,fp8,8192,1,13826,
    H100 SXM,128,llama_8b,fp8,8192,1,13739,

- origin: NVIDIA/dgxc-benchmarking v24.11.1, llama3.1/README_8b.md
  source: NVIDIA
  recipe: nemo
  note: NeMo 24.09, with each sequence split over 2 GPUs and 32 batches in a step.
  rows: |
    H100 SXM,8,llama_8b,bf16,8192,1,10153,
    H100 SXM,8,llama_8b,fp8,8192,1,13554,

- origin: NVIDIA-NeMo/Megatron-Bridge, docs/performance-summary-archive.md
  source: NVIDIA
  recipe: nemo
  note: NeMo 25.11 on DGX systems, with several batches in a step. fp8 has one scale for each tensor.
  rows: |
    H100 SXM,8,llama_8b,fp8,8192,1,14451,
    B200,8,llama_8b,fp8,8192,2,30624,
    GB200,8,llama_8b,fp8,8192,2,31508,
    GB300,8,llama_8b,fp8,8192,2,37556,
    H100 SXM,64,llama_70b,fp8,8192,1,1602,
    GB200,64,llama_70b,fp8,8192,2,4312,
    GB300,64,llama_70b,fp8,8192,2,4520,

- origin: ROCm/rocm-blogs, blogs/software-tools-optimization/primus-projection/README.md
  source: AMD
  recipe: primus
  note: The measured column, for 1 and 8 nodes that are taken to have 8 GPUs each.
  rows: |
    MI325X,8,llama_8b,fp8,8192,2,16224,
    MI325X,64,llama_8b,fp8,8192,2,16186,
