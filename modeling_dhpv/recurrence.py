"""The LSTM that every network here is built on."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .layers import SealedLinear, fixed_product, fixed_weights, product


class LSTMState(NamedTuple):
    hidden: Tensor  # (rows, size)
    cell: Tensor  # (rows, size)

    def select(self, rows: Tensor) -> "LSTMState":
        return LSTMState(self.hidden.index_select(0, rows), self.cell.index_select(0, rows))

    def first(self, rows: int) -> "LSTMState":
        return LSTMState(self.hidden[:rows], self.cell[:rows])

    def where(self, keep: Tensor, other: "LSTMState") -> "LSTMState":
        return LSTMState(self.hidden.where(keep, other.hidden), self.cell.where(keep, other.cell))


class Recurrence(nn.Module):
    """The recurrent half of an LSTM.

    Callers project its inputs to the 4 x `size` gates themselves, so that an input that many steps share (a topic,
    a common word) is projected once. The gates' order is input, forget, output, candidate.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.recurrent = SealedLinear(nn.Linear(size, 4 * size, bias=False))  # its gradient is worked out below

    def initial_state(self, rows: int) -> LSTMState:
        zeros = self.recurrent.weight.new_zeros(rows, self.size)
        return LSTMState(zeros, zeros)

    def step(self, gates: Tensor, state: LSTMState | None) -> LSTMState:
        """One step without gradients, from zeros if there is no `state`. It may leave `gates` activated."""
        gates = gates.to(self.recurrent.weight.dtype)  # under autocast too, the cell keeps the weights' precision
        if state is not None:
            gates += self.recurrent(state.hidden)
        write, keep, show, candidate = gates.chunk(4, dim=1)
        gates[:, : 3 * self.size].sigmoid_()
        cell = write * candidate.tanh_()
        if state is not None:
            cell.addcmul_(keep, state.cell)
        return LSTMState(cell.tanh().mul_(show), cell)

    def forward(self, gates: Tensor, mask: Tensor) -> Tensor:
        """Run whole sequences, spending nothing on padding.

        Args:
            gates: (steps, 4 x size), one sequence after the other, as `padded[mask]` lists them.
            mask: (sequences, longest), on for the first steps of each sequence.

        Returns:
            The hidden states (steps, size), in the same order.
        """
        longest_first = mask.sum(1).argsort(descending=True, stable=True)
        places = mask.flatten().cumsum(0).view_as(mask) - 1
        by_time = places[longest_first].T[mask[longest_first].T]
        counts = [rows for rows in mask.sum(0).tolist() if rows]
        return _ThroughTime.apply(gates, self.recurrent.weight, self, by_time, counts)


class _ThroughTime(torch.autograd.Function):
    """Backpropagation through time. Autograd's own would copy each step's gates and add up a weight gradient a step."""

    @staticmethod
    def forward(
        ctx: Any, gates: Tensor, weight: Tensor, lstm: Recurrence, by_time: Tensor, counts: list[int]
    ) -> Tensor:
        gates = gates.index_select(0, by_time).to(weight.dtype)
        states: list[LSTMState] = []
        with fixed_weights():
            for now in gates.split(counts):
                states.append(lstm.step(now, states[-1].first(len(now)) if states else None))
        ctx.counts = counts
        ctx.save_for_backward(gates, weight, by_time, *(tensor for state in states for tensor in state))
        return torch.cat([state.hidden for state in states]).index_select(0, by_time.argsort())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gates, weight, by_time, *states = ctx.saved_tensors
        hiddens, cells, size = states[::2], states[1::2], weight.shape[1]
        d_gates = torch.empty_like(gates)
        steps = zip(
            *(field.split(ctx.counts) for field in (gates, d_gates, gradient.index_select(0, by_time))), strict=True
        )
        d_later, d_later_cell, to_hidden = d_gates[:0], cells[0][:0], fixed_product(weight.T, None)
        for time, (now, d_now, d_hidden) in reversed(list(enumerate(steps))):
            write, keep, show, candidate = now.chunk(4, dim=1)
            d_write, d_keep, d_show, d_candidate = d_now.chunk(4, dim=1)
            squashed = cells[time].tanh()
            if len(d_later):
                d_hidden[: len(d_later)].add_(to_hidden(d_later))
            d_cell = torch.ops.aten.tanh_backward(d_hidden * show, squashed)
            d_cell[: len(d_later)].add_(d_later_cell)

            torch.mul(d_cell, candidate, out=d_write)
            torch.mul(d_cell, cells[time - 1][: len(now)] if time else 0, out=d_keep)
            torch.mul(d_hidden, squashed, out=d_show)
            d_switches = d_now[:, : 3 * size]
            torch.ops.aten.sigmoid_backward(d_switches, now[:, : 3 * size], grad_input=d_switches)
            torch.ops.aten.tanh_backward(d_cell * write, candidate, grad_input=d_candidate)
            d_later, d_later_cell = d_now, d_cell.mul_(keep)

        d_weight = None
        if ctx.needs_input_grad[1] and len(hiddens) > 1:
            earlier = torch.cat([hidden[:rows] for hidden, rows in zip(hiddens, ctx.counts[1:], strict=False)])
            d_weight = product(earlier.T, d_gates[ctx.counts[0] :].T).T
        return d_gates.index_select(0, by_time.argsort()), d_weight, None, None, None
