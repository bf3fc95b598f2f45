"""Which folder may import which, and what importing costs."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "modeling_dhpv": set(),
    "processing": set(),
    "scoring": set(),
    "hub_configs": set(),
    "train": {"modeling_dhpv", "processing", "scoring", "hub_configs"},
    "cli": {"modeling_dhpv", "processing", "scoring", "hub_configs", "train"},
}


def imported_folders(source, folder):
    package = "dhpv" if folder == "modeling_dhpv" else f"dhpv.{folder.replace('/', '.')}"
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    folders = set()
    for top, *rest in (name.split(".") for name in names):
        assert top not in MAY_IMPORT, f"importing {top} by its folder's name makes a second copy of its classes"
        if top == "dhpv":
            folders.add(rest[0] if rest and rest[0] in MAY_IMPORT else "modeling_dhpv")
    return folders - {folder.split("/")[0]}


@pytest.mark.parametrize(
    ("source", "folders"),
    [
        ("import torch\nfrom .text import is_word", set()),
        ("import dhpv", {"modeling_dhpv"}),
        ("from dhpv import scoring, DHPVModel", {"scoring", "modeling_dhpv"}),
        ("def late():\n    from ..train.rl import main", {"train"}),
    ],
)
def test_every_form_of_import_is_seen(source, folders):
    assert imported_folders(source, "processing") == folders


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_go_one_way(folder):
    # The package's own __init__.py gathers the public names from every folder.
    paths = set((ROOT / folder).glob("*.py" if folder == "hub_configs" else "**/*.py"))
    paths -= {ROOT / "modeling_dhpv/__init__.py"}
    wrong = {
        path: imported_folders(path.read_bytes(), path.parent.relative_to(ROOT).as_posix()) - MAY_IMPORT[folder]
        for path in paths
    }
    assert wrong
    assert {name: folders for name, folders in wrong.items() if folders} == {}


def test_the_package_and_its_commands_load_no_heavy_library_until_it_is_used(tmp_path):
    script = (
        "import sys, dhpv, dhpv.cli.main, dhpv.cli.score.command, dhpv.cli.describe.command, dhpv.cli.push;"
        "dhpv.metric_path('cider');"
        "print(*{'torch', 'transformers', 'datasets', 'evaluate', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split() == []
