import pytest
import torch

from scalemark.worker.pytorch.loss import NextTokenLoss


@pytest.mark.parametrize("adjust", [lambda x: x, lambda x: 3 * torch.tanh(x / 3)], ids=["plain", "capped"])
@pytest.mark.parametrize("chunk", [1, 150, 10**6, None])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_the_loss_and_its_gradient_are_those_of_torchs_cross_entropy(adjust, chunk, dtype):
    torch.manual_seed(0)
    logits, targets = (4 * torch.randn(2, 7, 50, dtype=dtype)).requires_grad_(), torch.randint(50, (2, 7))
    wide = adjust(logits).to(torch.promote_types(dtype, torch.float32))
    expected = torch.nn.functional.cross_entropy(wide.flatten(0, 1), targets.flatten())
    found = NextTokenLoss(adjust, chunk)(logits.clone(), targets)
    torch.testing.assert_close(found, expected)
    (ours,), (theirs,) = (torch.autograd.grad(1024 * loss, logits) for loss in (found, expected))  # a loss scale
    assert (ours - theirs).double().norm() <= 2 * torch.finfo(dtype).eps * theirs.double().norm()


def test_a_target_whose_probability_underflows_has_its_true_loss():
    assert NextTokenLoss(lambda x: x, 1)(torch.tensor([[[200.0, 0.0]]]), torch.tensor([[1]])) == 200


def test_the_gradient_takes_the_logits_memory():
    logits = torch.randn(1, 6, 10, requires_grad=True).clone()
    (gradient,) = torch.autograd.grad(NextTokenLoss(lambda x: x, 20)(logits, torch.zeros(1, 6).long()), logits)
    assert gradient.data_ptr() == logits.data_ptr()
