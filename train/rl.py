"""Train a DHPV model: accelerate launch train/rl.py --data SOURCE --output_dir RUN"""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from dhpv.processing.sources.local_copies import explaining_an_unwritable_home
from dhpv.processing.sources.options import add_source_arguments, source_options
from dhpv.threads import wait_briefly_between_operations
from dhpv.train.api import train
from dhpv.train.hub.publishing import Publisher, add_hub_arguments
from dhpv.train.recipe import STAGES
from dhpv.train.run.stopping import Interrupted

INTERRUPTED_STATUS = 130


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", required=True, metavar="SOURCE", help="photos and paragraphs, as load_paragraphs takes them")
    add("--output_dir", required=True, type=Path, metavar="RUN", help="a new folder, or that of a run to resume")
    add("--recipe", help="default, small, paper, finetune, smoke or a YAML file")
    add("--stages", help=f"some of {','.join(STAGES)} (default: the recipe's)")
    add("--init_from", metavar="CHECKPOINT", help="a model to start from: a folder, a Hub id, starter or small")
    add("--features", nargs="+", default=[], metavar="PATH", help="precomputed region features, in place of photos")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change the recipe, as in pretrain.epochs=3")
    add("--gradient_accumulation_steps", type=count, default=1, metavar="N", help="split each batch into N passes")
    add("--checkpoint_steps", type=count, default=100, metavar="N", help="steps between checkpoints (100)")
    add("--keep_checkpoints", type=count, default=2, metavar="N", help="checkpoints to keep (2)")
    add("--report_to", nargs="+", default=[], metavar="TRACKER", help="Accelerate's trackers, such as tensorboard")
    add_source_arguments(parser)
    add_hub_arguments(parser)
    return parser.parse_args(argv)


def run(arguments: argparse.Namespace) -> None:
    train(
        arguments.data,
        arguments.output_dir,
        arguments.recipe,
        arguments.init_from,
        stages=None if arguments.stages is None else arguments.stages.replace(",", " ").split(),
        settings=arguments.set,
        features=arguments.features,
        gradient_accumulation_steps=arguments.gradient_accumulation_steps,
        checkpoint_steps=arguments.checkpoint_steps,
        keep_checkpoints=arguments.keep_checkpoints,
        report_to=arguments.report_to,
        publisher=lambda: Publisher.from_arguments(arguments),
        **source_options(arguments),
    )


def main(argv: Sequence[str] | None = None) -> int:
    wait_briefly_between_operations()
    logging.basicConfig(format="%(message)s")
    try:
        with explaining_an_unwritable_home():
            run(parse_arguments(argv))
    except Interrupted as interruption:
        print(interruption, file=sys.stderr)
        return INTERRUPTED_STATUS
    except (ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
