"""The processes of one run, as Accelerate launched them."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import DistributedType, InitProcessGroupKwargs, gather_object
from torch import Tensor

from .cpu_setup import keep_freed_memory, usable_cores
from .launcher import launcher_chose_one_thread

DATA_PARALLEL = (DistributedType.NO, DistributedType.MULTI_CPU, DistributedType.MULTI_GPU)
# Some processes wait while others download or encode a whole dataset. NCCL would give up after ten minutes.
LONGEST_WAIT = timedelta(days=2)


class Processes:
    """Every process holds the whole model, and they add up their gradients once a step.

    The sum is explicit rather than a wrapper's, because the parameters that learn change from turn to turn, and a
    short last batch may leave a process with nothing to do.
    """

    def __init__(self, log_folder: Path | None = None, report_to: Sequence[str] = ()) -> None:
        self.accelerator = Accelerator(
            log_with=list(report_to) or None,
            project_dir=log_folder,
            kwargs_handlers=[InitProcessGroupKwargs(timeout=LONGEST_WAIT)],
        )
        self.rank, self.count = self.accelerator.process_index, self.accelerator.num_processes
        self.device, self.is_main = self.accelerator.device, self.accelerator.is_main_process
        if self.device.type == "cpu":
            keep_freed_memory()
            if self.count == 1 and launcher_chose_one_thread():
                torch.set_num_threads(usable_cores())

        if (launched := int(os.environ.get("WORLD_SIZE", self.count))) != self.count:
            raise ValueError(
                f"{launched} processes were launched, but they are not synchronised and each would train alone. "
                "On CPUs, set ACCELERATE_USE_CPU=true"
            )
        if self.accelerator.distributed_type not in DATA_PARALLEL:
            raise ValueError(f"{self.accelerator.distributed_type.value} is not supported: launch with --multi_gpu")
        if self.accelerator.mixed_precision not in ("no", "bf16"):
            raise ValueError(f"--mixed_precision {self.accelerator.mixed_precision} is not supported: use bf16")
        if missing := set(report_to) - {"all", *map(str, self.accelerator.log_with)}:
            raise ValueError(f"--report_to {', '.join(sorted(missing))}: that package is not installed")

    def wait(self) -> None:
        self.accelerator.wait_for_everyone()

    def gather(self, items: list[Any]) -> list[Any]:
        """The `items` of all processes, joined."""
        return gather_object(items)

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """`function` of all `items` in order, each process computing its share."""
        share = [(index, function(items[index])) for index in range(self.rank, len(items), self.count)]
        return [result for _, result in sorted(self.gather(share), key=lambda pair: pair[0])]

    def add_up(self, tensors: list[Tensor]) -> None:
        """Replace each of `tensors` by its sum over the processes, in one exchange."""
        if self.count > 1:
            total = self.accelerator.reduce(torch.cat([tensor.flatten() for tensor in tensors]), "sum")
            for tensor, part in zip(tensors, total.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))
