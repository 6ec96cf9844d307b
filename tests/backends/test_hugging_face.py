"""model=hf:FOLDER, against transformers' own way of building and running the same config."""

import json
import types
from unittest import mock

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from scalemark.config.compose import compose
from scalemark.driver.plan import hugging_face as config_file
from scalemark.driver.plan import points
from scalemark.driver.plan.language import flops
from scalemark.errors import ScalemarkError
from scalemark.protocol.llama import SHAPES
from scalemark.worker.pytorch import hugging_face, hugging_face_cost
from scalemark.worker.pytorch.language import Language
from scalemark.worker.pytorch.probe import probe
from scalemark.worker.workload import Job
from support.cli import records, scalemark, tiny
from support.made import H100, machine, spec

pytestmark = pytest.mark.needs("transformers")

SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 97, "pad_token_id": None}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 16}
GPT2 = {"model_type": "gpt2", "n_embd": 32, "n_layer": 2, "n_head": 4, "vocab_size": 97, "n_positions": 16}
GEMMA = {**SMALL, "model_type": "gemma2", "final_logit_softcapping": 0.2, "sliding_window": 4}
GRANITE = {**SMALL, "model_type": "granite", "logits_scaling": 8.0}
MIXTRAL = {**SMALL, "model_type": "mixtral", "num_local_experts": 16, "num_experts_per_tok": 2}
MIXTRAL |= {"router_aux_loss_coef": 0.5}
MROPE = {"rope_scaling": {"rope_type": "default", "mrope_section": [2, 1, 1]}}


def cost(config):
    return hugging_face_cost.of(json.dumps(config))


def ours(config, card=None, **settings):
    run = spec(model="hf:any", seq_len=8, batch=2, precision="fp32", gpu="cpu", **settings)
    job = Job(run, 0, 0, None, 60, architecture=cost(config)["architecture"])
    task = Language(job, types.SimpleNamespace(torch=torch.device("cpu"), gpu=lambda: card))
    model = task.with_loss()
    task.materialise(model)
    return model, next(task.batches())


@pytest.mark.parametrize("config", [GPT2, GEMMA, GRANITE, MIXTRAL], ids=lambda config: config["model_type"])
def test_the_first_weights_the_loss_and_the_gradients_are_those_of_transformers(config):
    model, (tokens, targets) = ours(config)
    library, training = hugging_face.library(), {"output_router_logits": True} if config is MIXTRAL else {}
    theirs = library.AutoModelForCausalLM.from_config(library.AutoConfig.for_model(**config, **training))
    weights = dict(model.network.model.named_parameters())
    if model.network.head:
        weights["lm_head.weight"] = model.network.head.weight
    assert weights.keys() == dict(theirs.named_parameters()).keys()
    for name, weight in theirs.named_parameters():
        assert weights[name].mean().item() == pytest.approx(weight.mean().item(), abs=0.005), name
        assert weights[name].std().item() == pytest.approx(weight.std().item(), rel=0.25), name
        weight.data.copy_(weights[name])

    torch.manual_seed(0)  # for GPT-2's dropout
    loss = model(tokens, targets)
    torch.manual_seed(0)
    expected = theirs(input_ids=tokens, labels=targets, shift_labels=targets).loss
    (loss + expected).backward()
    torch.testing.assert_close(loss, expected)
    for name, weight in theirs.named_parameters():
        torch.testing.assert_close(weights[name].grad, weight.grad, msg=name)


def test_experts_with_fp32_weights_multiply_in_the_runs_precision():
    types_seen = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, _, args=(), kwargs=None):
            if "grouped_mm" in func.__name__:
                types_seen.update(tensor.dtype for tensor in args[:2])
            return func(*args, **kwargs or {})

    model, batch = ours(MIXTRAL)
    with torch.autocast("cpu", torch.bfloat16), Watch():
        model(*batch)
    assert types_seen == {torch.bfloat16}


