"""The judge against sentences that are labelled true or false."""

from torch import Tensor
from torch.nn import functional

from dhpv.train.fitting import minimize


def area_under_curve(scores: Tensor, is_true: Tensor) -> float:
    """How often a true sentence outranks a false one. A tie counts half."""
    return float((scores[is_true, None] - scores[~is_true]).sign().mean() + 1) / 2


def calibrate(evidence: Tensor, is_true: Tensor) -> Tensor:
    """The weights that turn `evidence` (sentences, kinds) into the logit of being true."""
    weights = evidence.new_zeros(evidence.shape[1], requires_grad=True)
    minimize(lambda: functional.binary_cross_entropy_with_logits(evidence @ weights, is_true.float()), [weights])
    return weights.detach()
