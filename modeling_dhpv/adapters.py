"""LoRA on every linear layer of a base decoder: through peft while it learns, and merged into the weights to write."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .base_decoder import GROUPS, PROJECTIONS, BaseDecoder, Projections
from .configuration_dhpv import DHPVConfig
from .layers import fixed_product


class Adapter(nn.Module):
    """Adds `up @ down` to a weight."""

    def __init__(self, outputs: int, inputs: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.empty(rank, inputs))
        self.up = nn.Parameter(torch.empty(outputs, rank))


class Adapters(nn.ModuleList):
    """For each block, an `Adapter` under the name of each linear layer."""

    def __init__(self, config: DHPVConfig) -> None:
        assert config.worker_shapes is not None
        super().__init__(
            nn.ModuleDict({name: Adapter(*config.worker_shapes[name], config.lora_rank) for name in PROJECTIONS})  # type: ignore[call-arg]
            for _ in range(config.worker_layers)
        )
        self.rank = config.lora_rank
        self._merged: tuple[BaseDecoder, list[Tensor], Projections] | None = None
        self._wrapped: tuple[BaseDecoder, nn.ModuleList] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy of the model takes no copy of the base with it."""
        return super().__getstate__() | {"_merged": None, "_wrapped": None}

    def projections(self, base: BaseDecoder) -> Projections:
        """The base's linear layers as these adapters change them."""
        return self._through_peft(base) if torch.is_grad_enabled() else self._merge(base)

    def _merge(self, base: BaseDecoder) -> Projections:
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(base.head.weight.device.type, enabled=False):
            # The values themselves are compared, since fused optimizers and `.data` leave no other trace.
            now = list(self.parameters())
            if not (self._merged and self._merged[0] is base and all(map(torch.equal, self._merged[1], now))):
                self._merged = None  # frees the old weights first
                layers: Any = zip(base.linears, self, strict=True)
                merged = [[_merged(old, adapters, names) for names in GROUPS] for old, adapters in layers]
                self._merged = base, [weight.clone() for weight in now], merged
        return self._merged[2]

    def _through_peft(self, base: BaseDecoder) -> Projections:
        if not (self._wrapped and self._wrapped[0] is base):
            self._wrapped = base, _wrap(base, self.rank)
        layers: Any = self._wrapped[1]
        blocks: Any = zip(layers, self, strict=True)
        for wrapped, adapters in blocks:
            for name, linear in wrapped.items():
                linear.lora_A.default.weight, linear.lora_B.default.weight = adapters[name].down, adapters[name].up
        return [
            [_side_by_side([wrapped[name] for name in names], base.dtype) for names in GROUPS] for wrapped in layers
        ]


def _merged(linears: dict[str, nn.Linear], adapters: Any, names: Sequence[str]) -> Callable[[Tensor], Sequence[Tensor]]:
    """One product for all of `names`."""
    weights = [(linears[name].weight, adapters[name].up, adapters[name].down) for name in names]
    weight = torch.cat([torch.addmm(old, up.to(old), down.to(old)) for old, up, down in weights])
    biases: list[Tensor] = [linears[name].bias for name in names]
    product = fixed_product(weight, None if biases[0] is None else torch.cat(biases), coarse=True)
    sizes = [linears[name].out_features for name in names]
    return lambda inputs: product(inputs).split_with_sizes(sizes, 1)


def _side_by_side(linears: Sequence[nn.Module], dtype: torch.dtype) -> Callable[[Tensor], Sequence[Tensor]]:
    def project(inputs: Tensor) -> Sequence[Tensor]:
        narrow = inputs.to(dtype)  # once, so that the backward pass keeps one copy
        return [linear(narrow) for linear in linears]

    return project


def _wrap(base: BaseDecoder, rank: int) -> nn.ModuleList:
    """peft's layers around the base's, which stay as they are."""
    try:
        from peft import LoraConfig, inject_adapter_in_model
    except ImportError as error:
        raise ImportError("Gradients need peft: run `pip install peft`, or use `torch.no_grad()`.") from error
    layers = nn.ModuleList(nn.ModuleDict(linears) for linears in base.linears)
    with torch.random.fork_rng(devices=[]):
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=list(PROJECTIONS)), layers)
    for module in layers.modules():
        module.cast_input_dtype_enabled = False  # type: ignore[assignment]  # autocast narrows the adapters instead
    return layers
