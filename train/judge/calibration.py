"""The judge against sentences that are labelled true or false."""

import torch
from torch import Tensor
from torch.nn import functional


def area_under_curve(scores: Tensor, is_true: Tensor) -> float:
    """How often a true sentence outranks a false one. A tie counts half."""
    return float((scores[is_true, None] - scores[~is_true]).sign().mean() + 1) / 2


def calibrate(evidence: Tensor, is_true: Tensor) -> Tensor:
    """The weights that turn `evidence` (sentences, kinds) into the logit of being true."""
    weights = torch.zeros(evidence.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def error() -> Tensor:
        optimizer.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(evidence @ weights, is_true.float())
        loss.backward()
        return loss

    optimizer.step(error)
    return weights.detach()
