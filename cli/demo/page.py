"""The Gradio page of `dhpv demo`."""

from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image

from dhpv.cli.describe.describer import Describer
from dhpv.cli.describe.picture import draw_picture
from dhpv.processing.photos import MAX_DOWNLOAD_BYTES, PhotoError, read_photo
from dhpv.processing.regions import Regions

KEEP_UPLOADS_SECONDS = 600
UNREADABLE = "This file could not be described. Is it a photo?"
HEADING = """# Describe a photo in a paragraph
DHPV chooses where to look for each sentence, and then writes it word by word. It can be wrong."""


def launch_page(describer: Describer, options: dict[str, Any], host: str, port: int | None) -> gr.Blocks:
    """Serve the page from a background thread. `options` are arguments of `generate()`."""
    encoder = describer.processor.region_encoder

    def describe(photo: Image.Image) -> tuple[str, Image.Image]:
        features, boxes = encoder.encode([photo], describer.model.device)
        [paragraph] = describer.describe([Regions(features[0], boxes[0])], explain=True, **options)
        return paragraph.text, draw_picture(photo, paragraph)

    def describe_upload(path: str | None) -> tuple[str, Any]:
        if path is None:
            return "", gr.Image(None, visible=False)
        try:
            text, picture = describe(read_photo(Path(path)))
        except PhotoError as error:
            return f"{Path(path).name}: {error.cause}", gr.Image(None, visible=False)
        return text, gr.Image(picture, visible=True)

    describe(Image.new("RGB", (1, 1)))  # loads the network and refuses bad options before a visitor has to wait

    with gr.Blocks(title="DHPV", analytics_enabled=False, delete_cache=(60, KEEP_UPLOADS_SECONDS)) as page:
        gr.Markdown(HEADING)
        with gr.Row(equal_height=True):
            # With no image_mode, Gradio hands the file over untouched, to be read as `dhpv describe` reads it.
            upload = gr.Image(
                label="Photo",
                type="filepath",
                image_mode=None,
                sources=["upload"],
                buttons=[],
                height=240,
                elem_id="photo",
            )
            text = gr.Textbox(label="Paragraph", lines=5, interactive=False, scale=2, elem_id="paragraph")
        picture = gr.Image(
            show_label=False, interactive=False, visible=False, format="png", buttons=["download"], elem_id="picture"
        )
        described = upload.change(describe_upload, upload, [text, picture], api_name="describe")
        described.failure(
            lambda: (UNREADABLE, gr.Image(None, visible=False)), None, [text, picture], api_visibility="private"
        )

    page.launch(
        server_name=host,
        server_port=port,
        share=False,
        max_file_size=MAX_DOWNLOAD_BYTES,
        theme=gr.themes.Soft(font=["system-ui", "sans-serif"], font_mono=["monospace"]),  # no web fonts
        css="#paragraph textarea { font-size: 1.1rem; line-height: 1.6 }",
        footer_links=[],
        ssr_mode=False,
        prevent_thread_lock=True,
        quiet=True,
    )
    return page
