import re
import shutil
from urllib.parse import urlsplit

import pytest

from dhpv.cli.demo import command as demo
from dhpv.cli.main import main


def test_without_gradio_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr(demo, "find_spec", lambda name: None)
    assert main(["demo"]) == 1
    assert "`demo` extra" in capsys.readouterr().err


@pytest.fixture
def served(tiny_checkpoint, tmp_path, monkeypatch):
    """The page that `dhpv demo` serves by default."""
    gradio = pytest.importorskip("gradio")
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path / "uploads"))
    pages = []
    monkeypatch.setattr(gradio.Blocks, "block_thread", lambda page: pages.append(page))
    assert main(["demo", "--model", str(tiny_checkpoint)]) == 0
    yield pages[0]
    pages[0].close()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_an_uploaded_photo_gets_its_paragraph_and_picture(served, tiny_checkpoint, photo_folder, tmp_path, capsys):
    playwright = pytest.importorskip("playwright.sync_api")
    assert (served.server_name, served.analytics_enabled, served.share) == ("127.0.0.1", False, False)
    photo = photo_folder / "red_left.png"
    capsys.readouterr()
    main(["describe", str(photo), "--model", str(tiny_checkpoint)])
    paragraph = capsys.readouterr().out.strip()
    (tmp_path / "cut.png").write_bytes(photo.read_bytes()[:60])
    (tmp_path / "text.jpg").write_text("not a photo")

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", lambda route: route.abort())
        page.goto(served.local_url)
        text, picture = page.locator("#paragraph textarea"), page.locator("#picture img")

        def upload(path, expected):
            page.locator("#photo input[type=file]").set_input_files(path)
            playwright.expect(text).to_have_value(expected, timeout=60_000)

        upload(photo, paragraph)
        page.wait_for_function("document.querySelector('#picture img')?.naturalWidth > 500")
        upload(tmp_path / "cut.png", re.compile("cut.png: .*truncated"))
        playwright.expect(picture).to_have_count(0)
        upload(tmp_path / "text.jpg", re.compile("could not be described"))
