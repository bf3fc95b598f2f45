import pytest
import torch
from torch import nn

from dhpv.layers import fixed_weights
from dhpv.recurrence import Recurrence

SIZE = 5
TORCHS_ORDER = torch.arange(4 * SIZE).view(4, SIZE)[[0, 1, 3, 2]].flatten()


@pytest.mark.parametrize("lengths", [[1], [1, 1], [4], [2, 6, 1, 6, 3, 5]])
def test_states_and_gradients_are_those_of_torchs_lstm(lengths, device):
    torch.manual_seed(0)
    ours, theirs = Recurrence(SIZE), nn.LSTM(4 * SIZE, SIZE, bias=False)
    gates, weights = torch.randn(sum(lengths), 4 * SIZE, requires_grad=True), torch.randn(sum(lengths), SIZE)
    given = gates.detach().clone()
    theirs_weights = {
        "weight_ih_l0": torch.eye(4 * SIZE)[TORCHS_ORDER],
        "weight_hh_l0": ours.recurrent.weight[TORCHS_ORDER],
    }
    plain = torch.cat([torch.func.functional_call(theirs, theirs_weights, (part,))[0] for part in gates.split(lengths)])

    def results(states):
        inputs = [gates, ours.recurrent.weight]
        return [states, *torch.autograd.grad((states.cpu() * weights).sum(), inputs, materialize_grads=True)]

    expected = results(plain)
    hidden = ours.to(device)(gates.to(device), (torch.arange(7) < torch.tensor(lengths)[:, None]).to(device))
    torch.testing.assert_close(results(hidden), expected, check_device=False)
    assert gates.equal(given)


def test_under_autocast_sampling_and_training_keep_the_same_cell():
    torch.manual_seed(0)
    lstm, gates = Recurrence(16), torch.randn(6, 4, 64).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        trained, state, sampled = lstm(gates.flatten(0, 1), torch.ones(6, 4, dtype=torch.bool)), None, []
        with fixed_weights():
            for now in gates.unbind(1):
                state = lstm.step(now.clone(), state)
                sampled.append(state.hidden)
    assert state.cell.dtype == torch.float32
    assert torch.equal(torch.stack(sampled, dim=1).flatten(0, 1), trained)
