"""`dhpv demo`: a web page where a dropped photo gets its paragraph and its picture."""

import argparse
from importlib.util import find_spec

from dhpv.cli.describe.options import add_model_arguments, decoding_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: this machine only)")
    parser.add_argument("--port", type=int, help="(default: the first free one from 7860)")
    add_model_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if find_spec("gradio") is None:
        raise OSError("the page needs Gradio: install dhpv with its `demo` extra, or `pip install gradio`")
    from dhpv.cli.describe.describer import Describer

    from .page import launch_page

    page = launch_page(Describer.from_arguments(arguments), decoding_options(arguments), arguments.host, arguments.port)
    print(f"Open {page.local_url} and drop a photo on it. Ctrl-C stops the page.", flush=True)
    page.block_thread()
    return 0
