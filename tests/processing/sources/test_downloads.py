import errno
import io
import json
import threading
import time
import zipfile
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from dhpv.processing.sources import downloads
from dhpv.processing.sources.paragraphs import read_paragraphs

SPLITS = {"train": [1, 2], "val": [3], "test": [4]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        body = self.server.files.get(self.path, b"")
        fault = self.server.faults.get(self.path)
        if pause := self.server.pauses.pop(self.path, None):
            self.send_response(429)
            self.send_header("Retry-After", pause)
            return self.end_headers()
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Content-Type", "text/html" if fault == "page" else "application/octet-stream")
        if fault != "endless":
            self.send_header("Content-Length", {"cut": len(body) + 10, "huge": 10**12}.get(fault, len(body)))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)
            while fault in ("endless", "huge"):
                self.wfile.write(bytes(10_000))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The official hosts' files, on loopback. Image 5 is in no split."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        rows = [{"url": f"{server.url}/{i}.jpg", "image_id": i, "paragraph": f"Photo {i}."} for i in range(1, 6)]
        with zipfile.ZipFile(text := io.BytesIO(), "w") as archive:
            archive.writestr("paragraphs_v1.json", json.dumps(rows))
        server.files = {"/text.zip": text.getvalue()}
        server.files |= {f"/{split}_split.json": json.dumps(ids).encode() for split, ids in SPLITS.items()}
        server.files |= {f"/{i}.jpg": b"photo %d" % i for i in range(1, 6)}
        server.asked, server.faults, server.pauses = [], {}, {}

        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr(downloads, "STANFORD_TEXT_URL", f"{server.url}/text.zip")
        monkeypatch.setattr(downloads, "STANFORD_SPLITS_URL", server.url)
        monkeypatch.setattr(downloads, "RETRIES", 0)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def photos(source="stanford", **options):
    records = [record for split in read_paragraphs(source, **options).values() for record in split]
    return {record.image_id: record.photo and Path(record.photo).read_bytes() for record in records}


def photos_asked(server):
    return sorted(path for path in server.asked if path.endswith(".jpg"))


ALL = {str(i): b"photo %d" % i for i in range(1, 5)}


def test_stanford_is_downloaded_once_with_its_official_splits(server):
    splits = read_paragraphs("stanford")
    assert [[int(record.image_id) for record in records] for records in splits.values()] == list(SPLITS.values())
    assert splits["test"][0].references == ["Photo 4."]
    assert photos_asked(server) == ["/1.jpg", "/2.jpg", "/3.jpg", "/4.jpg"]
    server.asked.clear()
    assert photos() == ALL
    assert server.asked == []


def test_only_the_photos_that_are_needed_are_fetched(server, tmp_path):
    photos(download_photos=False)
    assert photos_asked(server) == []
    photos(download_photos=["val"])
    assert photos_asked(server) == ["/3.jpg"]
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/1.jpg").write_bytes(b"photo 1")
    assert photos(image_root="mine") == ALL
    assert photos_asked(server) == ["/2.jpg", "/3.jpg", "/4.jpg"]


@pytest.mark.parametrize("fault", [500, "cut"])
def test_a_failure_stops_the_run_and_the_next_one_resumes(fault, server):
    server.faults["/4.jpg"] = fault
    with pytest.raises(ConnectionError, match=r"/4\.jpg: the download failed .* run the command again"):
        photos()
    server.faults.clear()
    server.asked.clear()
    assert photos() == ALL
    assert server.asked == ["/4.jpg"]


@pytest.mark.parametrize(
    ("fault", "cause"), [(404, "answered 404"), ("page", "a web page"), ("huge", "limit"), ("endless", "limit")]
)
def test_an_unavailable_photo_is_reported_and_nothing_of_it_is_kept(fault, cause, server, caplog, monkeypatch):
    monkeypatch.setattr(downloads, "MAX_DOWNLOAD_BYTES", 100_000)
    server.faults["/2.jpg"] = fault
    assert photos() == ALL | {"2": None}
    assert "could not be downloaded: 1" in caplog.messages[1] and cause in caplog.messages[1]
    assert len(list(Path("cache/dhpv/photos").iterdir())) == 3


@pytest.mark.parametrize("as_date", [False, True])
def test_a_server_that_asks_for_a_pause_gets_it(as_date, server):
    photos(download_photos=False)
    until = int(time.time()) + 2 if as_date else time.time() + 1
    server.pauses["/3.jpg"] = formatdate(until, usegmt=True) if as_date else "1"
    assert photos() == ALL
    assert time.time() >= until and server.asked.count("/3.jpg") == 2


def test_a_long_pause_stops_the_command_at_once(server):
    server.pauses["/3.jpg"] = "86400"
    with pytest.raises(ConnectionError, match="a pause of 86,400 seconds"):
        photos()


def test_a_photo_that_was_gone_breaks_no_later_load(server, monkeypatch):
    server.faults["/2.jpg"] = 404
    first = photos()
    server.faults["/2.jpg"] = 500
    assert photos() == first == ALL | {"2": None}
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert photos() == first


def test_a_photo_that_appears_later_joins_only_new_runs(server):
    server.faults["/2.jpg"] = 404
    first = photos(unavailable_list="run/list.json")
    server.faults.clear()
    assert photos() == ALL
    assert photos(unavailable_list="run/list.json") == first == ALL | {"2": None}


def test_a_test_photo_at_a_second_url_is_not_trained_on(server):
    server.files["/1.jpg"] = server.files["/4.jpg"]
    assert "1" not in photos(download_photos=["train", "validation"])


def test_a_read_only_cache_is_named_and_a_full_one_works(server, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    photos(download_photos=["val"])
    monkeypatch.setattr(Path, "mkdir", refuse)
    assert photos(download_photos=["val"])["3"] == b"photo 3"
    with pytest.raises(OSError, match=r"cache/dhpv/photos: cannot write to the cache .* HF_ASSETS_CACHE"):
        photos()


def test_missing_text_is_an_error(server):
    server.faults["/text.zip"] = 404
    with pytest.raises(OSError, match=r"text\.zip: the server answered 404"):
        photos()


def test_offline_mode_asks_for_nothing(server, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ConnectionError, match="HF_HUB_OFFLINE"):
        photos()
    assert server.asked == []


def test_a_table_may_name_photos_by_url(server):
    Path("sheet.csv").write_text(f"image_url,text\n{server.url}/1.jpg,One.\n{server.url}/1.jpg,Again.\n")
    assert photos("sheet.csv") == {"1": b"photo 1"}


def test_a_url_beside_a_photos_name_is_not_fetched(server):
    Path("sheet.csv").write_text(f"image_id,url,text\n1,{server.url}/1.jpg,One.\n")
    assert photos("sheet.csv") == {"1": None}
    assert server.asked == []
