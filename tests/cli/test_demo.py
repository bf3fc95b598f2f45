import argparse
import io
import re
import shutil
import signal
import socket
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import requests
from PIL import Image

from dhpv.cli.demo import command as demo
from dhpv.cli.demo import writer
from dhpv.cli.describe.describer import Describer
from dhpv.cli.main import main
from dhpv.processing.photos import FORMATS

pytest.importorskip("gradio")
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect


def parse(*flags):
    parser = argparse.ArgumentParser()
    demo.add_arguments(parser)
    return parser.parse_args(map(str, flags))


def test_without_gradio_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr(demo, "find_spec", lambda name: None)
    assert main(["demo"]) == 1
    assert "`demo` extra" in capsys.readouterr().err


def test_a_busy_port_gets_advice(tiny_checkpoint, capsys):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert main(["demo", "--model", str(tiny_checkpoint), "--port", str(busy.getsockname()[1])]) == 1
    assert "choose a free port with --port" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_no_upload_outlasts_the_page(tiny_checkpoint, tmp_path, monkeypatch, name):
    serving, handlers = demo.serving, {number: signal.signal(number, signal.SIG_DFL) for number in demo.STOP_SIGNALS}

    @contextmanager
    def with_an_upload(arguments):
        with serving(arguments) as url:
            assert urlsplit(url).hostname == "127.0.0.1"
            assert requests.get(f"{url}config", timeout=30).json()["analytics_enabled"] is False
            requests.post(f"{url}gradio_api/upload", files={"files": ("private.jpg", b"pixels")}, timeout=30)
            assert list(tmp_path.rglob("private.jpg"))
            yield url

    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    monkeypatch.setattr(demo, "serving", with_an_upload)
    monkeypatch.setattr(demo, "time", SimpleNamespace(sleep=lambda _: signal.raise_signal(signal.Signals[name])))
    try:
        assert main(["demo", "--model", str(tiny_checkpoint)]) == 0
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}])
def test_streaming_changes_no_paragraph(tiny_checkpoint, photo_folder, options, inputs_from):
    describer, photo = Describer.from_arguments(parse("--model", tiny_checkpoint)), photo_folder / "red_left.png"
    options = options | {"num_sentences": 2}
    *drafts, whole = writer.Writer(describer, options).write(writer.Upload("a", photo), "", {}, lambda: True)
    assert whole.text == describer.processor.decode(
        describer.model.generate(**inputs_from(describer.processor, photo), **options)[0]
    )
    assert [draft.text for draft in drafts] == (
        [""] if "num_beams" in options else ["", whole.sentences[0].text, whole.text]
    )


@pytest.fixture(scope="module")
def site(tiny_pretrained, inputs_from, tmp_path_factory):
    """One page and one Chromium for all tests, with a pretrained Worker that knows how sure it is."""
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    folder, uploads = tmp_path_factory.mktemp("confident"), tmp_path_factory.mktemp("uploads")
    model, processor = tiny_pretrained(has_value_network=True, has_confidence=True)
    model.generation_config.max_sentence_words = 3
    model.save_pretrained(folder)
    processor.save_pretrained(folder)

    def written(photo, text=None, **options):
        inputs = inputs_from(processor, images=photo, text=text)
        output = model.generate(**inputs, **{"num_sentences": 4} | options, return_dict_in_generate=True)
        return processor.decode(output.sequences[0]), output.confidences[0].tolist()

    with pytest.MonkeyPatch.context() as patch, playwright.sync_playwright() as driver:
        patch.setenv("GRADIO_TEMP_DIR", str(uploads))
        with demo.serving(parse("--model", folder, "--num_sentences", 4)) as url:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
            page = browser.new_page(permissions=["clipboard-read", "clipboard-write"], reduced_motion="reduce")
            page.route(lambda url: urlsplit(url).hostname not in ("127.0.0.1", None), lambda route: route.abort())
            page.goto(url)
            expect.set_options(timeout=30_000)
            yield SimpleNamespace(page=page, written=written, uploads=uploads)
            browser.close()


def upload(page, path):
    page.locator("#photo input[type=file]").set_input_files(path)


def wait_for(page, paragraph):
    expect(page.locator("#paragraph textarea")).to_have_value(paragraph)
    expect(page.get_by_role("button", name="Save the picture")).to_be_enabled()


def is_shown(page, selector):
    return page.wait_for_function("selector => document.querySelector(selector)?.naturalWidth > 0", arg=selector)


