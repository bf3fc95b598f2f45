"""Three of torch's layers, in forms that give the same results sooner on a CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

TYPICAL_ROWS = 32

Network = TypeVar("Network", bound=nn.Module)
Product = Callable[[Tensor], Tensor]
_products: ContextVar[dict[tuple[nn.Module, torch.dtype], Product] | None] = ContextVar("products", default=None)


def plain_product(weight: Tensor, bias: Tensor | None, rows: int) -> Product:
    return lambda inputs: nn.functional.linear(inputs.to(weight.dtype), weight, bias)


# The installed package puts faster ones here. The second may round a bfloat16 weight further.
make_product = make_coarse_product = plain_product
compute_product: Callable[[Tensor, Tensor, Tensor | None], Tensor] = nn.functional.linear


def fixed_product(weight: Tensor, bias: Tensor | None, coarse: bool = False) -> Product:
    """A linear layer for inputs without gradients, for as long as its weights stay the same."""
    return (make_coarse_product if coarse else make_product)(weight, bias, TYPICAL_ROWS)


def product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, by the installed package's kernel if there is one."""
    return compute_product(inputs, weight, bias)


@contextmanager
def fixed_weights() -> Iterator[None]:
    """Like `torch.no_grad`, for a block in which no weight changes. The prepared products end with the block."""
    token = _products.set({})
    try:
        with torch.no_grad():
            yield
    finally:
        _products.reset(token)


class Linear(nn.Linear):
    """Within `fixed_weights`, prepares its product once."""

    def forward(self, inputs: Tensor) -> Tensor:
        return _multiply(self, inputs)


class SealedLinear(nn.Module):
    """A `Linear` that peft does not take for one, for places where the loss would never train an adapter."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.in_features, self.weight, self.bias = layer.in_features, layer.weight, layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return _multiply(self, inputs)


def sealed(network: Network) -> Network:
    """`network` itself, with each linear layer turned into a `SealedLinear`."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear):
            network.set_submodule(name, SealedLinear(layer))
    return network


def _multiply(layer: Linear | SealedLinear, inputs: Tensor) -> Tensor:
    products = _products.get()
    if products is None or not (inputs.is_cpu and len(inputs)):
        return product(inputs, layer.weight, layer.bias)
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else layer.weight.dtype
    if (layer, dtype) not in products:
        bias = None if layer.bias is None else layer.bias.to(dtype)
        products[layer, dtype] = fixed_product(layer.weight.to(dtype), bias)
    return products[layer, dtype](inputs)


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
