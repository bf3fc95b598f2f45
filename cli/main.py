"""The `dhpv` command."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from dhpv.processing.sources.local_copies import explaining_an_unwritable_home
from dhpv.threads import wait_briefly_between_operations

# Each has a module with `add_arguments(parser)` and `run(arguments) -> int`, and a summary.
COMMANDS = {
    "describe": (".describe.command", "write a paragraph about each photo"),
    "score": (".score.command", "score paragraphs against references"),
    "demo": (".demo.command", "open a web page that describes the photos dropped on it"),
    "push": (".push", "upload a training run to the Hugging Face Hub"),
}


def main(argv: Sequence[str] | None = None) -> int:
    wait_briefly_between_operations()
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="dhpv", description="Describe photos in paragraphs, and score the results.")
    parser.add_argument("--version", action="version", version=f"dhpv {version('dhpv')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in argv[:1]:  # no command pays for another's imports
            command = import_module(module, __package__)
            command.add_arguments(subparser)
    arguments = parser.parse_args(argv)

    logging.basicConfig(format="dhpv: %(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for file names that the terminal's encoding lacks
    try:
        with explaining_an_unwritable_home():
            return command.run(arguments)
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError) as error:
        print(f"dhpv: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
