"""Half-finished runs that earlier releases wrote, less their copies of the code and their cards.

Beside each lie the paragraphs of its best model, and the weights with which that release finished the stage.
"""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoProcessor

from dhpv.train.recipe import STAGES
from dhpv.train.rl import main

EARLIER = Path(__file__).with_name("earlier")
DATA = runpy.run_path(str(Path(__file__).with_name("earlier_data.py")))


@pytest.mark.parametrize("commit", ["b792b20", "e337eeb", "af81b9f"])
def test_an_earlier_checkpoint_writes_what_it_wrote(commit):
    model, processor = (auto.from_pretrained(EARLIER / commit / "run") for auto in (AutoModel, AutoProcessor))
    ids = model.generate(torch.tensor(np.stack([DATA["features"](index) for index in range(4)])))
    assert processor.batch_decode(ids) == json.loads((EARLIER / commit / "paragraphs.json").read_text())


@pytest.mark.parametrize(
    ("commit", "stage", "penalty"), [("b792b20", "pretrain", 4), ("e337eeb", "rewards", 3), ("af81b9f", "pretrain", 3)]
)
def test_an_earlier_run_goes_on_as_its_release_would_have(commit, stage, penalty, tmp_path, caplog, capsys):
    run = shutil.copytree(EARLIER / commit / "run", tmp_path / "run")
    command = DATA["command"](tmp_path / "data", run)
    assert main([*command, "--set", "pretrain.dropout=0.01"]) == 1
    assert "pretrain.dropout was 0.25" in capsys.readouterr().err

    assert main(command) == 0
    assert f"{stage}: resuming after step" in caplog.text
    expected = load_file(EARLIER / commit / f"finished_{stage}.safetensors")
    torch.testing.assert_close(load_file(run / "stages" / stage / "model.safetensors"), expected, atol=1e-4, rtol=1e-3)
    record = json.loads((run / "run.json").read_text())
    assert (record["format_version"], record["begun"]) == (4, list(STAGES))
    assert AutoModel.from_pretrained(run).generation_config.trigram_penalty == penalty


def test_a_run_keeps_its_defaults_when_a_release_changes_them(smoke_arguments, finished_run, tmp_path, monkeypatch):
    from dhpv.train.recipe_files import BUILT_IN

    assert main(smoke_arguments(tmp_path / "run", "--stages", "pretrain")) == 0
    changed = BUILT_IN["smoke"].read_text().replace("value_size: 16", "value_size: 5").replace("ts: 2", "ts: 9")
    (tmp_path / "smoke.yaml").write_text(changed)
    monkeypatch.setitem(BUILT_IN, "smoke", tmp_path / "smoke.yaml")
    assert main(smoke_arguments(tmp_path / "run")) == 0
    assert (tmp_path / "run/model.safetensors").read_bytes() == (finished_run / "model.safetensors").read_bytes()
