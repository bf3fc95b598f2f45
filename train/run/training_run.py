"""A whole run: the stages in the paper's order, each starting from the best model of the one before."""

import json
import logging
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

import dhpv
from dhpv.modeling_dhpv import DHPVModel
from dhpv.processing.processing_dhpv import DHPVProcessor
from dhpv.train.data.preparation import Inputs, digest, prepare
from dhpv.train.hub.model_card import write_model_card
from dhpv.train.hub.publishing import Publisher
from dhpv.train.loop import Loop, LoopOptions, seed_from
from dhpv.train.recipe import STAGES, StageName
from dhpv.train.recipe_files import Choice
from dhpv.train.stages.confidence import Confidence
from dhpv.train.stages.policy import Rewards, Values
from dhpv.train.stages.pretrain import Pretrain
from dhpv.train.stages.stage import Stage
from dhpv.train.stages.values import RetrievalStage, ValueNetworks
from dhpv.train.stages.workbench import Workbench

from .curves import draw_curves
from .folder import OUTCOME, RunFolder
from .networks import ready_for
from .processes import Processes
from .writing import write_run_file

logger = logging.getLogger(__name__)

STAGE_CLASSES: dict[str, type[Stage]] = {
    stage.name: stage for stage in (Pretrain, Rewards, RetrievalStage, ValueNetworks, Values)
}


def stage_for(name: StageName, model: DHPVModel, bench: Workbench) -> Stage:
    model = ready_for(name, model, bench.recipe)
    learns_judge = name == "value_networks" and model.config.has_confidence
    return (Confidence if learns_judge else STAGE_CLASSES[name])(model, bench)


class TrainingRun:
    def __init__(
        self,
        inputs: Inputs,
        choice: Choice,
        folder: RunFolder,
        processes: Processes,
        options: LoopOptions,
        publisher: Publisher | None = None,
    ) -> None:
        self.inputs, self.choice, self.folder, self.processes = inputs, choice, folder, processes
        self.recipe, self.options, self.publisher = choice.recipe, options, publisher

    def train(self) -> tuple[DHPVModel, DHPVProcessor, dict[str, Any], bool]:
        """Run the stages that the folder has not finished yet.

        Returns the best model, its processor, its validation scores and whether it differs from the first model.
        """
        folder, processes = self.folder, self.processes
        with folder.locked() if processes.is_main else nullcontext():
            processes.wait()
            stages = folder.record.plan(self.recipe)
            model, bench, fingerprints = self._prepare(stages)

            for name in stages:
                if folder.stage(name).exists():
                    logger.info("%s is already finished", name)
                else:
                    if processes.is_main:
                        folder.record.begin(name, self.choice, fingerprints, self._launch())
                    processes.wait()
                    torch.manual_seed(seed_from(self.recipe.seed, STAGES.index(name)))
                    self._run_stage(stage_for(name, model.to(processes.device), bench))
                model = _load_stage(folder.stage(name) / "best")
                if self.publisher:
                    self.publisher.publish(folder.stage(name) / "best", name)
                    self.publisher.publish(folder.path, "main")
            if processes.is_main:
                write_run_file(folder.path / "curves.png", draw_curves(folder.read_metrics()))
            outcome = folder.outcome(stages[-1])
            if outcome.get("unchanged"):
                logger.warning("Training did not improve on the starting model, so %s holds that model", folder.path)
            else:
                logger.info("The best model is in %s", folder.path)
            return model.to(processes.device), bench.processor, outcome.get("scores", {}), not outcome.get("unchanged")

    def _prepare(self, stages: list[StageName]) -> tuple[DHPVModel, Workbench, dict[str, str | None]]:
        inputs, recorded = self.inputs, self.folder.record.read().get("fingerprints")
        # The run remembers which photos could not be downloaded, so one that appears later does not change its data.
        unavailable = self.folder.unavailable
        if not recorded and self.processes.is_main:
            unavailable.unlink(missing_ok=True)
        self.processes.wait()
        inputs = replace(inputs, source_options=inputs.source_options | {"unavailable_list": unavailable})
        # An upgrade replaces the package's checkpoints. A run that began from one goes on from its own model.
        outlived = (
            recorded
            and recorded["init_from"]
            and inputs.init_from
            and Path(inputs.init_from).parent.name == Path(dhpv.STARTER).parent.name
            and (self.folder.path / "model.safetensors").exists()
            and digest(DHPVModel.from_pretrained(inputs.init_from, dtype=torch.float32)) != recorded["init_from"]
        )
        if outlived:
            inputs = replace(inputs, init_from=str(self.folder.path))
        model, bench, fingerprints = prepare(inputs, self.recipe, stages, self.processes)
        if recorded:
            fingerprints |= {"init_from": recorded["init_from"]} if outlived else {}
            self.folder.record.check_unchanged(recorded, fingerprints)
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
        earlier = folder.record.read()["begun"][:-1]
        was_unchanged = folder.outcome(earlier[-1]).get("unchanged") if earlier else self.inputs.init_from is not None

        def outcome(scores: dict[str, Any]) -> dict[str, Any]:
            return {"scores": scores, "unchanged": bool(was_unchanged and loop.state.progress.best_step == 0)}

        def show_best(scores: dict[str, Any]) -> None:
            with folder.staged(folder.path) as partial:
                self._save(stage, partial, outcome(scores))

        if not accelerator.trackers:
            accelerator.init_trackers("dhpv")
        loop = Loop(stage, folder, self.options, on_best=show_best if stage.trains_policy else lambda _: None)
        loop.run(start_counts=stage.name != "pretrain" or self.inputs.init_from is not None)
        state, measure = loop.state, stage.measure
        if state.progress.best_step == 0:
            logger.info("%s did not improve %s: the model from before it stays the best", stage.name, measure)
        else:
            best = state.progress.best_scores[measure]
            logger.info("%s: the best %s is %.4g, after step %d", stage.name, measure, best, state.progress.best_step)

        last = {name: parameter.detach().clone() for name, parameter in state.parameters.items()}
        state.load_weights(state.best)
        scores = state.progress.best_scores if stage.trains_policy else stage.bench.score_policy(stage.model)
        if self.processes.is_main:
            show_best(scores)
            with folder.staged(folder.stage(stage.name)) as partial:
                self._save(stage, partial / "best", outcome(scores))
                (partial / OUTCOME).write_text(json.dumps(outcome(scores), indent=2))
                state.load_weights(last)
                self._save(stage, partial)
            loop.checkpoints.clear()
        self.processes.wait()

    def _save(self, stage: Stage, path: Path, outcome: dict[str, Any] | None = None) -> None:
        bench = stage.bench
        stage.model.save_pretrained(path)
        bench.processor.save_pretrained(path)
        if outcome:
            write_model_card(
                path,
                recipe=self.recipe.model_dump() | {"stages": self.folder.record.read()["begun"]},
                data_name=self.inputs.name,
                data_counts={"train": len(bench.train.every_photo), "validation": len(bench.validation.every_photo)},
                scores=outcome["scores"],
                stage=stage.name,
                init_from=self.inputs.init_from,
                unchanged=outcome["unchanged"],
            )


def _load_stage(path: Path) -> DHPVModel:
    try:
        return DHPVModel.from_pretrained(path)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged ({error}): delete {path.parent} to run that stage again") from None
