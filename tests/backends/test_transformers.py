import dataclasses

import pytest
import torch

from scalemark.protocol.llama import SHAPES
from scalemark.worker.pytorch.llama import Llama


def our_weights(theirs):
    weights = {"embedding.weight": theirs.model.embed_tokens.weight, "norm.weight": theirs.model.norm.weight}
    if not theirs.config.tie_word_embeddings:
        weights["head.weight"] = theirs.lm_head.weight
    for number, layer in enumerate(theirs.model.layers):
        attention, mlp = layer.self_attn, layer.mlp
        parts = {
            "attention_norm": [layer.input_layernorm],
            "qkv": [attention.q_proj, attention.k_proj, attention.v_proj],
            "out": [attention.o_proj],
            "mlp_norm": [layer.post_attention_layernorm],
            "gate": [mlp.gate_proj],
            "up": [mlp.up_proj],
            "down": [mlp.down_proj],
        }
        weights |= {
            f"blocks.{number}.{name}.weight": torch.cat([m.weight for m in each]) for name, each in parts.items()
        }
    return weights


@pytest.mark.needs("transformers")
@pytest.mark.parametrize(("tied", "repeat_kv"), [(False, False), (True, True)])
@torch.no_grad()
def test_the_logits_are_hugging_faces(tied, repeat_kv):
    from support import hugging_face

    torch.manual_seed(0)
    shape = dataclasses.replace(SHAPES["llama_tiny"], tied=tied)
    theirs, ours = hugging_face.llama(shape).eval(), Llama(shape, torch.float32, repeat_kv=repeat_kv)
    for weight in theirs.parameters():  # larger than their own, so that attention is sharp and positions matter
        weight.normal_(float(weight.dim() == 1), 0.1)
    ours.load_state_dict(our_weights(theirs))
    tokens = torch.randint(shape.vocabulary, (2, 100))
    logits = ours(tokens)[0] @ (ours.head or ours.embedding).weight.T
    torch.testing.assert_close(logits, theirs(tokens).logits, rtol=0, atol=1e-3)
