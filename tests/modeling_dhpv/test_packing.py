"""int8 products against float32 ones."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from dhpv import packing
from dhpv.rounding import ZERO, to_bytes

needs_int8 = pytest.mark.skipif(not packing.CAN_USE_INT8, reason="needs a processor with AVX-512 VNNI")


def error(ours, exact):
    return float(((ours - exact).norm(dim=1) / exact.norm(dim=1)).max())


@pytest.mark.parametrize("shape", [(0,), (3,), (700,), (7, 100)])
@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("frozen", [None, 0, 1])
def test_onednns_product_and_gradients_are_the_plain_ones(shape, has_bias, frozen):
    torch.manual_seed(0)
    operands = [torch.randn(*shape, 300)[..., ::2], torch.randn(200, 150), torch.randn(200) if has_bias else None]
    learning = [part.requires_grad_() for place, part in enumerate(operands) if place != frozen and part is not None]
    ours, plain, weights = packing.onednn_linear(*operands), functional.linear(*operands), torch.randn(*shape, 200)
    results = ([outputs, *torch.autograd.grad((outputs * weights).sum(), learning)] for outputs in (ours, plain))
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("size", [64, 192, 960])
def test_rounding_keeps_the_products_of_rows(size):
    rows = (
        np.random.default_rng(size).normal(size=(9, size)).astype(np.float32)
        * np.logspace(-6, 6, 9, dtype="f")[:, None]
    )
    levels, scales = to_bytes(rows)
    restored, lengths = (levels - np.float64(ZERO)) * scales, np.linalg.norm(rows, axis=1)
    assert np.abs(levels - np.int32(ZERO)).max(1).tolist() == [127] * 9
    np.testing.assert_allclose((restored @ restored.T - rows @ rows.T) / np.outer(lengths, lengths), 0, atol=0.004)


def test_one_channel_is_spread_evenly_over_64():
    levels, scales = to_bytes(np.eye(128, dtype=np.float32) * 8)
    assert np.sort(np.abs(levels - np.int32(ZERO))).tolist() == [[0] * 64 + [127] * 64] * 128
    np.testing.assert_allclose(scales, 1 / 127)


@needs_int8
@pytest.mark.parametrize("has_bias", [True, False])
def test_the_product_is_close_despite_an_outlier_and_the_same_in_any_batch(has_bias):
    torch.manual_seed(0)
    weight, inputs = torch.randn(1500, 192).bfloat16(), torch.randn(40, 192)
    bias = torch.randn(1500).bfloat16() if has_bias else None
    inputs[:, 5], weight[:, 5] = 40, 0
    product = packing.int8_product(weight, bias, 32)
    exact = functional.linear(inputs, weight.float(), bias.float() if has_bias else None)
    assert 0.005 < error(product(inputs), exact) < 0.04  # unmixed, steps of 40 / 127 would give 0.09
    assert torch.equal(product(inputs), torch.cat([product(row) for row in inputs.split(1)]))
    assert torch.equal(product(torch.zeros(1, 192))[0], bias.float() if has_bias else torch.zeros(1500))


@pytest.mark.parametrize(
    ("dtype", "size", "switch", "most"),
    [(torch.float32, 64, "", 1e-5), (torch.bfloat16, 60, "", 0.004), (torch.bfloat16, 64, "0", 0.004)],
)
def test_other_weights_are_not_rounded(dtype, size, switch, most, monkeypatch):
    monkeypatch.setenv("DHPV_INT8", switch)
    weight, inputs = torch.randn(200, size).to(dtype), torch.randn(5, size).to(dtype)
    assert error(packing.int8_product(weight, None, 32)(inputs), inputs.float() @ weight.float().T) < most
