import pytest
import torch

from dhpv.train.loop import Loop, LoopOptions
from dhpv.train.run.folder import RunFolder
from dhpv.train.run.models import rebuilt
from dhpv.train.run.training_run import stage_for
from dhpv.train.stages.policy import Rewards, Values
from dhpv.train.stages.values import own_and_other


def loop_for(stage, folder, **options):
    return Loop(stage, RunFolder(folder), LoopOptions(**options), on_best=lambda scores: None)


@pytest.mark.parametrize(
    ("stage_class", "turns"),
    [(Rewards, "{manager: sentence, worker: word}"), (Values, "{manager: sentence_value, worker: word_value}")],
)
def test_each_turn_moves_its_own_half_and_not_the_other(workbench, tmp_path, stage_class, turns):
    name = stage_class.name
    model, bench = workbench(f"{name}.turns={turns}", f"{name}.weight_decay=0.1", f"{name}.epochs=2")
    model = rebuilt(model, has_value_network=True, value_size=8)
    loop = loop_for(stage_class(model, bench), tmp_path)
    for step, half in enumerate(["manager", "worker", "manager"]):
        before = {name: weight.clone() for name, weight in model.named_parameters()}
        loop.train_step(step, [])
        moved = {name for name, weight in model.named_parameters() if not torch.equal(weight, before[name])}
        assert {name.split(".")[0] for name in moved} == {half}
        assert getattr(model, half).get_parameter(f"{'topic.0' if half == 'manager' else 'output'}.bias").grad.any()


@pytest.mark.parametrize("tied", [True, False])
def test_new_words_learn_at_their_own_rate_and_known_ones_stay(workbench, tmp_path, tied):
    rates = "pretrain.schedule=stepped", "pretrain.learning_rate=0.01", "pretrain.new_word_rate=5"
    model, bench = workbench(*rates, "pretrain.weight_decay=0", f"model.tie_word_embeddings={tied}")
    bench.known_tokens, before = 9, {name: weight.clone() for name, weight in model.state_dict().items()}
    loop_for(stage_for("pretrain", model, bench), tmp_path).train_step(0, [])
    moves = {name: (weight - before[name]).abs() for name, weight in model.state_dict().items()}
    for name in ("worker.embedding.weight", "worker.output.weight", "worker.output.bias"):
        assert moves[name][:9].max() == 0
        assert moves[name][9:].max().item() == pytest.approx(0.05, rel=0.01)  # Adam's first step is its rate
    assert moves["worker.topic_gates.weight"].max().item() == pytest.approx(0.01, rel=0.01)


def test_accumulation_gives_the_whole_batchs_gradient(workbench, tmp_path):
    gradients = []
    for passes in (1, 3, 20):
        model, bench = workbench("pretrain.dropout=0", "pretrain.region_dropout=0")
        loop_for(stage_for("pretrain", model, bench), tmp_path, gradient_accumulation_steps=passes).train_step(0, [])
        gradients.append([weight.grad for weight in model.parameters()])
    torch.testing.assert_close(gradients[1:], gradients[:1] * 2)


def test_the_judges_learn_to_prefer_a_photos_own_paragraph(workbench, tmp_path):
    fast = [
        f"{stage}.{setting}"
        for stage in ("retrieval", "value_networks")
        for setting in ("epochs=60", "batch_size=14", "learning_rate=0.02", "region_dropout=0", "dropout=0")
    ]
    model, bench = workbench(*fast)
    for name in ("retrieval", "value_networks"):
        stage = stage_for(name, model, bench)
        loop_for(stage, tmp_path).run(start_counts=False)
        model, batch = stage.model, bench.train.batch(bench.train.with_photo).to(model.device)
        own, other = own_and_other(stage.paragraph_scores(stage.pairs(batch, batch.input_ids.roll(5, 0))))
        assert (own > other).float().mean() > 0.9
    assert other.mean() < 0 < own.mean() < 0.12


def test_reading_ahead_gives_each_step_its_own_batches(workbench, tmp_path):
    model, bench = workbench()
    loop = loop_for(stage_for("pretrain", model, bench), tmp_path, gradient_accumulation_steps=2)
    for step in (0, 1, 3, loop.steps - 1):
        torch.manual_seed(loop.seed_of(step))
        torch.testing.assert_close(loop.read_ahead(step), list(loop.read(step)), atol=0, rtol=0)
        assert list(loop.readings) == [step, step + 1][: loop.steps - step]


def test_perplexity_counts_the_words_and_where_the_text_ends(workbench):
    model, bench = workbench("pretrain.stop_loss_weight=1")
    stage, batch = stage_for("pretrain", model, bench), bench.validation.batch(bench.validation.one_a_photo)
    with torch.no_grad():
        loss = stage.model.eval()(**batch.to(model.device).labelled).loss * len(batch.rows)
        assert stage.validate()["perplexity"] == pytest.approx(float((loss / batch.input_ids.count_nonzero()).exp()))
