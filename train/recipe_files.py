"""From a recipe's name or file, and a user's changes, to the recipe of a run."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from dhpv import hub_configs

from .recipe import Recipe, StageName

RECIPES = Path(hub_configs.__file__).parent / "recipes"
BUILT_IN = {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}
LSTM_KEYS = {"embedding_size", "word_attention_heads", "coverage", "tie_word_embeddings"}

Changes = Sequence[str] | Mapping[str, Any]  # "pretrain.epochs=3", or {"pretrain.epochs": 3}
Settings = dict[str, Any]


class Defaults(NamedTuple):
    """The built-in recipe under a run's own settings. A run keeps it, whatever later releases make of that name."""

    name: str | None  # None if the run did not record it
    settings: Settings


class Choice(NamedTuple):
    recipe: Recipe
    defaults: Defaults

    def with_stage(self, stage: StageName) -> "Choice":
        return self._replace(recipe=self.recipe.model_copy(update={"stages": [*{*self.recipe.stages, stage}]}))


def load_recipe(source: str | None = None, overrides: Changes = ()) -> Recipe:
    """A built-in recipe's name or a YAML file, under `overrides`."""
    return resolve_recipe(source, [overrides]).recipe


def resolve_recipe(
    source: str | os.PathLike[str] | None,
    changes: Sequence[Changes],
    init_from: str | None = None,
    has_features: bool = False,
    recorded: Defaults | None = None,
) -> Choice:
    """Where no base is named, it is `small` for all that only the LSTM Worker can do, and `default` otherwise."""
    name, own = _read_files(str(source)) if source else (None, {})
    for key, value in (pair for group in changes for pair in _pairs(group)):
        if init_from and key.startswith(("model", "regions")):
            raise ValueError(f"--set {key} cannot apply: the model and its regions come from --init_from")
        section, dot, field = key.partition(".")
        own = _merge(own, {section: {field: value} if dot else value})

    if recorded and recorded.name in (None, name or ""):
        settings = recorded.settings
        if recorded.name is None:  # its `stages` are those of its last launch, not of its recipe
            settings = settings | {"stages": _built_in(name or "small", is_lstm=True)["stages"]}
        defaults = recorded._replace(settings=settings)
    else:
        is_lstm = has_features or (_starts_as_lstm(init_from) if init_from else _asks_for_lstm(own))
        defaults = Defaults(name or "", _built_in(name, is_lstm))
        if init_from:  # these are the checkpoint's own
            defaults.settings["model"]["worker_model"] = None
    try:
        recipe = Recipe.model_validate(_merge(defaults.settings, own))
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc']))}: "
            + ("there is no such key" if problem["type"] == "extra_forbidden" else problem["msg"])
            for problem in error.errors()
        )
        raise ValueError(f"recipe {source or 'default'}: {'; '.join(problems)}") from None
    if recipe.model.worker_model and (has_features or dict(recipe.regions) != defaults.settings["regions"]):
        raise ValueError(
            f"{recipe.model.worker_model} takes its own image tokens, and no other regions or --features: "
            "for those, train the LSTM Worker with --recipe small, or with `base: small` in a recipe file"
        )
    return Choice(recipe, defaults)


def _asks_for_lstm(settings: Settings) -> bool:
    model = settings["model"] if isinstance(settings.get("model"), dict) else {}
    if "worker_model" in model:
        return not model["worker_model"]
    return "regions" in settings or bool(LSTM_KEYS & model.keys())


def _starts_as_lstm(checkpoint: str) -> bool:
    from dhpv.processing.regions_networks import read_config

    return not read_config(checkpoint, None).get("worker_model")


def _built_in(name: str | None, is_lstm: bool) -> Settings:
    name = name or ("small" if is_lstm else "default")
    settings = _parse(BUILT_IN[name].read_bytes(), f"recipe {name}")
    if name == "default":
        return settings
    for_lstm = settings.pop("lstm", {})
    return _merge(_merge(_built_in(settings.pop("base", None), is_lstm), settings), for_lstm if is_lstm else {})


def _read_files(source: str, below: tuple[Path, ...] = ()) -> tuple[str | None, Settings]:
    """The built-in recipe that a chain of files rests on, if they name one, and what they change."""
    if source in BUILT_IN:
        return source, {}
    path = (below[-1].parent / source if below else Path(source)).resolve()
    if not path.is_file():
        raise ValueError(f"recipe {source} is no file and none of {', '.join(BUILT_IN)}")
    if path in below:
        raise ValueError(f"recipe {source} is its own base")
    settings = _parse(path.read_bytes(), f"recipe {source}") or {}
    if not isinstance(settings, dict):
        raise ValueError(f"recipe {source} must hold keys and their values")
    name, base = _read_files(str(settings.pop("base")), (*below, path)) if "base" in settings else (None, {})
    return name, _merge(base, settings)


def _pairs(changes: Changes) -> list[tuple[str, Any]]:
    if isinstance(changes, Mapping):
        return list(changes.items())
    pairs = []
    for change in changes:
        key, equals, text = change.partition("=")
        if not equals:
            raise ValueError(f"--set takes KEY=VALUE, not {change!r}")
        pairs.append((key.strip(), _parse(text, f"--set {key}")))
    return pairs


class _UniqueKeyLoader(yaml.SafeLoader):
    """YAML's own loader lets a second `pretrain:` section replace the first without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"the key {repeated[0]} is given twice")
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, name: str) -> Any:
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{name}: {' '.join(str(error).split())}") from None


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Sections merge key by key. A key's value, even a mapping such as `turns`, is replaced whole."""
    return base | {
        name: base[name] | value if isinstance(value, dict) and isinstance(base.get(name), dict) else value
        for name, value in changes.items()
    }
