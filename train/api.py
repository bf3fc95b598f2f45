"""Training from Python. The command line is a thin layer on this."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .hub.publishing import Publisher, push_run
from .recipe_files import Changes, resolve_recipe
from .run.folder import RunFolder
from .run.stopping import stopping_with_the_launcher

if TYPE_CHECKING:
    from datasets import DatasetDict

    from dhpv import DHPVModel, DHPVProcessor

Reward = Callable[..., Sequence[float]]


@dataclass(frozen=True)
class TrainingResult:
    """A finished run.

    Args:
        path: The run folder, which `from_pretrained` loads.
        model: The best model.
        processor: Its processor.
        scores: Its scores on the validation photos.
        improved: False if no stage did better than the model that the run started from.
    """

    path: Path
    model: "DHPVModel"
    processor: "DHPVProcessor"
    scores: dict[str, Any]
    improved: bool

    def push_to_hub(self, repo_id: str, public: bool = False) -> None:
        """Upload the best model with its processor and card, and each stage's on a branch of that name."""
        if not push_run(self.path, repo_id, public):
            raise OSError(f"{repo_id}: not everything was uploaded; the log gives the cause")


def train(
    data: "str | os.PathLike[str] | DatasetDict",
    output_dir: str | os.PathLike[str],
    recipe: str | os.PathLike[str] | None = None,
    init_from: str | os.PathLike[str] | None = None,
    *,
    stages: Sequence[str] | None = None,
    settings: Changes = (),
    rewards: Reward | Sequence[Reward | str] | Mapping[Reward | str, float] | None = None,
    features: Sequence[str | os.PathLike[str]] = (),
    gradient_accumulation_steps: int = 1,
    checkpoint_steps: int = 100,
    keep_checkpoints: int = 2,
    report_to: Sequence[str] = (),
    publisher: Callable[[], Publisher | None] = lambda: None,
    **source_options: Any,
) -> TrainingResult:
    """Train a model in `output_dir`, or resume the run that is there.

    Args:
        data: Any source of `load_paragraphs`, which also gets `source_options`.
        recipe: "default", "small", "paper", "finetune", "smoke" or a YAML file.
        init_from: A checkpoint to start from: a folder, a Hub id, "starter" or "small".
        stages: In place of the recipe's.
        settings: Changes to the recipe, such as `{"pretrain.epochs": 3}`.
        rewards: In place of `rewards.metric`: functions and names of built-in rewards, with weights or without.
            They add the rewards stage unless `stages` is given.
        features: Files of precomputed region features, in place of photos.
        publisher: Makes the uploader, on the main process.
    """
    from dhpv import checkpoint_path

    folder, start = RunFolder(Path(output_dir)), None if init_from is None else checkpoint_path(init_from)
    weights = _weights(rewards)
    functions = {_name(reward): reward for reward in weights if callable(reward)}
    if len(functions) < sum(map(callable, weights)):
        raise ValueError("two of the rewards have the same name: give each function its own")
    last_word: dict[str, Any] = {} if stages is None else {"stages": list(stages)}
    if weights:
        last_word["rewards.metric"] = {_name(reward): weight for reward, weight in weights.items()}
    choice = resolve_recipe(recipe, [settings, last_word], start, bool(features), folder.record.defaults())
    if weights and stages is None:
        choice = choice.with_stage("rewards")

    # Imported late, so that a mistake in the recipe is reported at once.
    from tqdm.contrib.logging import logging_redirect_tqdm
    from transformers.utils.logging import disable_progress_bar

    from .data.preparation import Inputs
    from .loop import LoopOptions
    from .run.processes import Processes
    from .run.training_run import TrainingRun

    disable_progress_bar()
    processes = Processes(folder.path / "logs", report_to)
    logging.getLogger("dhpv").setLevel(logging.INFO if processes.is_main else logging.ERROR)
    uploader = publisher() if processes.is_main else None
    inputs = Inputs(data, source_options, [str(path) for path in features], start, functions)
    options = LoopOptions(gradient_accumulation_steps, checkpoint_steps, keep_checkpoints)
    try:
        with logging_redirect_tqdm(), stopping_with_the_launcher():
            result = TrainingRun(inputs, choice, folder, processes, options, uploader).train()
    finally:
        if uploader:
            uploader.finish()
    processes.accelerator.end_training()
    return TrainingResult(folder.path, *result)


def _weights(rewards: Any) -> dict[Any, float]:
    if rewards is None or isinstance(rewards, Mapping):
        return dict(rewards or {})
    return dict.fromkeys([rewards] if callable(rewards) or isinstance(rewards, str) else rewards, 1.0)


def _name(reward: Reward | str) -> str:
    return reward if isinstance(reward, str) else f"python:{getattr(reward, '__name__', type(reward).__name__)}"
