import pytest
import torch
from torch.nn import functional

from dhpv.layers import ChosenLogProbs, Dropout, Linear, fixed_weights


@pytest.mark.parametrize("rows", [0, 1, 3, 40, 700])
@pytest.mark.parametrize("bias", [True, False])
def test_a_packed_product_is_the_plain_one(rows, bias):
    torch.manual_seed(rows)
    linear, inputs = Linear(37, 101, bias), torch.randn(rows, 2 * 37)[:, ::2]
    with fixed_weights():
        torch.testing.assert_close(linear(inputs), functional.linear(inputs, linear.weight, linear.bias))


def test_no_packed_weight_outlives_its_block():
    linear, inputs = Linear(5, 7, bias=False), torch.ones(8, 5)
    with fixed_weights():
        before = linear(inputs)
    linear.weight.data *= 2
    with fixed_weights():
        torch.testing.assert_close(linear(inputs), 2 * before)
    assert linear(inputs).requires_grad


@pytest.mark.parametrize("share", [0.1, 0.25, 0.9])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(share, device):
    torch.manual_seed(0)
    dropout, ones = Dropout(share), torch.ones(20_001, 5, device=device)
    outputs = dropout(ones).cpu()
    assert outputs.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    torch.testing.assert_close((outputs == 0).float().mean(0), torch.full((5,), share), atol=0.01, rtol=0)
    torch.testing.assert_close(outputs.T.corrcoef(), torch.eye(5), atol=0.03, rtol=0)
    assert dropout.eval()(ones).equal(ones)


def test_chosen_log_probs_have_cross_entropys_values_and_gradient(device):
    torch.manual_seed(0)
    logits, targets, weights = (
        part.to(device) for part in (torch.randn(6, 9), torch.randint(1, 9, (6,)), torch.randn(6))
    )
    logits[:, 0] = -torch.inf
    chosen, everything = ChosenLogProbs.apply(logits.requires_grad_(), targets[:, None])
    plain = -functional.cross_entropy(logits, targets, reduction="none")
    torch.testing.assert_close(chosen[:, 0], plain)
    torch.testing.assert_close(everything, logits.detach().log_softmax(1))
    torch.testing.assert_close(*(torch.autograd.grad(values @ weights, logits) for values in (chosen[:, 0], plain)))
