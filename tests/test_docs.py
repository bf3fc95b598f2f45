"""Every Python example in the README and the manual runs. A page's examples share one namespace, in their order."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# That page uploads, so tests/hub runs it.
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if page.name != "finetuning.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, run_examples, capsys):
    namespace = run_examples(page)
    assert bool(namespace.keys() - {"__name__", "__builtins__"}) == ("```python" in page.read_text(encoding="utf-8"))
    if page.name == "README.md":
        paragraph = capsys.readouterr().out.strip()
        assert "blue" in paragraph and paragraph.endswith(".")  # the photo is of a blue wall


def test_examples_are_found_also_inside_lists(run_examples, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```sh\nmake\n```\n\n- Then:\n\n  ```python\n  import sys\n  x = sys._getframe().f_lineno\n  ```\n")
    assert run_examples(page)["x"] == 9
