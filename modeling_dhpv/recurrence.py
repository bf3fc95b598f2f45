"""The LSTM that every network here is built on."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class LSTMState(NamedTuple):
    hidden: Tensor  # (rows, size)
    cell: Tensor  # (rows, size)

    def select(self, rows: Tensor) -> "LSTMState":
        return LSTMState(self.hidden.index_select(0, rows), self.cell.index_select(0, rows))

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
        self.recurrent = nn.Linear(size, 4 * size, bias=False)

    def initial_state(self, rows: int) -> LSTMState:
        zeros = self.recurrent.weight.new_zeros(rows, self.size)
        return LSTMState(zeros, zeros)

    def step(self, gates: Tensor, state: LSTMState, weight: Tensor | None = None) -> LSTMState:
        gates = torch.addmm(gates, state.hidden, (self.recurrent.weight if weight is None else weight).T)
        return self._update(gates, state.cell)

    def _update(self, gates: Tensor, cell: Tensor) -> LSTMState:
        switches, candidate = gates.split([3 * self.size, self.size], dim=1)
        write, keep, show = switches.sigmoid().chunk(3, dim=1)
        cell = torch.addcmul(keep * cell, write, candidate.tanh())
        return LSTMState(show * cell.tanh(), cell)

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

        earlier_hidden: list[Tensor] = []
        gates = _OneWeightGradient.apply(gates.index_select(0, by_time), self.recurrent.weight, earlier_hidden)
        weight = self.recurrent.weight.detach()
        first_gates, *later_gates = gates.split([rows for rows in mask.sum(0).tolist() if rows])
        state = self._update(first_gates, self.initial_state(len(first_gates)).cell)  # zeros need no product
        outputs = [state.hidden]
        for gates_now in later_gates:
            state = LSTMState(state.hidden[: len(gates_now)], state.cell[: len(gates_now)])
            earlier_hidden.append(state.hidden.detach())
            state = self.step(gates_now, state, weight)
            outputs.append(state.hidden)
        return torch.cat(outputs).index_select(0, by_time.argsort())


class _OneWeightGradient(torch.autograd.Function):
    """Gives the recurrent weight its gradient in one matrix product, where autograd would add up one per step."""

    @staticmethod
    def forward(ctx: Any, gates: Tensor, weight: Tensor, earlier_hidden: list[Tensor]) -> Tensor:
        ctx.earlier_hidden = earlier_hidden
        return gates.view_as(gates)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:  # type: ignore[override]
        if not (ctx.needs_input_grad[1] and ctx.earlier_hidden):
            return gradient, None, None
        hidden = torch.cat(ctx.earlier_hidden).to(gradient.dtype)  # of every step but the first
        return gradient, gradient[-len(hidden) :].T @ hidden, None