@pytest.mark.parametrize(("card", "kv_heads"), [(None, 2), ({"capability": [9, 0]}, 4)], ids=["cpu", "gpu"])
def test_in_fp32_a_gpu_is_not_given_grouped_queries_which_would_be_unfused(monkeypatch, card, kv_heads):
    hugging_face.library()
    from transformers.integrations import sdpa_attention

    monkeypatch.setattr(sdpa_attention, "use_gqa_in_sdpa", sdpa_attention.use_gqa_in_sdpa)  # to be put back
    model, batch = ours(GRANITE, card)
    sdpa = mock.Mock(wraps=functional.scaled_dot_product_attention)
    monkeypatch.setattr(functional, "scaled_dot_product_attention", sdpa)
    model(*batch)
    assert {call.args[1].shape[1] for call in sdpa.call_args_list} == {kv_heads}


def test_a_transformers_that_cannot_train_experts_is_refused(monkeypatch):
    monkeypatch.setattr("transformers.__version__", "5.9.0")
    with pytest.raises(ScalemarkError, match="too old"):
        hugging_face.library.__wrapped__()


def test_recomputed_layers_with_routers_compile_to_one_graph():
    model, batch = ours(MIXTRAL, activation_checkpointing="selective")
    backend = CompileCounterWithBackend("eager")
    with torch.autocast("cpu", torch.bfloat16):
        expected = model(*batch)
        for layer in model.network.layers():
            layer.forward = torch.compile(layer.forward, backend=backend)
        torch.testing.assert_close(model(*batch), expected)
    assert backend.frame_count == 1


def test_a_llamas_config_counts_as_our_llama_does():
    shape = SHAPES["llama_tiny"]
    sizes = {"hidden_size": shape.width, "intermediate_size": shape.hidden, "vocab_size": shape.vocabulary}
    heads = {"num_attention_heads": shape.heads, "num_key_value_heads": shape.kv_heads}
    counted = cost({"model_type": "llama", "num_hidden_layers": shape.layers, **sizes, **heads})
    assert (counted["name"], counted["parameters"]) == ("hf:llama-5.11M", shape.parameters)
    assert flops(counted["language"], 8192) == 8192 * shape.flops_per_token(8192)


@pytest.mark.parametrize(
    ("config", "feed_forward", "attended"),
    [
        (MIXTRAL, 2 * 3 * 48 + 16, 1000 + 1000),  # two experts, and the router
        ({**MIXTRAL, "model_type": "llama4_text", "num_experts_per_tok": 1}, 2 * 3 * 48 + 16, 2000),  # one is shared
        (GEMMA, 3 * 48, 4 + 1000),  # one of its layers has a window
    ],
    ids=["mixtral", "llama4", "gemma2"],
)
def test_only_active_experts_and_positions_in_the_window_count(config, feed_forward, attended):
    weights = 32 * (2 * (32 + 16 + 16 + 32 + feed_forward) + 97)
    assert flops(cost(config)["language"], 1000) == 1000 * (6 * weights + 12 * 32 * attended)


def test_a_recurrent_model_is_counted():
    rwkv = {"model_type": "rwkv", "hidden_size": 32, "num_hidden_layers": 2, "vocab_size": 100, "context_length": 4}
    in_a_layer = (4 + 1 + 2 * 4) * 32 * 32
    assert cost(rwkv)["language"]["matrix_flops"] == 6 * (2 * in_a_layer + 100 * 32)


def test_of_a_multimodal_model_only_the_text_is_trained():
    text = {**SMALL, "model_type": "gemma3_text"}
    assert cost({"model_type": "gemma3", "text_config": text})["parameters"] == cost(text)["parameters"]


