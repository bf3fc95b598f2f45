"""A whole run: the stages in the paper's order, each starting from the best model of the one before."""

import logging
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from dhpv.modeling_dhpv import DHPVModel
from dhpv.train.credit.metric import load_user_metrics
from dhpv.train.data.preparation import Inputs, prepare
from dhpv.train.hub.model_card import write_model_card
from dhpv.train.hub.publishing import Publisher
from dhpv.train.loop import Loop, LoopOptions, seed_from
from dhpv.train.recipe import BUILT_IN_METRICS, STAGES, Recipe, StageName
from dhpv.train.stages.policy import Rewards, Values
from dhpv.train.stages.stage import Pretrain, Stage, Workbench
from dhpv.train.stages.values import RetrievalStage, ValueNetworks

from .curves import draw_curves
from .folder import RunFolder, write_atomically
from .processes import Processes

logger = logging.getLogger(__name__)

STAGE_CLASSES: dict[str, type[Stage]] = {
    stage.name: stage for stage in (Pretrain, Rewards, RetrievalStage, ValueNetworks, Values)
}


class TrainingRun:
    def __init__(
        self,
        inputs: Inputs,
        recipe: Recipe,
        folder: RunFolder,
        processes: Processes,
        options: LoopOptions,
        publisher: Publisher | None = None,
    ) -> None:
        self.inputs, self.recipe, self.folder, self.processes = inputs, recipe, folder, processes
        self.options, self.publisher = options, publisher

    def train(self) -> None:
        """Run the stages that the folder has not finished yet."""
        folder, processes = self.folder, self.processes
        load_user_metrics(self.recipe.rewards.metric)  # fails now rather than after pretraining
        with folder.locked() if processes.is_main else nullcontext():
            processes.wait()
            stages = folder.plan(self.recipe)
            model, bench, fingerprints = self._prepare(stages)

            for name in stages:
                if folder.stage(name).exists():
                    logger.info("%s is already finished", name)
                else:
                    if processes.is_main:
                        folder.begin(name, self.recipe, fingerprints, self._launch())
                    processes.wait()
                    torch.manual_seed(seed_from(self.recipe.seed, STAGES.index(name)))
                    self._run_stage(STAGE_CLASSES[name](model.to(processes.device), bench))
                model = _load_stage(folder.stage(name) / "best")
                if self.publisher:
                    self.publisher.publish(folder.stage(name) / "best", name)
                    self.publisher.publish(folder.path, "main")
            if processes.is_main:
                write_atomically(folder.path / "curves.png", draw_curves(folder.read_metrics()))
            logger.info("The best model is in %s", folder.path)

    def _prepare(self, stages: list[StageName]) -> tuple[DHPVModel, Workbench, dict[str, str | None]]:
        record, own_model = self.folder.read_record(), self.folder.outlived_its_starter()
        inputs = replace(self.inputs, init_from=str(self.folder.path)) if own_model else self.inputs
        model, bench, fingerprints = prepare(inputs, self.recipe, stages, self.processes)
        if own_model:
            fingerprints["init_from"] = record["fingerprints"]["init_from"]
        if record:
            self.folder.check_unchanged(record["fingerprints"], fingerprints)
        return model, bench, fingerprints

    def _launch(self) -> dict[str, Any]:
        processes = self.processes
        return {
            "processes": processes.count,
            "threads": torch.get_num_threads(),
            "device": processes.device.type,
            "mixed_precision": processes.accelerator.mixed_precision,
            "gradient_accumulation_steps": self.options.gradient_accumulation_steps,
        }

    def _run_stage(self, stage: Stage) -> None:
        folder, accelerator = self.folder, self.processes.accelerator

        def show_best(scores: dict[str, Any]) -> None:
            with folder.staged(folder.path) as partial:
                self._save(stage, partial, scores)

        if not accelerator.trackers:
            accelerator.init_trackers("dhpv")
        loop = Loop(stage, folder, self.options, on_best=show_best if stage.trains_policy else lambda _: None)
        loop.run(start_counts=stage.name != "pretrain" or self.inputs.init_from is not None)
        state, measure = loop.state, stage.selects_by
        if state.progress.best_step == 0:
            logger.info("%s did not improve %s: the model from before it stays the best", stage.name, measure)
        else:
            best = state.progress.best_scores[measure]
            logger.info("%s: the best %s is %.4g, after step %d", stage.name, measure, best, state.progress.best_step)

        scores = state.progress.best_scores if stage.trains_policy else stage.bench.score_policy(stage.model)
        if self.processes.is_main:
            last = {name: parameter.detach().clone() for name, parameter in state.parameters.items()}
            state.load_weights(state.best)
            show_best(scores)
            with folder.staged(folder.stage(stage.name)) as partial:
                self._save(stage, partial / "best", scores)
                state.load_weights(last)
                self._save(stage, partial)
            loop.checkpoints.clear()
        self.processes.wait()

    def _save(self, stage: Stage, path: Path, scores: dict[str, Any] | None = None) -> None:
        bench = stage.bench
        stage.model.save_pretrained(path)
        bench.processor.save_pretrained(path)
        if scores:
            write_model_card(
                path,
                recipe=self.recipe.model_dump() | {"stages": self.folder.read_record()["begun"]},
                data_name=self.inputs.data,
                data_counts={"train": len(bench.train.one_a_photo), "validation": len(bench.validation.one_a_photo)},
                scores={name: scores[name] for name in BUILT_IN_METRICS},
                stage=stage.name,
            )


def _load_stage(path: Path) -> DHPVModel:
    try:
        return DHPVModel.from_pretrained(path)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged ({error}): delete {path.parent} to run that stage again") from None
