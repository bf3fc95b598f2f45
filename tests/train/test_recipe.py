import pytest

from dhpv.train.recipe_files import RECIPES, load_recipe, resolve_recipe


def test_the_paper_recipe_has_the_papers_numbers():
    paper = load_recipe("paper")
    assert (paper.model.hidden_size, paper.value_size, paper.rewards.rollouts) == (512, 512, 20)
    assert (paper.generation.max_sentences, paper.generation.max_sentence_words) == (6, 30)
    pretrain = paper.pretrain
    assert (pretrain.optimizer, pretrain.epochs, pretrain.stop_loss_weight) == ("sgd", 50, 5)
    assert pretrain.learning_rate / pretrain.batch_size == pytest.approx(1e-4)  # for each paragraph's loss
    assert paper.rewards.turns == {"manager": "sentence", "worker": "word"}


@pytest.mark.parametrize("name", [path.stem for path in RECIPES.glob("*.yaml")])
def test_a_resolved_recipe_is_itself_a_recipe(name, tmp_path):
    (tmp_path / "resolved.json").write_text(load_recipe(name).model_dump_json())
    assert load_recipe(str(tmp_path / "resolved.json")) == load_recipe(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_overrides_lie_over_a_file_and_the_file_over_its_base(tmp_path, encoding):
    (tmp_path / "mine.yaml").write_text(
        "base: smoke\r\nrewards:\r\n  learning_rate: 3e-5\r\n  samples: 7\r\n", encoding
    )
    recipe = load_recipe(str(tmp_path / "mine.yaml"), ["rewards.samples=9", "rewards.turns={worker: word}", "seed=4"])
    assert (recipe.rewards.learning_rate, recipe.rewards.samples, recipe.seed) == (3e-5, 9, 4)
    assert recipe.rewards.turns == {"worker": "word"}
    assert recipe.rewards.rollouts == load_recipe("smoke").rewards.rollouts != load_recipe().rewards.rollouts


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("pretrain.epoch=3", "pretrain.epoch: there is no such key"),
        ("pretrian.epochs=3", "pretrian: there is no such key"),
        ("pretrain.learning_rate=-1", "pretrain.learning_rate: Input should be greater than 0"),
        ("pretrain.learning_rate=.inf", "pretrain.learning_rate: Input should be a finite number"),
        ("pretrain.batch_size=2.5", "pretrain.batch_size"),
        ("values.dropout=1", "values.dropout"),
        ("values.turns={worker: word}", "values.turns.worker"),
        ("rewards.samples=1", "samples must be 2 or more"),
        ("rewards.metric=meteor", "metric 'meteor' is none of"),
        ("model.word_attention_heads=7", "word_attention_heads must be 0 or divide"),
        ("seed", "takes KEY=VALUE"),
    ],
)
def test_mistakes_are_refused_by_key(override, message):
    with pytest.raises(ValueError, match=message):
        load_recipe("small", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pretrain: {epochs: 1}\npretrain: {dropout: 0}", "pretrain is given twice"),
        ("pretrain: [", "line 1"),
        ("- 1", "must hold keys"),
        ("base: mine.yaml", "its own base"),
        ("base: best", "none of default, finetune"),
    ],
)
def test_broken_files_are_refused(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_recipe(str(tmp_path / "mine.yaml"))


@pytest.mark.parametrize(
    ("changes", "has_features", "worker"),
    [
        ([], False, "default"),
        (["pretrain.epochs=3", "model.hidden_size=64"], False, "default"),
        ([], True, "small"),
        (["regions.encoder=facebook/dinov2-small"], False, "small"),
        (["model.coverage=false"], False, "small"),
        (["model.worker_model=null"], False, "small"),
    ],
)
def test_what_only_the_lstm_can_do_rests_on_its_recipe(changes, has_features, worker):
    recipe, expected = resolve_recipe(None, [changes], has_features=has_features).recipe, load_recipe(worker)
    assert (recipe.model.worker_model, recipe.rewards) == (expected.model.worker_model, expected.rewards)


def test_other_regions_for_a_pretrained_worker_are_refused():
    with pytest.raises(ValueError, match="--recipe small"):
        load_recipe("default", ["regions.encoder=facebook/dinov2-small"])