@pytest.mark.parametrize(
    ("config", "text_only"),
    [
        ({**SMALL, **MROPE, "model_type": "qwen2_5_vl"}, "qwen2"),
        ({"model_type": "qwen3_vl", "text_config": SMALL | MROPE}, "qwen3"),
    ],
    ids=["flat", "nested"],
)
def test_a_language_model_that_has_no_class_of_its_own_trains_without_its_vision_part(config, text_only):
    counted, expected = cost(config), cost({**SMALL, "model_type": text_only})
    assert (counted["parameters"], counted["default_sizes"]) == (expected["parameters"], {})
    model, batch = ours(config)
    model(*batch).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_only_two_layers_of_each_kind_run_and_all_are_counted():
    library = hugging_face.library()
    layer = library.models.gemma2.modeling_gemma2.Gemma2DecoderLayer
    with mock.patch.object(layer, "forward", autospec=True, side_effect=layer.forward) as forward:
        deep = cost({**GEMMA, "num_hidden_layers": 12})
    assert {call.args[0].self_attn.layer_idx for call in forward.call_args_list} == {0, 1, 2, 3}
    weights = 32 * (12 * (32 + 16 + 16 + 32 + 3 * 48) + 97)
    assert flops(deep["language"], 1000) == 1000 * (6 * weights + 12 * 32 * 6 * (4 + 1000))
    two, four = (cost({**GEMMA, "num_hidden_layers": layers})["language"]["saved"]["fp32"] for layers in (2, 4))
    assert deep["language"]["saved"]["fp32"] == pytest.approx(two + 5 * (four - two)) and not deep["unused"]


@pytest.fixture
def planned(tmp_path, monkeypatch):
    def plan(config, *settings):
        (tmp_path / "config.json").write_text(json.dumps(config))
        node = machine(H100, models={f"hf:{config_file.config(f'hf:{tmp_path}')}@None": cost(config)})
        monkeypatch.setattr(points, "probe", lambda *_, **__: node)
        return points.plan(compose([f"model='hf:{tmp_path}'", *settings], multirun=True))

    return plan


def test_a_size_that_the_config_leaves_out_is_named_once_with_the_keys_that_were_not_read(planned, capsys):
    misspelt = {key.replace("hidden_size", "n_embd"): value for key, value in GRANITE.items()}
    planned(misspelt, "batch=1,2")
    (note,) = capsys.readouterr().err.splitlines()
    assert "hidden_size=4096" in note and "n_embd" in note and "num_hidden_layers" not in note


def test_gpt2_has_its_own_names_for_sizes_and_is_skipped_in_fp8(planned, capsys):
    bf16, fp8 = planned(GPT2, "precision=bf16,fp8")
    assert bf16.skip is None and "nn.Linear" in fp8.skip and not capsys.readouterr().err


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "bert"}, "no causal"),
        ({"model_type": "bart"}, "no causal"),
        ({"model_type": "resnet"}, "no causal"),
        ({"model_type": "my_own"}, "never run"),
        ({**GPT2, "n_head": 5}, "Check its config.json"),
    ],
)
def test_what_cannot_be_trained_is_refused(config, message):
    threads = torch.get_num_threads()
    (answer,) = probe({"gpus": False, "models": [(f"hf:{json.dumps(config)}", None)]})["models"].values()
    torch.set_num_threads(threads)
    assert message in answer["problem"]


@pytest.mark.integration
def test_two_architectures_train_on_two_ranks_and_fsdp_gives_ddps_losses(tmp_path):
    for name, config in {"dense": GEMMA, "experts": MIXTRAL}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(config))
    # Four tokens leave most experts unused. The rate is high enough for a wrong gradient to show.
    settings = ["model=hf:dense,hf:./experts", "gpus=2", "parallel=ddp,fsdp", "seq_len=4", "batch=1", "lr=2"]
    done = scalemark(*tiny(tmp_path / "store", *settings, "threads=1"), cwd=tmp_path)
    assert done.returncode == 0, done.text
    runs = records(tmp_path / "store")
    assert [run["spec"]["model"].partition("-")[0] for run in runs] == ["hf:gemma2"] * 2 + ["hf:mixtral"] * 2
    assert all(run["system"]["software"]["transformers"] and run["metrics"]["flops_per_token"] for run in runs)
    for ddp, fsdp in (runs[:2], runs[2:]):
        assert fsdp["metrics"]["loss"] == pytest.approx(ddp["metrics"]["loss"], rel=1e-5)
        assert fsdp["metrics"]["state_gb"] < 0.6 * ddp["metrics"]["state_gb"]
