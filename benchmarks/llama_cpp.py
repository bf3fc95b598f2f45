"""The starter beside llama.cpp's server on its base, from files that the user has converted."""

import base64
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import requests
import timing
import torch
from timing import Row, best_time

import dhpv
from dhpv.processing.photos import find_photos

NAME = "llama.cpp, Q8_0"
CONTEXT_PER_SLOT, SLOTS = 512, 8


def measure() -> Iterator[Row]:
    if not timing.GGUF:
        return
    device, photos = timing.device(), find_photos(timing.DATA / "stanford/images")[7::70][:SLOTS]
    model = dhpv.DHPVModel.from_pretrained(dhpv.STARTER).to(device)
    processor = dhpv.DHPVProcessor.from_pretrained(dhpv.STARTER)

    def describe(batch: list[Path]) -> None:
        model.generate(**processor(batch, device=device).to(device))

    inputs = processor(photos[:1], device=device).to(device)
    tokens = model.generate(**inputs, min_confidence=0).shape[1]
    whole = best_time(lambda: model.generate(**inputs, min_confidence=0), repeats=2)
    first = model.generate(**inputs, num_sentences=1).shape[1]
    per_token = (whole - best_time(lambda: model.generate(**inputs, num_sentences=1), repeats=2)) / (tokens - first)
    alone, together = best_time(lambda: describe(photos[:1]), repeats=2), best_time(lambda: describe(photos), 1)

    with serving(timing.GGUF, SLOTS) as write:
        write(photos[1:2], 1)
        [times] = write(photos[:1], tokens)
        # It always adds a tile to the whole photo, so its prompt is charged only for as many tokens as ours has.
        share = (sum(map(len, model.config.prompt_ids)) + inputs["region_mask"].shape[1]) / times["prompt_n"]
        spared = (1 - share) * times["prompt_ms"] / 1000
        theirs = (times["prompt_ms"] + times["predicted_ms"]) / 1000
        note = f"{tokens} tokens; {theirs:.2f} s with its second tile"
        yield Row("starter, one photo, warm", alone, NAME, theirs - spared, note=note)
        yield Row("starter, a token of one photo", per_token, NAME, times["predicted_per_token_ms"] / 1000)
        theirs = best_time(lambda: write(photos, tokens), repeats=1) / SLOTS
        note = f"{theirs:.2f} s with its second tile"
        yield Row(f"starter, a photo of {SLOTS}", together / SLOTS, NAME, theirs - spared, note=note)


@contextmanager
def serving(folder: Path, slots: int) -> Iterator[Callable[[Sequence[Path], int], list[dict]]]:
    """Gives a function that writes that many tokens about each photo, and returns the server's timings."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    files = {"--model": folder / "model.gguf", "--mmproj": folder / "mmproj.gguf"}
    sizes = {"--threads": torch.get_num_threads(), "--parallel": slots, "--ctx-size": slots * CONTEXT_PER_SLOT}
    flags = [str(part) for pair in (files | sizes | {"--host": "127.0.0.1", "--port": port}).items() for part in pair]
    url = f"http://127.0.0.1:{port}"

    def write(photo: Path, tokens: int) -> dict:
        image = {"url": f"data:image/jpeg;base64,{base64.b64encode(photo.read_bytes()).decode()}"}
        content = [{"type": "image_url", "image_url": image}, {"type": "text", "text": "Describe the photo."}]
        options = {"max_tokens": tokens, "ignore_eos": True, "temperature": 0, "cache_prompt": False}
        answer = requests.post(
            f"{url}/v1/chat/completions", json={"messages": [{"role": "user", "content": content}], **options}
        )
        answer.raise_for_status()
        return answer.json()["timings"]

    with (
        subprocess.Popen(["llama-server", *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
        ThreadPoolExecutor(slots) as clients,
    ):
        try:
            while not _is_ready(url):
                if server.poll() is not None:
                    raise subprocess.CalledProcessError(server.returncode, server.args)
                time.sleep(0.2)
            yield lambda photos, tokens: list(clients.map(write, photos, [tokens] * len(photos)))
        finally:
            server.terminate()


def _is_ready(url: str) -> bool:
    with suppress(requests.ConnectionError):
        return requests.get(f"{url}/health").ok
    return False
