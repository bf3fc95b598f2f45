"""Writing a run's files, with errors that name the file and say what is left."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from dhpv.processing.sources.atomic import write_atomically


@contextmanager
def named_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise OSError(
            f"cannot write {path}: {cause}. Earlier checkpoints are intact, and the same command resumes from them"
        ) from error


def write_run_file(path: Path, content: bytes) -> None:
    with named_failure(path):
        write_atomically(path, content)
