"""What pyproject.toml declares is what the source holds and imports. An editable install would hide a gap."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = {package: ROOT / folder for package, folder in SETTINGS["tool"]["setuptools"]["package-dir"].items()}


def distributions(requirements):
    return {re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-") for requirement in requirements}


def imported_libraries():
    names = set()
    for path in (path for folder in FOLDERS.values() for path in folder.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    return {name.split(".")[0] for name in names} - {"dhpv", *sys.stdlib_module_names}


def test_the_dependencies_are_the_libraries_that_the_source_imports():
    project, providers = SETTINGS["project"], packages_distributions()
    extras = [name for extra, names in project["optional-dependencies"].items() if extra != "dev" for name in names]
    imported = distributions(name for library in imported_libraries() for name in providers.get(library, [library]))
    assert imported - distributions(extras) == distributions(project["dependencies"])


def test_every_package_goes_into_the_wheel():
    found = {
        ".".join([package, *path.parent.relative_to(folder).parts])
        for package, folder in FOLDERS.items()
        for path in folder.rglob("__init__.py")
    }
    assert found == set(SETTINGS["tool"]["setuptools"]["packages"])
