# All that is fast without compiling.
name: eager
channels_last: auto  # on, except where a GPU would not use tensor cores
autotune: true
fused_optimizer: true
bucket_views: true
static_graph: true
overlap_copies: true
keep_heap: true
huge_pages: true
local_buffers: true
bind: true
keep_gathered: true
expandable_segments: true
