"""Small convex problems, solved to their optimum."""

from collections.abc import Callable

import torch
from torch import Tensor


def minimize(loss: Callable[[], Tensor], parameters: list[Tensor]) -> None:
    """Move `parameters` to where `loss()` is least."""
    optimizer = torch.optim.LBFGS(parameters, max_iter=100, line_search_fn="strong_wolfe")

    def with_gradient() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    optimizer.step(with_gradient)
