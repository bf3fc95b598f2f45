"""A setting for our own commands, which must be made before torch is imported."""

import os

SPINS = 5000


def wait_briefly_between_operations() -> None:
    """OpenMP's idle threads spin for milliseconds. On busy cores they take the time that the working ones need."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))
