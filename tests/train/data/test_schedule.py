import numpy as np
import pytest

from dhpv.train.data.schedule import Phase, Schedule
from dhpv.train.stages.pretrain import Pretrain


def test_the_papers_rate_steps_down_every_three_epochs(workbench):
    _, bench = workbench("pretrain.schedule=stepped", "pretrain.batch_size=7")
    schedule = Schedule(bench.train, [Phase(7, 0, 1.0)], bench.recipe.pretrain, seed=0)
    assert [step.learning_rate for step in schedule] == pytest.approx([1] * 6 + [0.8] * 6 + [0.64] * 2)


def test_the_linear_rate_warms_up_and_falls_to_zero(workbench):
    _, bench = workbench("pretrain.batch_size=14")
    schedule = Schedule(bench.train, [Phase(1000, 0, 1.0)], bench.recipe.pretrain, seed=0)
    assert [schedule[step].learning_rate for step in (0, 500, 999)] == pytest.approx([1 / 30, 0.5, 0.001])


@pytest.mark.parametrize(("limit", "first", "second"), [(400, 300, 100), (4000, 3000, 1000), (9999, 3000, 1000)])
def test_max_steps_shortens_each_phase_with_its_whole_schedule(workbench, limit, first, second):
    _, bench = workbench("pretrain.batch_size=14", f"pretrain.max_steps={limit}")
    steps = list(Schedule(bench.train, [Phase(3000, 0, 1.0), Phase(1000, 0, 1.0)], bench.recipe.pretrain, seed=0))
    assert [place for place, step in enumerate(steps) if step.opens_phase] == [0, first]
    assert [steps[place].learning_rate for place in (first // 2, first - 1, -1)] == pytest.approx(
        [0.5, 1 / first, 1 / second]
    )
    assert [step.epoch for step in steps] == list(range(1, first + second + 1))


def test_pretraining_ends_on_the_photos_alone(workbench, with_text_only):
    model, bench = workbench("pretrain.epochs=2", "pretrain.photo_epochs=1", data=with_text_only)
    steps = list(Schedule(bench.train, Pretrain(model, bench).phases(), bench.recipe.pretrain, seed=0))
    mixed, last = (np.concatenate([step.examples for step in steps if (step.epoch > 2) == late]) for late in (0, 1))
    assert sorted(mixed) == sorted([*range(len(bench.train.ids))] * 2)
    assert sorted(last) == list(bench.train.with_photo)
    assert len(Pretrain(*workbench()).phases()) == 1
