import io
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image, ImageFile

from dhpv.processing import photos
from dhpv.processing.photos import PhotoError, find_photos, read_ahead, read_photo

COLOUR = np.random.default_rng(0).integers(0, 256, (24, 32, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def png_header(width, height):
    """A PNG that claims a size and has no pixels to back it."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGB", "PNG", {}),
        ("RGBA", "PNG", {}),
        ("RGB", "BMP", {}),
        ("RGB", "PPM", {}),
        ("RGB", "WEBP", {"lossless": True}),
        ("RGB", "TIFF", {"compression": "tiff_lzw"}),
        ("CMYK", "TIFF", {}),
        ("RGB", "JPEG2000", {}),
    ],
)
def test_lossless_copies_have_the_same_pixels(mode, format, options):
    assert np.array_equal(read_photo(encoded(Image.fromarray(COLOUR).convert(mode), format, **options)), COLOUR)


@pytest.mark.parametrize(
    ("levels", "format"),
    [
        (GREY, "PNG"),
        (GREY.astype(np.uint16) * 257, "PNG"),
        (GREY.astype(np.uint16) * 257, "TIFF"),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
        (GREY.astype(np.uint16) * 257, "PPM"),
        (GREY.astype(np.int32), "TIFF"),
        (GREY.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_greyscale_of_any_depth(levels, format):
    assert np.array_equal(read_photo(encoded(Image.fromarray(levels), format)), np.dstack([GREY] * 3))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation_is_applied_once(format):
    upright = np.kron(COLOUR[:2, :3], np.ones((32, 32, 1), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned a quarter clockwise
    content = encoded(Image.fromarray(np.rot90(upright)), format, exif=exif, quality=100, subsampling=0, lossless=True)
    for photo in (content, Image.open(io.BytesIO(content)), read_photo(content)):
        assert np.abs(np.asarray(read_photo(photo), int) - upright).max() <= 2


def test_transparency_shows_white_whatever_colour_hides_under_it():
    rgba = Image.fromarray(np.uint8([[[0, 0, 0, 0], [255, 0, 0, 255], [0, 0, 0, 51]]]))
    assert np.asarray(read_photo(encoded(rgba))).tolist() == [[[255, 255, 255], [255, 0, 0], [204, 204, 204]]]
    palette = Image.frombytes("P", (2, 1), b"\0\1")
    palette.putpalette([9, 9, 9, 0, 128, 0])
    assert np.asarray(read_photo(encoded(palette, transparency=0))).tolist() == [[[255, 255, 255], [0, 128, 0]]]


def test_heic(tmp_path, monkeypatch):
    pytest.importorskip("pillow_heif")
    Image.new("RGB", (64, 32), (200, 30, 90)).save(tmp_path / "phone.HEIC", "HEIF")
    assert np.abs(np.asarray(read_photo(tmp_path / "phone.HEIC"), int) - (200, 30, 90)).max() <= 4
    monkeypatch.setattr(photos, "FORMATS", ["JPEG"])
    with pytest.raises(PhotoError, match="pillow-heif"):
        read_photo(tmp_path / "phone.HEIC")


def test_fifty_megapixels():
    assert read_photo(encoded(Image.new("L", (8192, 6144), 90), "JPEG")).getpixel((8191, 6143)) == (90, 90, 90)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 100_000])
def test_too_many_pixels_are_refused_before_decoding(side, monkeypatch):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("decoded"))
    with pytest.raises(PhotoError, match="limit of 160 megapixels"):
        read_photo(png_header(side, side))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"<html>Sign in</html>", "not a photo"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a photo"),
        (encoded(Image.fromarray(COLOUR), "JPEG")[:-200], "truncated"),
    ],
    ids=["missing", "empty", "text", "postscript", "truncated"],
)
def test_bad_files_are_named_in_one_line(tmp_path, content, cause):
    path = tmp_path / "füße.jpg"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(PhotoError, match=rf"^{path}: [^\n]*{cause}[^\n]*$"):
        read_photo(path)


def test_damage_anywhere_gives_pixels_or_a_photo_error():
    generator = np.random.default_rng(1)
    outcomes = set()
    for format in ("JPEG", "PNG", "WEBP", "GIF"):
        for _ in range(25):
            content = bytearray(encoded(Image.fromarray(COLOUR), format))
            content[generator.integers(len(content) // 4)] ^= 0x55
            try:
                outcomes.add(read_photo(bytes(content)).mode)
            except PhotoError:
                outcomes.add("refused")
    assert outcomes == {"RGB", "refused"}


def test_find_photos(tmp_path):
    wanted = ["B.JPG", "a.jpg", "a.png", "日本/deep/c.HEIC"]
    for name in [*wanted, "Thumbs.db", "._a.jpg", ".thumbnails/d.jpg", "folder.jpg/notes.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_photos(tmp_path) == [tmp_path / name for name in wanted]


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response({"/moved": 302, "/missing": 404}.get(self.path, 200))
            self.send_header("Location", "/photo")
            if self.path == "/declared":
                self.send_header("Content-Length", str(10**12))
            self.end_headers()
            self.wfile.write(bytes(1_100_000) if self.path == "/undeclared" else encoded(Image.fromarray(COLOUR)))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def test_urls(server, monkeypatch):
    monkeypatch.setattr(photos, "MAX_DOWNLOAD_BYTES", 1_000_000)
    assert np.array_equal(read_photo(f"{server}/moved"), COLOUR)
    for path, cause in {"missing": "HTTP 404", "declared": "limit of 1 MB", "undeclared": "limit of 1 MB"}.items():
        with pytest.raises(PhotoError, match=f"{server}/{path}: .*{cause}"):
            read_photo(f"{server}/{path}")


def test_one_lazily_opened_image_can_be_read_by_many_threads():
    content = encoded(Image.fromarray(np.tile(COLOUR, (30, 30, 1))), "JPEG")
    copies = read_ahead(lambda image: read_photo(image).tobytes(), [Image.open(io.BytesIO(content))] * 4)
    assert set(copies) == {read_photo(content).tobytes()}


def test_read_ahead_keeps_order_and_errors_and_stays_near():
    taken, third_was_read = [], threading.Event()

    def read(number):
        if number == 1:
            raise PhotoError("one", "bad")
        if number == 2:
            third_was_read.set()
        return number

    results = read_ahead(read, (taken.append(number) or number for number in range(100)), depth=3)
    assert next(results) == 0
    assert third_was_read.wait(10)
    assert taken == [0, 1, 2, 3]
    assert str(next(results)) == "one: bad"
    assert list(results) == list(range(2, 100))
