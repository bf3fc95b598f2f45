"""Train a DHPV model: accelerate launch train/rl.py --data SOURCE --output_dir RUN"""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from dhpv.processing.sources.options import add_source_arguments, source_options
from dhpv.train.hub.publishing import Publisher, add_hub_arguments
from dhpv.train.recipe import STAGES, Recipe, load_recipe
from dhpv.train.run.folder import RunFolder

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
    add("--recipe", default="default", help="default, paper, finetune, smoke or a YAML file")
    add("--stages", help=f"some of {','.join(STAGES)} (default: the recipe's)")
    add("--init_from", metavar="CHECKPOINT", help="a model to start from")
    add("--features", nargs="+", default=[], metavar="PATH", help="precomputed region features, in place of photos")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="change the recipe, as in pretrain.epochs=3")
    add("--gradient_accumulation_steps", type=count, default=1, metavar="N", help="split each batch into N passes")
    add("--checkpoint_steps", type=count, default=100, metavar="N", help="steps between checkpoints (100)")
    add("--keep_checkpoints", type=count, default=2, metavar="N", help="checkpoints to keep (2)")
    add("--report_to", nargs="+", default=[], metavar="TRACKER", help="Accelerate's trackers, such as tensorboard")
    add_source_arguments(parser)
    add_hub_arguments(parser)
    return parser.parse_args(argv)


def read_recipe(arguments: argparse.Namespace) -> Recipe:
    for override in arguments.set:
        if arguments.init_from and override.startswith(("model", "regions")):
            raise ValueError(f"--set {override} cannot apply: the model and its regions come from --init_from")
    stages = [f"stages=[{arguments.stages}]"] if arguments.stages is not None else []
    return load_recipe(arguments.recipe, [*arguments.set, *stages], RunFolder(arguments.output_dir).earlier_defaults())


def train(arguments: argparse.Namespace) -> int:
    recipe = read_recipe(arguments)

    # Imported late, so that a mistake in the command line is reported at once.
    from tqdm.contrib.logging import logging_redirect_tqdm
    from transformers.utils.logging import disable_progress_bar

    from dhpv.train.data.preparation import Inputs
    from dhpv.train.loop import Interrupted, LoopOptions
    from dhpv.train.run.processes import Processes
    from dhpv.train.run.training_run import TrainingRun

    disable_progress_bar()
    processes = Processes(arguments.output_dir / "logs", arguments.report_to)
    logging.getLogger("dhpv").setLevel(logging.INFO if processes.is_main else logging.ERROR)
    publisher = Publisher.from_arguments(arguments) if processes.is_main else None
    inputs = Inputs(arguments.data, source_options(arguments), arguments.features, arguments.init_from)
    options = LoopOptions(arguments.gradient_accumulation_steps, arguments.checkpoint_steps, arguments.keep_checkpoints)
    try:
        with logging_redirect_tqdm():
            TrainingRun(inputs, recipe, RunFolder(arguments.output_dir), processes, options, publisher).train()
    except Interrupted as interruption:
        print(interruption, file=sys.stderr)
        return INTERRUPTED_STATUS
    finally:
        if publisher:
            publisher.finish()
    processes.accelerator.end_training()
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    logging.basicConfig(format="%(message)s")
    try:
        return train(parse_arguments(argv))
    except (ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
