"""The paper's rewards and the baselines that go with them, as pure functions."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from dhpv.token_layout import FULL_STOP, align_left, keep, sentence_mask, spread
from dhpv.train.fitting import minimize


def gains(values: Tensor, mask: Tensor) -> Tensor:
    """What each step adds to `values` (rows, steps), starting from zero; zero where `mask` is off."""
    return (values - functional.pad(values, (1, -1))) * mask


def sentence_rewards(grid: Tensor, metric: Callable[[Tensor, Tensor], Tensor], targets: Tensor) -> Tensor:
    """Eq. 11: r(S_i) = f(S_1:i, G) - f(S_1:i-1, G), for the paragraphs of `grid`: (paragraphs, sentences)."""
    present = sentence_mask(grid)
    paragraphs, positions = present.nonzero(as_tuple=True)
    ids = align_left(grid.flatten(1))
    ends = (ids == FULL_STOP).long()
    up_to_sentence = keep(ids[paragraphs], (ends.cumsum(1) - ends)[paragraphs] <= positions[:, None])
    return gains(spread(metric(up_to_sentence, targets[paragraphs]), present), present)


def word_rewards(prefix_values: Tensor, mask: Tensor) -> Tensor:
    """Eq. 14: r(w_t) = Q(w_1:t) - Q(w_1:t-1), from Q of every prefix, the empty one first: (sentences, words + 1)."""
    return prefix_values.diff(dim=1) * mask


def rewards_to_go(rewards: Tensor) -> Tensor:
    """Each step's reward with all those after it: (rows, steps)."""
    return rewards.flip(1).cumsum(1).flip(1)


def above_the_others(rewards: Tensor, samples: int) -> Tensor:
    """Each row less the mean of the other rows in its run of `samples`, a baseline that leaves no bias."""
    if samples == 1:
        return rewards
    groups = rewards.unflatten(0, (-1, samples))
    return ((groups - groups.mean(1, keepdim=True)) * samples / (samples - 1)).flatten(0, 1)


def stop_loss(stop_logits: Tensor, rewards: Tensor, present: Tensor) -> Tensor:
    """Teaches Eq. 4 to stop just where the next sentence's expected reward is below zero.

    All arguments are (paragraphs, sentences). Each choice is weighted by the reward at stake, so it needs no sampling.
    """
    following = (rewards * present)[:, 1:]
    errors = functional.binary_cross_entropy_with_logits(stop_logits[:, :-1], (following < 0).float(), reduction="none")
    return (following.abs() * errors).sum(1).mean()


@torch.enable_grad()
def best_stop_head(states: Tensor, rewards: Tensor, ridge: float = 0.02) -> tuple[Tensor, Tensor]:
    """The weight and bias with the least `stop_loss` for `states` (paragraphs, sentences, size) and their `rewards`."""
    mean, scale = states.mean((0, 1)), states.std((0, 1)).clamp(min=1e-4)
    inputs, present = (states - mean) / scale, torch.ones_like(rewards, dtype=torch.bool)
    weight, bias = torch.zeros_like(mean, requires_grad=True), mean.new_zeros(1, requires_grad=True)

    def loss() -> Tensor:
        return stop_loss(inputs @ weight + bias, rewards, present) + ridge * weight.square().sum()

    minimize(loss, [weight, bias])
    return (weight / scale).detach(), (bias - weight @ (mean / scale)).detach()


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """Eq. 18-21, which differ only in what they credit a word with, and in which half they train."""
    return -torch.sum(advantages * log_probs)
