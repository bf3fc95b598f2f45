"""train/rl.py, with each process saving its timeout, its first gradient and its weights after each stage to $WATCH."""

import os
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from dhpv.train.loop import Loop
from dhpv.train.rl import main
from dhpv.train.stages import workbench

train_step = Loop.train_step


def watched_step(loop, step, signals):
    stopping = train_step(loop, step, signals)
    path = Path(os.environ["WATCH"]) / f"{loop.stage.name}-{loop.processes.rank}"
    if step == 0:
        timeout = torch.distributed.group.WORLD._get_backend(loop.processes.device).options._timeout
        path.with_name(f"timeout-{loop.processes.rank}").write_text(str(timeout.total_seconds()))
        gradients = {name: weight.grad for name, weight in loop.state.parameters.items() if weight.grad is not None}
        save_file(gradients, f"{path}.gradient")
    save_file({name: weight.detach() for name, weight in loop.stage.model.named_parameters()}, f"{path}.weights")
    return stopping


if __name__ == "__main__":
    Loop.train_step = watched_step
    workbench.VALIDATION_BATCH = 1  # so that both processes get some of the two validation photos
    sys.exit(main())
