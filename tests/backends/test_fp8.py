import pytest
import torch

from scalemark.worker.pytorch import fp8
from support import language

pytestmark = pytest.mark.needs("torchao")


@pytest.mark.parametrize("recompute", [False, "selective"])
def test_the_loss_falls_as_it_does_in_bf16_but_is_not_the_same(recompute):
    batch = tuple(torch.randint(4096, (2, 1, 5), generator=torch.Generator().manual_seed(0)))
    settings = {"lr": 0.01, "batch": 1, "seq_len": 5, "activation_checkpointing": recompute}
    narrow, wide = (language.losses(language.task(precision=name, **settings), 4, batch) for name in ("fp8", "bf16"))
    assert narrow == pytest.approx(wide, rel=0.02) and narrow[0] != wide[0] and narrow[-1] < narrow[0] - 1


def test_fp8_applies_only_to_linear_layers_whose_sizes_are_multiples_of_16():
    layers = [torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.Conv1d(16, 16, 1))]
    assert not fp8.applies(layers) and fp8.applies([torch.nn.Linear(16, 32)])


def test_a_model_may_change_a_products_output_in_place():
    layer = torch.nn.Sequential(torch.nn.Linear(16, 16, bias=False), torch.nn.ReLU(inplace=True))
    fp8.convert([layer], language.task(precision="fp8").job.spec)
    layer(torch.randn(1, 16, 16)).sum().backward()
    assert layer[0].weight.grad.any()
