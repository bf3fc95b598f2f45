"""llama.cpp's server on the starter's base, from files that the user has converted."""

import base64
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import requests
import torch

NAME = "llama.cpp, Q8_0"
CONTEXT_PER_SLOT = 512


@contextmanager
def serving(folder: Path, slots: int) -> Iterator[Callable[[Sequence[Path], int], int]]:
    """Gives a function that writes that many tokens about each photo, and returns the length of a prompt."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    files = {"--model": folder / "model.gguf", "--mmproj": folder / "mmproj.gguf"}
    sizes = {"--threads": torch.get_num_threads(), "--parallel": slots, "--ctx-size": slots * CONTEXT_PER_SLOT}
    flags = [str(part) for pair in (files | sizes | {"--host": "127.0.0.1", "--port": port}).items() for part in pair]
    url = f"http://127.0.0.1:{port}"

    def write(photo: Path, tokens: int) -> int:
        image = {"url": f"data:image/jpeg;base64,{base64.b64encode(photo.read_bytes()).decode()}"}
        content = [{"type": "image_url", "image_url": image}, {"type": "text", "text": "Describe the photo."}]
        options = {"max_tokens": tokens, "ignore_eos": True, "temperature": 0, "cache_prompt": False}
        answer = requests.post(
            f"{url}/v1/chat/completions", json={"messages": [{"role": "user", "content": content}], **options}
        )
        answer.raise_for_status()
        return answer.json()["usage"]["prompt_tokens"]

    with (
        subprocess.Popen(["llama-server", *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
        ThreadPoolExecutor(slots) as clients,
    ):
        try:
            while not _is_ready(url):
                if server.poll() is not None:
                    raise subprocess.CalledProcessError(server.returncode, server.args)
                time.sleep(0.2)
            yield lambda photos, tokens: max(clients.map(write, photos, [tokens] * len(photos)))
        finally:
            server.terminate()


def _is_ready(url: str) -> bool:
    with suppress(requests.ConnectionError):
        return requests.get(f"{url}/health").ok
    return False
