"""The paper's Table 2, and readings of its rewards, with the small recipe's LSTM.

    python benchmarks/ablations.py {table2,readings} --data FOLDER/stanford --output_dir FOLDER

Each row is scored on validation from its last weights, so none profits from selection. The tables share rows C, WR and
SR, and running the command again resumes it.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

import dhpv
from dhpv.scoring.scores import ImageScores, score_images
from dhpv.train import train
from dhpv.train.data.preparation import Inputs, prepare
from dhpv.train.recipe_files import load_recipe
from dhpv.train.run.folder import RunFolder
from dhpv.train.run.models import rebuilt
from dhpv.train.run.processes import Processes


class Row(NamedTuple):
    start: str  # the row whose weights it begins with
    stage: str
    settings: dict[str, Any]


# Row C, on the photos alone. Its first seed also trains the value networks, which do not depend on the policy.
PRETRAINING = {
    "generation.num_beams": 1,
    "pretrain.epochs": 8,
    **{f"{stage}.validations": 1 for stage in ("pretrain", "retrieval", "value_networks")},
    **{f"{stage}.text_only": 0 for stage in ("pretrain", "retrieval", "value_networks", "rewards", "values")},
}
PAPER = {"greedy": True, "temperature": 1, "cross_entropy_weight": 0}
REWARDS = PAPER | {"word_target": "sentence", "rollouts": 5, "length_sigma": 6}
VALUES = PAPER | {"differences": False}
# The readings of the second table each change one or two things of these, which lack CIDEr-D's length factor.
# With it, they are the rows WR and SR.
WORDS = REWARDS | {"turns": {"worker": "word"}, "length_sigma": None}
SENTENCES = REWARDS | {"turns": {"manager": "sentence"}, "length_sigma": None}
SAMPLED = {"greedy": False, "samples": 1}

ROWS = {
    "SR": Row("C", "rewards", REWARDS | {"turns": {"manager": "sentence"}}),
    "WR": Row("C", "rewards", REWARDS | {"turns": {"worker": "word"}}),
    "HR": Row("C", "rewards", REWARDS | {"turns": {"manager": "sentence", "worker": "word"}}),
    "SV": Row("HR", "values", VALUES | {"turns": {"manager": "sentence_value"}}),
    "WV": Row("HR", "values", VALUES | {"turns": {"worker": "word_value"}}),
    "full": Row("HR", "values", VALUES | {"turns": {"manager": "sentence_value", "worker": "word_value"}}),
    "sparse": Row("C", "rewards", {"turns": {"both": "paragraph"}}),
    "words": Row("C", "rewards", WORDS),
    "words-K20": Row("C", "rewards", WORDS | {"rollouts": 20}),
    "words-slow": Row("C", "rewards", WORDS | {"learning_rate": 2.5e-5}),
    "words-bleu": Row("C", "rewards", WORDS | {"metric": "bleu_2"}),
    "words-closest": Row("C", "rewards", WORDS | {"length_sigma": 6, "word_target": "closest"}),
    "words-sampled": Row("C", "rewards", WORDS | SAMPLED),
    "words-paragraph": Row("C", "rewards", WORDS | {"word_target": "paragraph"}),
    "words-sampled-paragraph": Row("C", "rewards", WORDS | SAMPLED | {"word_target": "paragraph"}),
    "sentences": Row("C", "rewards", SENTENCES),
    "sentences-bleu": Row("C", "rewards", SENTENCES | {"metric": "bleu_2"}),
    "sentences-baseline": Row("C", "rewards", SENTENCES | SAMPLED | {"samples": 3}),
}
# Each row with its number of seeds.
TABLES = {
    "table2": {"C": 3, "SR": 1, "WR": 1, "HR": 3, "SV": 1, "WV": 1, "full": 3, "sparse": 3},
    "readings": dict.fromkeys(
        ["C", "WR", "SR", *(name for name in ROWS if name.startswith(("words", "sentences")))], 1
    ),
}
PLOTTED = ("HR", "sparse")


class Experiment:
    def __init__(self, data: str, folder: Path, steps: int) -> None:
        self.data, self.folder, self.steps = data, folder, steps
        self.recipe = load_recipe("small", PRETRAINING)
        self.bench = prepare(Inputs(data), self.recipe, ["pretrain"], Processes())[1]

    def run_folder(self, name: str, seed: int) -> Path:
        return self.folder / (f"{name}-{self.steps}" if name in ROWS else name) / str(seed)

    def weights(self, name: str, seed: int) -> Path:
        """The folder of the row's last weights, which are trained first if need be."""
        folder, settings = self.run_folder(name, seed), PRETRAINING | {"seed": seed}
        start, stages = None, ["pretrain", *["retrieval", "value_networks"] * (seed == 0)]
        if row := ROWS.get(name):
            start, stages = self.weights(row.start, seed), [row.stage]
            steps_per_epoch = math.ceil(len(self.bench.train.with_photo) / getattr(self.recipe, row.stage).batch_size)
            validations = 4 if name in PLOTTED else 1
            budget = {"epochs": self.steps / steps_per_epoch, "validations": validations, "select_by": "last"}
            settings |= {f"{row.stage}.{key}": value for key, value in (budget | row.settings).items()}
            settings.setdefault("rewards.metric", "cider")
        if not (folder / "validation.json").exists():
            if start and stages == ["values"]:
                start = self.with_value_networks(start)
            model = train(self.data, folder, "small", start, stages=stages, settings=settings).model
            paragraphs = self.bench.processor.batch_decode(self.bench.describe_validation(model)[0])
            (folder / "validation.json").write_text(json.dumps(paragraphs))
        return folder

    def with_value_networks(self, run: Path) -> Path:
        folder = run.with_name(f"{run.name}-with-values")
        if not folder.exists():
            judge = dhpv.DHPVModel.from_pretrained(self.weights("C", 0))
            model = dhpv.DHPVModel.from_pretrained(run)
            model = rebuilt(model, has_value_network=True, value_size=judge.config.value_size)
            model.value_network = judge.value_network
            for part in (model, self.bench.processor):
                part.save_pretrained(folder)
        return folder

    def scores(self, name: str, seed: int) -> ImageScores:
        paragraphs = json.loads((self.weights(name, seed) / "validation.json").read_text())
        validation = self.bench.validation
        references = [validation.split.references[row] for row in validation.rows[validation.every_photo]]
        return score_images(paragraphs, references, "cider,bleu", validation.split.corpus)

    def curve(self, name: str, seed: int) -> np.ndarray:
        """Steps, minutes of training and CIDEr-D at each validation: (3, validations)."""
        entries = RunFolder(self.run_folder(name, seed)).read_metrics()
        entries = [entry for entry in entries if entry["split"] == "validation" and "cider" in entry]
        return np.array([[entry["step"], entry["seconds"] / 60, 100 * entry["cider"]] for entry in entries]).T


