"""The paper's Table 2, the sparse baseline and our default, each trained briefly from one pretrained policy.

    python benchmarks/ablations.py --data FOLDER/stanford --run RUN --output_dir FOLDER

RUN is a finished run, which gives its pretrained policy and its value networks. Each row is scored on validation from
its last weights, so no row profits from selection. Running the command again resumes it.
"""

import argparse
from pathlib import Path

import dhpv
from dhpv.scoring.scores import score_images
from dhpv.train import rl
from dhpv.train.data.preparation import Inputs, prepare
from dhpv.train.recipe_files import load_recipe
from dhpv.train.run.models import rebuilt
from dhpv.train.run.processes import Processes

# The paper's credit, on greedy words, with the small recipe's optimizer and decoding.
PAPER = {"greedy": "true", "temperature": 1, "cross_entropy_weight": 0, "steps_per_turn": 5}
PAPER_REWARDS = PAPER | {"word_target": "sentence"}
PAPER_VALUES = PAPER | {"differences": "false"}

# Each row's first weights, its stage and that stage's settings.
ROWS = {
    "SR": ("C", "rewards", PAPER_REWARDS | {"turns": "{manager: sentence}"}),
    "WR": ("C", "rewards", PAPER_REWARDS | {"turns": "{worker: word}"}),
    "HR": ("C", "rewards", PAPER_REWARDS | {"turns": "{manager: sentence, worker: word}"}),
    "SV": ("HR", "values", PAPER_VALUES | {"turns": "{manager: sentence_value}"}),
    "WV": ("HR", "values", PAPER_VALUES | {"turns": "{worker: word_value}"}),
    "full": ("HR", "values", PAPER_VALUES | {"turns": "{manager: sentence_value, worker: word_value}"}),
    "sparse": ("C", "rewards", {"turns": "{both: paragraph}"}),
    "rewrite": ("C", "rewards", {"turns": "{both: rewrite}"}),
}


def save_pretrained_policy(run: Path, folder: Path) -> None:
    """Row C: the run's pretrained policy, with the value networks that it trained later."""
    finished = dhpv.DHPVModel.from_pretrained(run)
    model = dhpv.DHPVModel.from_pretrained(run / "stages/pretrain/best")
    model = rebuilt(model, has_value_network=True, value_size=finished.config.value_size)
    model.value_network = finished.require("value_network")
    model.save_pretrained(folder)
    dhpv.DHPVProcessor.from_pretrained(run).save_pretrained(folder)


def train_rows(arguments: argparse.Namespace) -> dict[str, Path]:
    models = {"C": arguments.output_dir / "C"}
    save_pretrained_policy(arguments.run, models["C"])
    for row, (start, stage, settings) in ROWS.items():
        settings = settings | {"epochs": arguments.epochs, "text_only": 0, "validations": 1, "select_by": "last"}
        overrides = [f"--set={stage}.{key}={value}" for key, value in settings.items()]
        folders = [
            f"--data={arguments.data}",
            f"--output_dir={arguments.output_dir / row}",
            f"--init_from={models[start]}",
        ]
        overrides += [f"--set=rewards.rollouts={arguments.rollouts}", "--set=rewards.metric=cider"]
        if status := rl.main([*folders, f"--stages={stage}", *overrides]):
            raise SystemExit(status)
        models[row] = arguments.output_dir / row / "stages" / stage
    return models


def print_table(models: dict[str, Path], data: str, metrics: str) -> None:
    _, bench, _ = prepare(Inputs(data, init_from=str(models["C"])), load_recipe("small"), ["rewards"], Processes())
    scores = {}
    for row, folder in models.items():
        ids, photos = bench.describe_validation(dhpv.DHPVModel.from_pretrained(folder))
        paragraphs, references = (
            bench.processor.batch_decode(ids),
            [bench.validation.split.references[i] for i in photos],
        )
        scores[row] = score_images(paragraphs, references, metrics, bench.validation.split.corpus)

    keys = [key for key in ("cider", "bleu_4", "meteor") if key in scores["C"].overall()]
    print("| row |", " | ".join(keys), "| cider less C's, 95% interval |\n" + "|---" * (len(keys) + 2) + "|")
    for row, result in scores.items():
        low, high = result.intervals(against=scores["C"])["cider"]
        cells = [f"{100 * result.overall()[key]:.1f}" for key in keys]
        print(f"| {row} |", " | ".join(cells), f"| {100 * low:+.1f} to {100 * high:+.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--run", required=True, type=Path)
    parser.add_argument("--output_dir", required=True, type=Path)
    parser.add_argument("--epochs", type=float, default=0.125, help="each row's passes over the photos")
    parser.add_argument("--rollouts", type=int, default=5, help="K")
    parser.add_argument("--metrics", default="cider,bleu")
    arguments = parser.parse_args()
    print_table(train_rows(arguments), arguments.data, arguments.metrics)


if __name__ == "__main__":
    main()
