# Blocks of the PyTorch backend's device code that the simulated node does not execute, by reason.
# Each is named by its file and first line. executed.py checks this list.

Only for CPU ranks; make test runs them:
  - 'device.py: self.torch = torch.device("cpu")'
  - 'device.py: dist.barrier()'
  - 'network.py: for sends in (self._rank.job.rank < peer, self._rank.job.rank > peer):'
  - 'device.py: if job.memory_limit:'
  - 'device.py: share = (host.available_memory() or 2**30) // job.spec.per_node'
  - 'device.py: return HostTimeline()'
  - 'device.py: return False'
  - 'device.py: return batches'
  - 'device.py: return host.peak_rss(), None'

The same on any device; make test runs them on the CPU:
  - 'collectives.py: output["limited_by"] = "time"'
  - 'collectives.py: return output'
  - 'checksum.py: torch.add(torch.sum(piece * self._keys[: len(piece)]), out, alpha=_PIECE_FACTOR, out=out)'
  - 'compiler.py: advice = next((f"{advice}, or use" for clue, advice in _ADVICE.items() if clue in text), "Use")'
  - 'compiler.py: os.environ["TRITON_LIBCUDA_PATH"] = str(_APPTAINER_LIBRARIES)'
  - 'compiler.py: raise ScalemarkError('
  - 'device.py: return False  # that allocator has no segments'
  - 'device.py: return own["expandable_segments"] == "True"'
  - 'nvjpeg.py: except (RuntimeError, *decode.UNREADABLE):'
  - 'probe.py: except ScalemarkError as error:'
  - 'workload.py: model.register_comm_hook(None, getattr(default_hooks, f"{tuning.compress}_compress_hook"))'
  - 'workload.py: options["bucket_cap_mb"] = tuning.bucket_mb'
  - 'workload.py: no_sync: AbstractContextManager[Any] = self.model.no_sync()'
  - 'checkpoint.py: dist.broadcast(buffer, 0)'
  - 'replay.py: except RuntimeError as error:'
  - 'replay.py: return nullcontext()'
  - 'replay.py: self.task.draw_weights(self.model)'

Sharding an image model, across nodes, or with exchange=false; the tests run it on the CPU:
  - 'classification.py: return []'
  - 'sharded.py: dist.broadcast(tensor, 0)'
  - 'sharded.py: replicas: Any = dist.new_subgroups_by_enumeration(ranks.T.tolist(), timeout)[0]'
  - 'sharded.py: sharded.set_custom_all_gather(_LocalGather())'
  - 'sharded.py: return torch.empty(*size, dtype=dtype, device=device)'
  - 'sharded.py: output_tensor.view(group.size(), -1).copy_(input_tensor.clone())  # the input is a part of the output'
  - 'sharded.py: output_tensor.copy_(input_tensor.view(group.size(), -1)[group.rank()])'

Needs an extra; make test-backends runs it on the CPU:
  - 'language.py: fp8.convert(network.layers(), spec)'
  - 'language.py: return hugging_face.Transformer(job.architecture, dtype, repeat_kv=repeat_kv)'
  - 'probe.py: from scalemark.worker.pytorch import hugging_face_cost  # here, since an older torch lacks what it imports'
  - 'probe.py: return _transformer(call.removeprefix(HUGGING_FACE))'

For fp32 and cards before Ampere; make test-backends runs it on the CPU:
  - 'llama.py: key, value = (each.repeat_interleave(self.heads // self.kv_heads, dim=2) for each in (key, value))'

Needs a soak of a model with a frozen or unused parameter:
  - 'replay.py: out.zero_()'

Needs a soak with batch=max and memory_gb:
  - 'stress.py: free = min(free, job.memory_limit - torch.cuda.memory_reserved(self._device))'

Needs a crossing that runs out of time:
  - 'network.py: return None'

Needs a DALI error that no image caused:
  - 'data_dali.py: raise'

Needs a full /dev/shm:
  - 'data_imagenet.py: message = f"A loader worker cannot hand over a batch ({error}). Check that /dev/shm has room."'

Our loaders never end:
  - 'device.py: return'

Needs torch 2.2 or older:
  - 'precision.py: return torch.cuda.amp.GradScaler(init_scale=scale)  # before torch 2.3'

Needs a machine whose CUPTI does not work:
  - 'profiling.py: raise RuntimeError("The profiler saw no kernel: CUPTI may be missing, or in use by another tool")'

Only benchmarks/tuning.py times convolutions:
  - 'rates.py: torch.backends.cudnn.allow_tf32 = precision == "tf32"'
