"""Every Python example in the README and the manual runs. A page's examples share one namespace, in their order."""

import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from PIL import Image

ROOT = Path(__file__).parents[1]


def examples(page):
    """Each padded with empty lines, so that a traceback points into the page."""
    blocks = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [
        "\n" * (block.map[0] + 1) + block.content
        for block in blocks
        if block.type == "fence" and block.info.strip() in ("python", "py")
    ]


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if examples(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, photo_folder, tmp_path, monkeypatch):
    shutil.copytree(photo_folder, tmp_path / "photos")
    Image.open(min(photo_folder.glob("*.png"))).save(tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, str(page), "exec"), namespace)


def test_examples_are_found_also_inside_lists(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```sh\nmake\n```\n\n- Then:\n\n  ```python\n  x = 1\n  ```\n")
    assert examples(page) == ["\n" * 7 + "x = 1\n"]
