"""Faster products on a CPU, through torch's private operators.

This file never travels with a checkpoint, which must keep working if torch renames them.
"""

import os
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .layers import Product, plain_product

# The packed product has been run only on x86.
CAN_PACK = (
    "AVX" in torch.backends.cpu.get_cpu_capability()
    and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
CAN_USE_INT8 = (
    CAN_PACK
    and torch.cpu.get_capabilities().get("avx512_vnni")
    and hasattr(torch.ops.onednn, "qlinear_prepack")
    and hasattr(torch.ops.onednn, "qlinear_pointwise")
)
FEWEST_MULTIPLICATIONS = 2**24  # that repay setting oneDNN up for a new shape
ROWS_PER_PART = 1024  # of a weight that is being rounded


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Torch gives plain float32 products and their gradients to MKL, which has half oneDNN's speed on AMD."""
    is_plain = inputs.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (CAN_PACK and inputs.is_cpu and is_plain and inputs.numel() * len(weight) >= FEWEST_MULTIPLICATIONS):
        return functional.linear(inputs, weight, bias)
    return _Product.apply(inputs, weight, bias)


def _multiply(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _multiply(inputs, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), needed, gradient = ctx.saved_tensors, ctx.needs_input_grad, gradient.contiguous()
        rows, inputs = gradient.view(-1, len(weight)), inputs.reshape(-1, weight.shape[1])
        return (
            _multiply(gradient, weight.T) if needed[0] else None,
            _multiply(inputs.T, rows.T).T if needed[1] else None,  # only a first operand is copied to transpose it
            rows.sum(0) if needed[2] else None,
        )


def packed_product(weight: Tensor, bias: Tensor | None, rows: int) -> Product:
    """Lay `weight` out once for inputs of about that many `rows`.

    A plain product does so at each call, which for the few rows of one word takes longer than the arithmetic.
    """
    has_kernel = weight.dtype == torch.float32 or (
        weight.dtype == torch.bfloat16 and torch.cpu.get_capabilities().get("avx512_bf16")
    )
    if not (CAN_PACK and weight.is_cpu and has_kernel):
        return plain_product(weight, bias, rows)
    packed, dtype = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), rows), weight.dtype
    return lambda inputs: _multiply(inputs.to(dtype), packed, bias)


def int8_product(weight: Tensor, bias: Tensor | None, rows: int) -> Product:
    """For a bfloat16 `weight`: half the bytes to read and twice the arithmetic a second, with errors of about 1%.

    Each row of the weight and of the inputs has a scale of its own, and integer sums are exact, so no row depends on
    its batch.
    """
    if not (CAN_USE_INT8 and weight.is_cpu and weight.dtype == torch.bfloat16) or os.environ.get("DHPV_INT8") == "0":
        return packed_product(weight, bias, rows)
    from .rounding import MIXED_CHANNELS, ZERO, to_bytes  # numba takes a third of a second to import

    if weight.shape[1] % MIXED_CHANNELS:
        return packed_product(weight, bias, rows)

    def rounded(matrix: Tensor) -> Iterator[Tensor]:
        return map(torch.from_numpy, to_bytes(matrix.float().contiguous().numpy()))

    levels, scales = map(torch.cat, zip(*map(rounded, weight.detach().split(ROWS_PER_PART)), strict=True))
    packed = torch.ops.onednn.qlinear_prepack(levels.sub_(ZERO).view(torch.int8), [rows, weight.shape[1]])
    settings = 1.0, ZERO, packed, scales[:, 0], torch.zeros(len(weight), dtype=torch.int32), None, 1.0, 0, torch.float32
    multiply = torch.ops.onednn.qlinear_pointwise.default

    def product(inputs: Tensor) -> Tensor:
        levels, scales = rounded(inputs)
        outputs = multiply(levels, *settings, "none", [], "").mul_(scales)
        return outputs if bias is None else outputs.add_(bias)

    return product


def reuse_large_blocks() -> None:
    """glibc maps each block afresh that is larger than any it has freed, up to 32 MiB, and each page then faults."""
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
