"""The code in a checkpoint. One that ships in the package forwards to the package's code, and others hold a copy."""

from collections import defaultdict
from importlib.resources import files
from pathlib import Path
from typing import Any

TRAVELLING_PACKAGES = ("dhpv", "dhpv.processing")


def forward_code(folder: Path, *configs: dict[str, Any]) -> None:
    """Replace the code in `folder` by files that import the classes that `configs` name from the package."""
    for copy in folder.glob("*.py"):
        copy.unlink()
    for module, classes in _named_classes(configs).items():
        package = next(name for name in TRAVELLING_PACKAGES if _installed(name, module).is_file())
        (folder / f"{module}.py").write_text(_forwarder(package, module, classes), encoding="utf-8")


def standalone_code(folder: Path, *configs: dict[str, Any]) -> set[Path]:
    """The files that define the classes that `configs` name, and that run where dhpv is not installed."""
    from transformers.dynamic_module_utils import get_relative_import_files

    paths = set()
    for module, classes in _named_classes(configs).items():
        path = folder / f"{module}.py"
        forwarded = {_forwarder(name, module, classes): _installed(name, module) for name in TRAVELLING_PACKAGES}
        path = forwarded.get(path.read_text(encoding="utf-8"), path)
        paths |= {path, *map(Path, get_relative_import_files(path))}
    return paths


def _named_classes(configs: tuple[dict[str, Any], ...]) -> dict[str, set[str]]:
    """The classes of each module, from references such as "modeling_dhpv.DHPVModel"."""
    classes = defaultdict(set)
    for config in configs:
        pipelines = [task["impl"] for task in config.get("custom_pipelines", {}).values()]
        for reference in map(Path, [*config.get("auto_map", {}).values(), *pipelines]):
            classes[reference.stem].add(reference.suffix.removeprefix("."))
    return classes


def _installed(package: str, module: str) -> Path:
    return Path(str(files(package))) / f"{module}.py"


def _forwarder(package: str, module: str, classes: set[str]) -> str:
    return (
        '"""This checkpoint ships with dhpv. `save_pretrained` and `dhpv push` write the code itself."""\n\n'
        f"from {package}.{module} import {', '.join(sorted(classes))}\n"
    )
