# @package _global_
# What each technique buys on this machine: every level, and each with one technique changed.
gpus: all
repeats: 3
cases:
  - {tuning: stock}
  - {tuning: eager}
  - {tuning: eager, tuning.channels_last: false}
  - {tuning: eager, tuning.channels_last: true}
  - {tuning: eager, tuning.autotune: false}
  - {tuning: eager, tuning.fused_optimizer: false}
  - {tuning: eager, tuning.bucket_views: false}
  - {tuning: eager, tuning.static_graph: false}
  - {tuning: eager, tuning.overlap_copies: false}
  - {tuning: eager, tuning.keep_heap: false}
  - {tuning: eager, tuning.huge_pages: false}
  - {tuning: eager, tuning.local_buffers: false}
  - {tuning: eager, tuning.bind: false}
  - {tuning: eager, tuning.keep_gathered: false}
  - {tuning: eager, tuning.expandable_segments: false}
  - {tuning: eager, tuning.pad_channels: true}
  - {tuning: eager, tuning.bucket_mb: 100}
  - {tuning: eager, tuning.compress: fp16}
  - {tuning: compiled}
  - {tuning: compiled, tuning.cuda_graphs: false}
  - {tuning: compiled, tuning.pad_channels: false}
  - {tuning: compiled, tuning.compile: max-autotune}
