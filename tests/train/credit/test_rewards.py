import pytest
import torch

from dhpv.token_layout import to_grid
from dhpv.train.credit.rewards import (
    above_the_others,
    best_stop_head,
    policy_gradient_loss,
    rewards_to_go,
    sentence_rewards,
    stop_loss,
    word_rewards,
)
from dhpv.train.stages.values import retrieval_loss


def test_sentence_rewards_are_the_metrics_gains(tensor):
    def squared_length_times_target(ids, targets):
        return ids.count_nonzero(1) ** 2 * targets.float()

    grid = to_grid(tensor([[4, 3, 5, 6, 3, 7, 3], [4, 5, 3, 0, 0, 0, 0]]))
    rewards = sentence_rewards(grid, squared_length_times_target, tensor([1, 10]))
    assert rewards.tolist() == [[4, 25 - 4, 49 - 25], [90, 0, 0]]


def test_word_rewards_are_differences_of_prefix_values(tensor):
    values = tensor([[1.0, 3.0, 2.5, 4.0], [2.0, 1.0, 0.0, 0.0]])
    mask = tensor([[True, True, True], [True, False, False]])
    assert word_rewards(values, mask).tolist() == [[2, -0.5, 1.5], [-1, 0, 0]]


def test_rewards_to_go(tensor):
    assert rewards_to_go(tensor([[1, 2, 4]])).tolist() == [[7, 6, 4]]


def test_the_baseline_is_the_mean_of_the_other_samples(tensor):
    assert above_the_others(tensor([1.0, 2, 6, 5, 5, 5]), 3).tolist() == [-3, -1.5, 4.5, 0, 0, 0]


def test_policy_gradient_loss(tensor):
    assert policy_gradient_loss(tensor([[-1.0, -2], [-4, 0]]), tensor([[2.0], [-1]])) == 2 + 4 - 4


def test_retrieval_loss_for_each_choice_of_negatives(tensor):
    own, other = tensor([[0.5, 9]]), tensor([[0.0, 0.75, -9, 9]])
    own_mask, other_mask = own < 9, other.abs() < 9
    losses = {"least_similar": 0.25, "most_similar": 1.0, "random": 0.625}
    assert {kind: retrieval_loss(own, own_mask, other, other_mask, kind, 0.75).item() for kind in losses} == losses


def test_the_stop_head_settles_where_the_next_sentence_stops_paying_on_average(tensor):
    rewards = tensor([[9.0, 3, 1, -5], [9, -1, -3, 7]])
    present = tensor([[True] * 4, [True, True, True, False]])
    logits = tensor([1 / 4, 3 / 4, 1 - 1e-6, 0.5]).logit().requires_grad_()  # each cost's share of the stakes
    loss = stop_loss(logits.expand(2, -1), rewards, present)
    assert torch.autograd.grad(loss, logits)[0].tolist() == pytest.approx([0] * 4, abs=1e-4)
    assert stop_loss(torch.zeros_like(rewards), rewards, present).item() == pytest.approx(13 / 2 * 0.693147)


def test_the_best_stop_head_tells_apart_states_that_barely_differ(device):
    places = torch.arange(6.0, device=device).expand(50, -1)
    weight, bias = best_stop_head((5 + places / 1000)[..., None], 3.5 - places)
    assert ((5 + places[0] / 1000) * weight + bias > 0).tolist() == [False] * 3 + [True] * 3
