from support.cli import records, scalemark, tiny
from support.cuda_sim import node

SMALL = ["gpu=auto", "model=llama_tiny", "seq_len=8", "batch=2", "gpus=2"]


def in_window(calls):
    calls = calls[calls.index("reset peak memory") :]
    opened, closed = [number for number, call in enumerate(calls) if call == "barrier"][:2]
    return set(calls[opened + 2 : closed - 1])


def test_a_language_model_trains_in_bf16_without_waiting_for_the_gpu_and_saves_a_checkpoint(tmp_path, h100):
    settings = ["activation_checkpointing=true", "tuning=compiled", "phase=checkpoint", f"checkpoint.dir={tmp_path}"]
    done = scalemark(*tiny(tmp_path / "store", *SMALL, *settings), env=h100)
    assert done.returncode == 0 and "model FLOP/s utilisation of" in done.stdout, done.text
    (run,) = records(tmp_path / "store")
    figures = run["metrics"]
    assert (run["spec"]["precision"], run["spec"]["tuning.cuda_graphs"]) == ("bf16", False) and figures["save_gb_s"]
    assert abs(figures["mfu"] / (figures["tokens_per_s_per_gpu"] * figures["flops_per_token"] / 989.5e10) - 1) < 1e-9
    (calls,) = node.calls(h100, run["id"])
    assert in_window(calls) == {"event on default", "kernel on default"}


def test_fsdp_keeps_its_weights_and_gradients_and_never_waits_for_the_gpu(tmp_path, h100):
    settings = ["parallel=fsdp", "accumulate=2", "activation_checkpointing=selective"]
    own = {"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:512"}
    done = scalemark(*tiny(tmp_path, *SMALL, *settings), env=h100 | own)
    assert done.returncode == 0, done.text
    (run,) = records(tmp_path)
    assert run["spec"]["parallel.keeps"] == "weights and gradients" and 8 < run["metrics"]["loss"] < 9  # ln 4096
    (calls,) = node.calls(h100, run["id"])
    assert "allocate with expandable_segments:True,max_split_size_mb:512" in calls
    assert in_window(calls) == {"event on default", "kernel on default"}