def test_an_example_is_readable_and_explained_at_both_widths(site):
    coffee = Path(pytest.importorskip("skimage").__path__[0], "data", "coffee.png")
    page, sentences = site.page, site.page.locator("#sentences label")
    page.locator("#examples button").nth(1).click()
    paragraph, chances = site.written(coffee)
    wait_for(page, paragraph)
    expect(sentences).to_have_text([re.compile(f"{chance:.0%} · .") for chance in chances])
    assert is_shown(page, "#look img")
    first = page.locator("#look img").get_attribute("src")
    sentences.nth(1).locator("input").press("Space")
    expect(page.locator("#look img")).not_to_have_attribute("src", first)

    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        boxes = [label.bounding_box() for label in sentences.all()]
        assert len({box["x"] for box in boxes}) == 1 and min(box["width"] for box in boxes) > 250
        assert sentences.first.locator("span").evaluate("text => parseFloat(getComputedStyle(text).fontSize)") >= 14
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("#paragraph textarea").evaluate("box => box.scrollHeight <= box.clientHeight + 1")


def test_a_tiff_is_previewed_copied_and_saved_even_after_its_files_are_gone(site, photo_folder, tmp_path):
    page, photo = site.page, tmp_path / "my wall.tiff"
    Image.open(photo_folder / "green_top.png").save(photo)
    upload(page, photo)
    wait_for(page, paragraph := site.written(photo)[0])
    assert is_shown(page, "#photo img")
    page.locator("#paragraph").get_by_role("button").press("Enter")
    assert page.evaluate("navigator.clipboard.readText()") == paragraph

    for path in site.uploads.glob("*/*/*"):
        if path.suffix in (".tiff", ".jpeg"):
            path.unlink()
    with page.expect_download() as saved:
        page.get_by_role("button", name="Save the picture").press("Enter")
    assert saved.value.suggested_filename == "my wall.dhpv.png"
    assert Image.open(saved.value.path()).width > 1000
    page.get_by_role("button", name="Write a different one").click()
    wait_for(page, re.compile(f"^(?!{re.escape(paragraph)}$)."))


def test_bad_files_get_their_causes(site, tmp_path, monkeypatch, capsys):
    Image.new("1", (1001, 1000)).save(huge := io.BytesIO(), "PNG")
    monkeypatch.setattr("dhpv.processing.photos_decoding.MAX_PIXELS", 10**6)
    monkeypatch.setattr("dhpv.processing.photos.FORMATS", [name for name in FORMATS if name != "HEIF"])
    for name, content, cause in [
        ("<b>text.jpg", b"not a photo", "not a photo in a known format"),
        ("empty.jpg", b"", "cannot be read: the file is empty"),
        ("huge.png", huge.getvalue(), "cannot be read: larger than the limit of 1 megapixels"),
        ("phone.heic", b"unknown to Pillow", "HEIC needs `pip install pillow-heif`"),
    ]:
        (tmp_path / name).write_bytes(content)
        upload(site.page, tmp_path / name)
        expect(site.page.locator("#error textarea")).to_have_value(re.compile(f"^{name}: {cause}$"))
        expect(site.page.locator("#photo img, #look img, #sentences label")).to_have_count(0)
    assert "Traceback" not in capsys.readouterr().err


def test_sentences_come_as_they_are_written_and_a_new_photo_ends_them(site, photo_folder, monkeypatch):
    page, put, go_on = site.page, writer._DraftStreamer.put, threading.Semaphore(0)

    def pausing(streamer, value):
        put(streamer, value)
        if streamer.ids.count(3) == 1 and streamer.ids[-1] == 3:
            assert go_on.acquire(timeout=60)

    monkeypatch.setattr(writer._DraftStreamer, "put", pausing)
    old, new = photo_folder / "red_left.png", photo_folder / "blue_top.png"
    firsts = (site.written(photo, num_sentences=1) for photo in (old, new))
    old_start, new_start = (f"{chances[0]:.0%} · {text}" for text, chances in firsts)
    assert old_start != new_start
    upload(page, old)
    expect(page.locator("#sentences label")).to_have_text([old_start])
    upload(page, new)
    expect(page.locator("#sentences label")).to_have_count(0)
    go_on.release()
    expect(page.locator("#sentences label")).to_have_text([new_start])
    go_on.release()
    wait_for(page, site.written(new)[0])


def test_the_controls(site, photo_folder):
    page, photo = site.page, photo_folder / "yellow_right.png"
    upload(page, photo)
    wait_for(page, site.written(photo)[0])
    page.get_by_role("button", name="Shorter, surer").click()
    page.locator("#length input[type=number]").fill("2")
    page.get_by_label("Opening", exact=True).fill("The wall is red.")
    page.get_by_label("Opening", exact=True).press("Enter")
    wait_for(page, site.written(photo, "The wall is red.", num_sentences=2)[0])
    page.locator("#certainty input[type=number]").fill("100")
    page.get_by_role("button", name="Describe again").click()
    wait_for(page, "The wall is red.")
