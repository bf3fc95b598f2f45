"""Three of torch's layers, in forms that give the same results sooner on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

# With fewer rows, the product only reads the weight, in whatever layout.
MIN_ROWS = 3
TYPICAL_ROWS = 32
# The packed product has been run only on x86.
CAN_PACK = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()

_packed: ContextVar[dict[nn.Linear, Tensor] | None] = ContextVar("packed", default=None)


@contextmanager
def fixed_weights() -> Iterator[None]:
    """Like `torch.no_grad`, for a block in which no weight changes. The packed copies end with the block."""
    token = _packed.set({} if CAN_PACK and not torch.is_autocast_enabled("cpu") else None)
    try:
        with torch.no_grad():
            yield
    finally:
        _packed.reset(token)


class Linear(nn.Linear):
    """Within `fixed_weights`, lays its weight out for the kernel once.

    A plain product does so at each call, which for the few rows of one word takes longer than the arithmetic.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        packed = _packed.get()
        if packed is None or inputs.shape[0] < MIN_ROWS or not inputs.is_cpu or inputs.dtype != torch.float32:
            return super().forward(inputs)
        if self not in packed:
            packed[self] = torch.ops.mkldnn._reorder_linear_weight(self.weight, TYPICAL_ROWS)
        return torch.ops.mkldnn._linear_pointwise(inputs, packed[self], self.bias, "none", [], "")


class Dropout(nn.Dropout):
    """Decides four elements by each random number, since a CPU draws them one at a time."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.training and self.p):
            return inputs
        numbers = inputs.new_empty(-(-inputs.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = numbers.view(torch.int16)[: inputs.numel()].view(inputs.shape)
        kept = draws >= int(self.p * 2**16) - 2**15
        return inputs * kept.to(inputs.dtype).div_(1 - self.p)


class ChosenLogProbs(torch.autograd.Function):
    """`logits.log_softmax(1)` at `targets` (rows, 1), and all of it, without a gradient, as a second result."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = logits.log_softmax(1)
        ctx.save_for_backward(log_probs, targets)
        ctx.mark_non_differentiable(log_probs)
        ctx.set_materialize_grads(False)
        return log_probs.gather(1, targets), log_probs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor, _: None) -> tuple[Tensor, None]:
        log_probs, targets = ctx.saved_tensors
        return log_probs.exp().mul_(-gradient).scatter_add_(1, targets, gradient), None
