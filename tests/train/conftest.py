import json
import shutil

import pytest


@pytest.fixture(scope="session")
def smoke_arguments(photo_folder, tiny_encoder):
    """The command line of a smoke run on 14 training photos. Batches of 13 leave a last one with a single photo."""

    def arguments(run, *more, **changes):
        settings = {"regions.encoder": tiny_encoder, "pretrain.batch_size": 13, "rewards.batch_size": 5}
        settings |= {"pretrain.epochs": 20, "pretrain.learning_rate": 0.03} | changes  # enough to name a colour
        if "--init_from" in more:
            del settings["regions.encoder"]
        overrides = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
        return [*map(str, ("--data", photo_folder, "--output_dir", run, "--recipe", "smoke", *overrides, *more))]

    return arguments


@pytest.fixture(scope="session")
def finished_run(smoke_arguments, tmp_path_factory):
    """The folder of an uninterrupted run through every stage."""
    from dhpv.train.rl import main

    run = tmp_path_factory.mktemp("finished") / "run"
    assert main(smoke_arguments(run, "--report_to", "tensorboard")) == 0
    return run


@pytest.fixture(scope="session")
def workbench(photo_folder, tiny_encoder):
    """Builds a fresh smoke model and its workbench."""
    from dhpv.train.data.preparation import Inputs, prepare
    from dhpv.train.recipe import STAGES
    from dhpv.train.recipe_files import load_recipe
    from dhpv.train.run.processes import Processes

    def build(*overrides, data=photo_folder):
        recipe = load_recipe("smoke", [f"regions.encoder={tiny_encoder}", *overrides])
        model, bench = prepare(Inputs(str(data)), recipe, list(STAGES), Processes())[:2]
        return model.to(bench.processes.device), bench

    return build


@pytest.fixture(scope="session")
def with_text_only(photo_folder, tmp_path_factory):
    """The photos, and each paragraph once more without one."""
    data = shutil.copytree(photo_folder, tmp_path_factory.mktemp("text") / "data")
    rows = [json.loads(line) for line in (data / "metadata.jsonl").read_text().splitlines()]
    rows += [row | {"file_name": f"lost_{row['file_name']}"} for row in rows]
    (data / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return data
