"""How a run stops before its end."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .launcher import find_launcher

SECONDS_BETWEEN_LOOKS = 0.5


class Interrupted(Exception):
    """The run has saved its state and stopped, as a signal asked."""


@contextmanager
def stopping_with_the_launcher() -> Iterator[None]:
    """The launcher of a single process passes no signal on, so its end counts as a SIGTERM."""
    finished = threading.Event()

    def watch(launcher_id: int) -> None:
        while not finished.wait(SECONDS_BETWEEN_LOOKS):
            if os.getppid() != launcher_id:
                os.kill(os.getpid(), signal.SIGTERM)
                return

    if launcher := find_launcher():
        threading.Thread(target=watch, args=(launcher.pid,), daemon=True).start()
    try:
        yield
    finally:
        finished.set()