def print_table(experiment: Experiment, table: dict[str, int]) -> None:
    def cell(values: list[float]) -> str:
        return f"{np.mean(values):.1f}" + (f" ± {np.std(values, ddof=1):.1f}" if len(values) > 1 else "")

    def lead(name: str, other: str) -> str:
        """Of the means over the seeds that both rows have."""
        seeds = range(min(table[name], table[other]))
        ours, theirs = (
            ImageScores({"cider": np.mean([experiment.scores(row, seed).counts["cider"] for seed in seeds], axis=0)})
            for row in (name, other)
        )
        difference, (low, high) = ours.overall()["cider"] - theirs.overall()["cider"], ours.intervals(theirs)["cider"]
        return f"{100 * difference:+.1f} [{100 * low:+.1f}, {100 * high:+.1f}] over {other}"

    print("| row | seeds | CIDEr-D | BLEU-4 | CIDEr-D's lead | minutes |\n" + "|---" * 6 + "|")
    for name, seeds in table.items():
        scores = [experiment.scores(name, seed) for seed in range(seeds)]
        cells = [cell([100 * score.overall()[key] for score in scores]) for key in ("cider", "bleu_4")]
        rivals = [ROWS[name].start, *["HR"] * (name == "sparse")] if name in ROWS else []
        minutes = np.mean([experiment.curve(name, seed)[1, -1] for seed in range(seeds)])
        leads = "; ".join(lead(name, rival) for rival in rivals)
        print(f"| {name} | {seeds} |", " | ".join(cells), f"| {leads} | {minutes:.1f} |")


def plot(experiment: Experiment, table: dict[str, int], path: Path) -> None:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axis, (axes, label) in enumerate(zip(panels, ("steps", "minutes of training"), strict=True)):
        for colour, name in enumerate(PLOTTED):
            curves = np.stack([experiment.curve(name, seed) for seed in range(table[name])])
            for curve in curves:
                axes.plot(curve[axis], curve[2], color=f"C{colour}", alpha=0.3, linewidth=0.8)
            axes.plot(*curves.mean(0)[[axis, 2]], color=f"C{colour}", marker=".", label=name)
        axes.set_xlabel(label)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("validation CIDEr-D x 100")
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--data", required=True)
    parser.add_argument("--output_dir", required=True, type=Path)
    parser.add_argument("--steps", type=int, default=300, help="of each row")
    arguments = parser.parse_args()
    experiment, table = Experiment(arguments.data, arguments.output_dir, arguments.steps), TABLES[arguments.table]
    for name, seeds in table.items():
        for seed in range(seeds):
            experiment.weights(name, seed)
    print_table(experiment, table)
    if arguments.table == "table2":
        plot(experiment, table, arguments.output_dir / "table2.png")


if __name__ == "__main__":
    main()
