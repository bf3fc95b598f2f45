import importlib
import importlib.util
import subprocess
import sys
from importlib.machinery import SourceFileLoader

import pytest

import dhpv
from dhpv.import_hook import when_imported


@pytest.fixture
def library(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(dhpv, "__path__", [*dhpv.__path__, str(tmp_path)])
    (tmp_path / "some_library.py").write_text("ready = True")
    (tmp_path / "some_module.py").write_text("import some_library\nready = True")
    yield "some_library"
    for name in ("some_library", "dhpv.some_module"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("first_import", ["some_library", "dhpv.some_module"])
def test_the_callback_runs_once_when_the_outermost_import_is_complete(library, first_import):
    calls = []
    when_imported(library, lambda: calls.append(sys.modules[first_import].ready))
    assert importlib.util.find_spec(library).loader.get_source(library) == "ready = True"
    assert calls == []
    module = importlib.import_module(first_import)
    assert calls == [True]
    assert type(module.__loader__) is type(module.__spec__.loader) is SourceFileLoader
    importlib.reload(module)
    assert calls == [True]


def test_the_callback_runs_at_once_if_the_library_is_there(library):
    importlib.import_module(library)
    calls = []
    when_imported(library, lambda: calls.append(True))
    assert calls == [True]


@pytest.mark.parametrize("imports", ["dhpv, transformers", "transformers, dhpv"])
def test_auto_classes_need_no_flag_in_either_import_order(imports, tiny_checkpoint, tmp_path):
    script = f"""
import sys, {imports}
for name in ("AutoModel", "AutoModelForImageTextToText", "AutoProcessor"):
    print(type(getattr(transformers, name).from_pretrained(sys.argv[1])).__module__)
"""
    command = [sys.executable, "-c", script, tiny_checkpoint]
    output = subprocess.check_output(command, cwd=tmp_path, stdin=subprocess.DEVNULL, text=True)
    assert output.split() == ["dhpv.modeling_dhpv", "dhpv.modeling_dhpv", "dhpv.processing.processing_dhpv"]


def test_public_names():
    assert all(getattr(dhpv, name) for name in dhpv.__all__)
    with pytest.raises(AttributeError, match="DHPVTokenizer"):
        _ = dhpv.DHPVTokenizer
