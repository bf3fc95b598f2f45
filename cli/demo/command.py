"""`dhpv demo`: a web page where a dropped photo gets its paragraph."""

import argparse
import os
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from dhpv.cli.describe.options import add_model_arguments, decoding_options

# Ctrl-C, `kill`, and a closed terminal.
STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: this machine only)")
    parser.add_argument("--port", type=int, help="the port to listen on (default: the first free one from 7860)")
    add_model_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if find_spec("gradio") is None:
        raise OSError("the page needs Gradio: install dhpv with its `demo` extra, or `pip install gradio`")
    with serving(arguments) as url:
        received: list[int] = []
        for number in STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as SIGHUP is under nohup
                signal.signal(number, lambda number, _: received.append(number))
        print(f"Open {url} and drop a photo on it. Ctrl-C stops the page.", flush=True)
        while not received:
            time.sleep(0.1)
    return 0


@contextmanager
def serving(arguments: argparse.Namespace) -> Iterator[str]:
    """The address of the page, which is served from a background thread and leaves no file behind."""
    from dhpv.cli.describe.describer import Describer

    from .writer import Writer

    writer = Writer(Describer.from_arguments(arguments), decoding_options(arguments))
    with _private_upload_folder(), closing(writer):
        from .page import launch_page  # Gradio notes its folder as it is imported

        page = launch_page(writer, arguments.host, arguments.port)
        try:
            writer.warm_up()
            yield str(page.local_url)
        finally:
            page.close(verbose=False)


@contextmanager
def _private_upload_folder() -> Iterator[None]:
    """Gradio's own folder is shared with every other page and user of the machine."""
    parent = os.environ.get("GRADIO_TEMP_DIR", "")
    if parent:
        Path(parent).mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="dhpv-demo-", dir=parent or None) as folder:
        os.environ["GRADIO_TEMP_DIR"] = str(Path(folder).resolve())
        try:
            yield
        finally:
            os.environ["GRADIO_TEMP_DIR"] = parent
