"""Two CPU processes on loopback, launched by Accelerate."""

import os
import socket
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel

from dhpv.train.loop import Loop, LoopOptions
from dhpv.train.recipe import STAGES
from dhpv.train.run.folder import RunFolder
from dhpv.train.run.processes import Processes
from dhpv.train.stages.pretrain import Pretrain

LAUNCH = [sys.executable, "-m", "accelerate.commands.launch"]
NO_DROPOUT = {"pretrain.dropout": 0, "pretrain.region_dropout": 0, "pretrain.batch_size": 13}


def launch(*arguments, **environment):
    command = [*LAUNCH, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=400)


def launch_two(arguments, **environment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    flags = ["--multi_gpu", "--num_processes", "2", "--main_process_ip", "127.0.0.1", "--main_process_port", port]
    script = str(Path(__file__).with_name("watched_run.py"))
    return launch(*flags, script, *arguments, GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="", **environment)


@pytest.fixture(scope="module")
def two(smoke_arguments, tmp_path_factory):
    """The folder in which two processes have trained from an empty feature cache."""
    folder = tmp_path_factory.mktemp("two")
    arguments = smoke_arguments(folder / "run", "--gradient_accumulation_steps", 2, **NO_DROPOUT)
    result = launch_two(
        arguments, ACCELERATE_USE_CPU="true", WATCH=str(folder), HF_DATASETS_CACHE=str(folder / "cache")
    )
    assert result.returncode == 0, result.stderr
    return folder


@pytest.mark.parametrize("stage", STAGES)
def test_both_hold_equal_weights_after_every_stage(two, stage):
    assert (two / f"{stage}-0.weights").read_bytes() == (two / f"{stage}-1.weights").read_bytes()


def test_one_may_wait_a_day_while_the_other_prepares_the_data(two):
    assert float((two / "timeout-1").read_text()) > 24 * 3600


def test_all_trackers_means_those_that_are_installed(tmp_path):
    assert "tensorboard" in map(str, Processes(tmp_path, ["all"]).accelerator.log_with)


def test_their_gradient_equals_one_processs(two, workbench, tmp_path):
    model, bench = workbench(*(f"{key}={value}" for key, value in NO_DROPOUT.items()))
    model.to(bench.processes.device)
    Loop(Pretrain(model, bench), RunFolder(tmp_path), LoopOptions(), print).train_step(0, [])
    expected = {name: weight.grad.cpu() for name, weight in model.named_parameters()}
    torch.testing.assert_close(load_file(two / "pretrain-1.gradient"), expected)


def test_their_validation_equals_one_processs(two, workbench, monkeypatch):
    monkeypatch.setattr("dhpv.train.stages.workbench.VALIDATION_BATCH", 1)
    logged = [entry for entry in RunFolder(two / "run").read_metrics() if "perplexity" in entry][-1]
    model, (_, bench) = AutoModel.from_pretrained(two / "run/stages/pretrain"), workbench()
    with torch.no_grad():
        scores = Pretrain(model.to(bench.processes.device), bench).validate()
    assert scores.pop("samples") == logged["samples"]
    assert scores == pytest.approx({key: logged[key] for key in scores})


def test_processes_that_are_not_synchronised_are_refused(smoke_arguments, tmp_path):
    result = launch_two(smoke_arguments(tmp_path / "run"))
    assert result.returncode != 0
    assert "they are not synchronised" in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "environment", "all_cores"),
    [([], {}, True), (["--num_cpu_threads_per_process", "1"], {}, False), ([], {"OMP_NUM_THREADS": "1"}, False)],
)
def test_one_process_uses_every_core_unless_told_otherwise(tmp_path, monkeypatch, flags, environment, all_cores):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    script = tmp_path / "threads.py"
    script.write_text(
        "import torch, dhpv.train.run.processes as module\n"
        "module.usable_cores = lambda: 3\n"
        "module.Processes()\n"
        "print(torch.get_num_threads())"
    )
    result = launch(*flags, str(script), CUDA_VISIBLE_DEVICES="", **environment)
    assert result.stdout.split() == ["3" if all_cores else "1"], result.stderr


def test_a_run_saves_and_stops_when_only_its_launcher_is_signalled(smoke_arguments, tmp_path):
    arguments = smoke_arguments(
        tmp_path, "--stages", "pretrain", **{"pretrain.epochs": 3000, "pretrain.validations": 600}
    )
    with subprocess.Popen([*LAUNCH, "-m", "dhpv.train.rl", *arguments], stderr=subprocess.PIPE, text=True) as launcher:
        next(line for line in launcher.stderr if line.startswith("pretrain, step"))
        launcher.terminate()
        assert "the same command resumes" in launcher.stderr.read()  # which ends when the run does
    assert list(tmp_path.glob("checkpoints/pretrain-*.safetensors"))
    assert not (tmp_path / "stages").exists()


def test_every_stage_learns_in_bfloat16_as_in_float32(smoke_arguments, finished_run, tmp_path):
    result = launch("--num_processes=1", "--mixed_precision=bf16", "-m", "dhpv.train.rl", *smoke_arguments(tmp_path))
    assert result.returncode == 0, result.stderr
    halves, fulls = (RunFolder(run).read_metrics() for run in (tmp_path, finished_run))
    assert halves[0]["loss"] != fulls[0]["loss"]
    for half, full in zip(halves, fulls, strict=True):
        assert (half["stage"], half["split"], half["step"]) == (full["stage"], full["split"], full["step"])
        # A policy gradient's loss hangs on each drawn word, so those stages are compared by what they write.
        keys = ["words", "entropy"] if "entropy" in full else full.keys() & {"loss", "perplexity", "bleu_1", "words"}
        for key in keys:
            assert half[key] == pytest.approx(full[key], rel=0.4 if "entropy" in full else 0.1), (key, half)

    for before, stage in pairwise(STAGES):
        old, new = (load_file(tmp_path / "stages" / name / "model.safetensors") for name in (f"{before}/best", stage))
        assert all(weight.dtype == torch.float32 and weight.isfinite().all() for weight in new.values())
        assert stage in ("retrieval", "value_networks") or not new["worker.output.bias"].equal(
            old["worker.output.bias"]
        )


def test_two_processes_train_a_pretrained_worker_on_the_judge(photo_folder, tiny_bases, tmp_path):
    settings = [f"model.worker_model={tiny_bases['smolvlm']}", f"judge={tiny_bases['smolvlm']}", "rewards.epochs=1"]
    settings += ["generation.max_sentences=2", "generation.max_sentence_words=2", "rewards.sentences=2"]
    settings += ["value_networks.sentences=2", "value_networks.epochs=1"]
    arguments = [f"--data={photo_folder}", f"--output_dir={tmp_path / 'run'}", *(f"--set={text}" for text in settings)]
    result = launch_two(arguments, ACCELERATE_USE_CPU="true", WATCH=str(tmp_path))
    assert result.returncode == 0, result.stderr
    for stage in ("pretrain", "rewards", "value_networks"):
        assert (tmp_path / f"{stage}-0.weights").read_bytes() == (tmp_path / f"{stage}-1.weights").read_bytes()
    assert load_file(tmp_path / "rewards-1.gradient")["worker.adapters.0.q_proj.up"].any()
