"""Faster products with fixed weights on a CPU, through torch's private operators.

This file never travels with a checkpoint, which must keep working if torch renames them.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from .layers import plain_product

# The packed product has been run only on x86.
CAN_PACK = (
    "AVX" in torch.backends.cpu.get_cpu_capability()
    and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def packed_product(weight: Tensor, bias: Tensor | None, rows: int) -> Callable[[Tensor], Tensor]:
    """Lay `weight` out once for inputs of about that many `rows`.

    A plain product does so at each call, which for the few rows of one word takes longer than the arithmetic.
    """
    has_kernel = weight.dtype == torch.float32 or (
        weight.dtype == torch.bfloat16 and torch.cpu.get_capabilities().get("avx512_bf16")
    )
    if not (CAN_PACK and weight.is_cpu and has_kernel):
        return plain_product(weight, bias, rows)
    packed, dtype = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), rows), weight.dtype
    return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs.to(dtype), packed, bias, "none", [], "")
