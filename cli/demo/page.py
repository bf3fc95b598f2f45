"""The Gradio page of `dhpv demo`."""

import base64
import io
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image

from dhpv.cli.describe.paragraph import Paragraph
from dhpv.cli.describe.picture import ATTENTION_LEGEND, CONFIDENCE_LEGEND, draw_picture, picture_name, spotlight
from dhpv.processing.photos import MAX_DOWNLOAD_BYTES, PhotoError

from .writer import Upload, Writer

KEEP_FILES_SECONDS = 600
MOST_VISITS = 500
SAMPLE_PHOTOS = ("astronaut.png", "coffee.png", "rocket.jpg", "chelsea.png", "motorcycle_left.png", "camera.png")
# None lifts a flag of the command that cannot go with sampling.
ANOTHER = {"do_sample": True, "num_beams": None, "length_penalty": None}
ANOTHER_TEMPERATURE = 0.7

HEADING = """# Describe a photo in a paragraph
DHPV chooses where to look for each sentence, and then writes it word by word. It can be wrong."""
CSS = """
#sentences { --block-info-text-color: var(--body-text-color) }
#sentences .wrap { flex-direction: column; flex-wrap: nowrap }
#sentences label { font-size: 1rem; font-weight: normal; overflow-wrap: anywhere }
#paragraph textarea, #error textarea { field-sizing: content; height: auto !important; overflow-y: auto !important }
#error textarea { color: var(--error-text-color); background: var(--error-background-fill); font-weight: 600 }
#error textarea { border: 1px solid var(--error-border-color) }
"""
# The picture lies in the browser, so it can be saved after the server has deleted its files.
SAVE = "link => Object.assign(document.createElement('a'), link).click()"

Updates = dict[Any, Any]


@dataclass
class Visit:
    """What one tab shows. Each new wish takes the next turn, which ends the writing for the one before."""

    upload: Upload | None = None
    paragraph: Paragraph | None = None
    turn: int = 0


def launch_page(writer: Writer, host: str, port: int | None) -> gr.Blocks:
    """Serve the page from a background thread."""
    with gr.Blocks(title="DHPV", analytics_enabled=False, delete_cache=(60, KEEP_FILES_SECONDS)) as blocks:
        Page(writer)
    try:
        blocks.launch(
            server_name=host,
            server_port=port,
            share=False,
            max_file_size=MAX_DOWNLOAD_BYTES,
            state_session_capacity=MOST_VISITS,
            theme=gr.themes.Soft(font=["system-ui", "sans-serif"], font_mono=["monospace"]),  # no web fonts
            css=CSS,
            footer_links=[],
            run_history=False,
            ssr_mode=False,
            prevent_thread_lock=True,
            quiet=True,
        )
    except (OSError, OverflowError) as error:
        where = host if port is None else f"{host}:{port}"
        raise OSError(f"cannot listen on {where}: choose a free port with --port, or an address with --host") from error
    return blocks


class Page:
    def __init__(self, writer: Writer) -> None:
        self.writer, self.samples = writer, _sample_photos()
        self.has_confidence = writer.describer.model.config.has_confidence
        self.visit = gr.State(Visit())
        gr.Markdown(HEADING)
        with gr.Row():
            with gr.Column():
                self._lay_out_inputs()
            with gr.Column(scale=2):
                self._lay_out_results()
        self._connect()

    def _lay_out_inputs(self) -> None:
        self.photo = gr.Image(label="Photo", sources=["upload"], format="jpeg", buttons=[], height=260, elem_id="photo")
        self.examples = gr.Dataset(
            label="Or try one of these",
            components=[self.photo],
            samples=[[str(path)] for path in self.samples],
            type="index",
            visible=bool(self.samples),
            elem_id="examples",
        )
        defaults = self.writer.defaults
        with gr.Accordion("Shorter, surer, or with your own opening", open=False):
            most = defaults.sentence_limit
            self.length = gr.Slider(1, max(most, 2), most, step=1, label="Most sentences", elem_id="length")
            self.certainty = gr.Slider(
                value=round(100 * defaults.min_confidence, 6),
                step=1,
                label="Least confidence, in percent",
                info="The first sentence always stays.",
                visible=self.has_confidence,
                elem_id="certainty",
            )
            self.opening = gr.Textbox("", label="Opening", max_lines=1, max_length=300)
            self.again = gr.Button("Describe again")

    def _lay_out_results(self) -> None:
        self.error = gr.Textbox(label="Error", interactive=False, visible=False, elem_id="error")
        with gr.Row():
            self.sentences = gr.Radio(
                label="Sentences",
                info=f"Choose one to see where the model looked. {CONFIDENCE_LEGEND if self.has_confidence else ''}",
                min_width=300,
                elem_id="sentences",
            )
            with gr.Column(scale=1, min_width=300):
                self.look = gr.Image(show_label=False, format="jpeg", buttons=[], height=300, elem_id="look")
                gr.Markdown(ATTENTION_LEGEND)
        self.text = gr.Textbox(label="Paragraph", lines=3, buttons=["copy"], interactive=False, elem_id="paragraph")
        with gr.Row():
            self.another = gr.Button("Write a different one", variant="primary", interactive=False)
            self.save = gr.Button("Save the picture", interactive=False)
        self.picture_link = gr.JSON(visible=False)

    def _connect(self) -> None:
        # Every wish is taken at once, and `Visit.turn` decides which one is shown.
        at_once: dict[str, Any] = {"trigger_mode": "multiple", "concurrency_limit": None, "api_visibility": "private"}
        quietly: dict[str, Any] = at_once | {"show_progress": "hidden"}
        results = [self.visit, *self._show(Paragraph(""))]
        wishes = [self.visit, self.length, self.certainty, self.opening]
        writing: dict[str, Any] = {"inputs": wishes, "outputs": [self.photo, *results], **at_once}
        writing["show_progress_on"] = self.sentences

        for new_photo in (
            # Without preprocessing, Gradio does not open the file, which is read as `dhpv describe` reads it.
            self.photo.upload(self._take_upload, [self.visit, self.photo], results, preprocess=False, **quietly),
            self.examples.click(self._take_example, [self.visit, self.examples], results, **quietly),
        ):
            new_photo.success(self._write, **writing)
        self.photo.clear(self._take, self.visit, results, **quietly)
        gr.on([self.again.click, self.opening.submit], self._write, **writing)
        self.another.click(partial(self._write, differently=True), **writing)
        self.sentences.select(self._choose, self.visit, self.look, **quietly)
        self.save.click(None, self.picture_link, js=SAVE)

    def _take_upload(self, visit: Visit, file: dict[str, Any] | None) -> Updates:
        return self._take(visit, Upload(file["orig_name"] or "photo", Path(file["path"])) if file else None)

    def _take_example(self, visit: Visit, index: int) -> Updates:
        return self._take(visit, Upload(self.samples[index].name, self.samples[index]))

    def _take(self, visit: Visit, upload: Upload | None = None) -> Updates:
        visit.upload, visit.paragraph, visit.turn = upload, None, visit.turn + 1
        return self._show(Paragraph("")) | {self.visit: visit}  # Gradio forgets only a state that has been an output

    def _write(
        self, visit: Visit, length: int, certainty: float, opening: str, differently: bool = False
    ) -> Iterator[Updates]:
        visit.paragraph, visit.turn = None, visit.turn + 1
        upload, turn, defaults = visit.upload, visit.turn, self.writer.defaults
        changes: dict[str, Any] = {"num_sentences" if defaults.num_sentences else "max_sentences": int(length)}
        if self.has_confidence:
            changes["min_confidence"] = certainty / 100
        if differently:
            changes |= ANOTHER | {"temperature": self.writer.options.get("temperature", ANOTHER_TEMPERATURE)}

        if upload is None:
            yield self._show_error("Choose a photo first.")
            return
        try:
            for paragraph in self.writer.write(upload, opening.strip(), changes, lambda: visit.turn == turn):
                updates = self._show(paragraph, upload)
                if visit.turn != turn:
                    raise CancelledError
                visit.paragraph = paragraph
                yield updates
        except (CancelledError, ValueError) as error:
            if visit.turn == turn:
                message = f"{upload.name}: {error.cause}" if isinstance(error, PhotoError) else str(error)
                yield self._show_error(message, upload)
        yield {self.text: gr.skip()}  # Gradio sends the last updates again as it ends, when they may be stale

    def _choose(self, visit: Visit, chosen: gr.SelectData) -> Image.Image | Updates:
        upload, paragraph = visit.upload, visit.paragraph
        if upload and upload.preview and paragraph and paragraph.boxes and chosen.index < len(paragraph.sentences):
            return spotlight(upload.preview, paragraph.boxes, paragraph.sentences[chosen.index].attention)
        return gr.skip()

    def _show(self, paragraph: Paragraph, upload: Upload | None = None) -> Updates:
        """Every result, so that nothing of an earlier paragraph stays."""
        labels = [f"{sentence.percentage} · {sentence.text}".removeprefix(" · ") for sentence in paragraph.sentences]
        is_whole = bool(paragraph.boxes)
        updates: Updates = {
            self.error: gr.update(visible=False),
            self.sentences: gr.update(
                choices=[(label, index) for index, label in enumerate(labels)],
                value=0 if is_whole else None,
                interactive=is_whole,
            ),
            self.look: None,
            self.text: paragraph.text,
            self.another: gr.update(interactive=is_whole),
            self.save: gr.update(interactive=is_whole),
            self.picture_link: None,
        }
        if upload and upload.preview and is_whole:
            updates[self.look] = spotlight(upload.preview, paragraph.boxes, paragraph.sentences[0].attention)
            updates[self.picture_link] = _link(draw_picture(upload.preview, paragraph), Path(upload.name).stem)
        elif upload and not paragraph.sentences:  # browsers cannot show HEIC or TIFF themselves
            updates[self.photo] = upload.preview
        return updates

    def _show_error(self, message: str, upload: Upload | None = None) -> Updates:
        return self._show(Paragraph(""), upload) | {self.error: gr.update(value=message, visible=True)}


def _link(picture: Image.Image, photo_name: str) -> dict[str, str]:
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=3)
    content = base64.b64encode(file.getvalue()).decode()
    return {"href": f"data:image/png;base64,{content}", "download": picture_name(photo_name)}


def _sample_photos() -> list[Path]:
    """Those that come with scikit-image, found without importing it."""
    package = find_spec("skimage")
    paths = (
        [Path(package.origin).parent / "data" / name for name in SAMPLE_PHOTOS] if package and package.origin else []
    )
    return [path for path in paths if path.exists()]
