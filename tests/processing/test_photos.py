import io
import struct
import threading
import time
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageFile, ImageOps, PngImagePlugin

from dhpv.processing import photos, photos_decoding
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


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_as_pillows(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(Image.fromarray(COLOUR), exif=exif)
    assert np.array_equal(read_photo(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


def tiff_directory(entries):
    """The start of a TIFF or of EXIF, from (tag, type, count, four bytes)."""
    fields = b"".join(struct.pack("<HHI4s", *entry) for entry in sorted(entries))
    return b"II*\0" + struct.pack("<IH", 8, len(entries)) + fields + bytes(4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "odd",
    [(282, 2, 1, b""), (282, 7, 1, b"H"), (531, 2, 2, b"1"), (283, 5, 1, b"\xff\xff"), (34665, 2, 2, b"x")],
)
def test_an_odd_exif_tag_spoils_nothing(format, odd):
    exif = b"Exif\0\0" + tiff_directory([(274, 3, 1, b"\6"), (296, 3, 1, b"\2"), odd])
    plain = read_photo(encoded(Image.fromarray(COLOUR), format))
    assert np.array_equal(read_photo(encoded(Image.fromarray(COLOUR), format, exif=exif)), np.rot90(plain, -1))


def test_exif_that_cannot_be_read_is_ignored():
    assert np.array_equal(read_photo(encoded(Image.fromarray(COLOUR), exif=b"Exif\0\0not tags at all")), COLOUR)


def test_long_png_metadata_is_passed_over_but_for_its_orientation():
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", "x" * 2_000_000, zip=True)
    text.add_itxt("XML:com.adobe.xmp", " " * 2_000_000 + '<x tiff:Orientation="6"/>', zip=True)
    content = encoded(Image.fromarray(COLOUR), pnginfo=text, icc_profile=bytes(2_000_000))
    assert np.array_equal(read_photo(content), np.rot90(COLOUR, -1))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixel(mode, options):
    content = encoded(Image.fromarray(COLOUR[:, :16]).convert(mode), "JPEG", **options)
    whole = read_photo(content)
    for photo in (content[:-1], content[:-2], Image.open(io.BytesIO(content[:-2]))):
        assert np.array_equal(read_photo(photo), whole)
    for length in range(content.index(b"\xff\xda"), len(content) - 2):
        with suppress(PhotoError):
            assert np.array_equal(read_photo(content[:length]), whole), length


def grey_tiff(levels, white_is_zero=False):
    numbers = {256: levels.shape[1], 257: len(levels), 258: 8 * levels.itemsize, 262: not white_is_zero, 273: 98}
    numbers |= {279: levels.nbytes, 339: "uif".index(levels.dtype.kind) + 1}
    return tiff_directory([(tag, 3, 1, struct.pack("<H", value)) for tag, value in numbers.items()]) + levels.tobytes()


@pytest.mark.parametrize("white_is_zero", [False, True])
@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        ("u1", 0, 255),
        ("u2", 0, 1023),
        ("u2", 0, 4095),
        ("u2", 0, 65535),
        ("i2", -32768, 32767),
        ("u4", 0, 2**32 - 1),
        ("f4", 0, 1),
        ("f4", -1, 1),
        ("f4", 0, 255),
    ],
)
def test_a_grey_tiff_is_neither_black_nor_a_negative(dtype, black, white, white_is_zero):
    levels = black + (255 - GREY if white_is_zero else GREY) / 255 * (white - black)
    assert np.array_equal(read_photo(grey_tiff(levels.astype(dtype), white_is_zero)), np.dstack([GREY] * 3))


@pytest.mark.parametrize(("white", "highlight"), [(1, 1.02), (1, 900), (1, np.inf), (255, 256.5)])
def test_a_float_beyond_white_darkens_nothing(white, highlight):
    levels, expected = (GREY / 255 * white).astype("f4"), GREY.copy()
    levels[0, 0], expected[0, 0] = highlight, 255
    assert np.array_equal(read_photo(grey_tiff(levels)), np.dstack([expected] * 3))


def linear_profile(space):
    """An ICC profile whose numbers are proportional to light, and whose first channel is sRGB's blue."""

    def xyz(*values):
        return b"XYZ " + bytes(4) + struct.pack(">3i", *(round(value * 65536) for value in values))

    white, curve = xyz(0.9642, 1, 0.8249), b"curv" + bytes(8)
    tags = {b"wtpt": white, b"kTRC": curve, b"rTRC": curve, b"gTRC": curve, b"bTRC": curve}
    tags |= {b"rXYZ": xyz(0.14307, 0.06061, 0.7141), b"gXYZ": xyz(0.38515, 0.71687, 0.09708)}
    tags |= {b"bXYZ": xyz(0.43607, 0.22249, 0.01392)}
    table, body, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, content in tags.items():
        table, body = table + name + struct.pack(">II", start + len(body), len(content)), body + content
    header = struct.pack(">I4xI4s4s4s12x4s28x", start + len(body), 0x02100000, b"mntr", space, b"XYZ ", b"acsp")
    return (header + white[8:]).ljust(128, b"\0") + table + body


def as_srgb(linear):
    light = linear / 255
    return 255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize(
    ("mode", "format"), [("RGB", "PNG"), ("RGBA", "PNG"), ("P", "PNG"), ("RGB", "TIFF"), ("L", "PNG"), ("LA", "PNG")]
)
def test_a_colour_profile_is_applied_once(mode, format):
    image = Image.fromarray(COLOUR).convert(mode)
    content = encoded(image, format, icc_profile=linear_profile(b"GRAY" if "L" in mode else b"RGB "))
    expected = as_srgb(np.asarray(image.convert("RGB"))[..., ::-1])
    for photo in (content, Image.open(io.BytesIO(content)), read_photo(content)):
        assert np.abs(np.asarray(read_photo(photo)) - expected).max() <= 1.5


def test_an_srgb_damaged_or_unfitting_profile_changes_nothing():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile in (srgb, srgb[:200], b"nonsense", linear_profile(b"GRAY")):
        assert np.array_equal(read_photo(encoded(Image.fromarray(COLOUR), icc_profile=profile)), COLOUR)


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
    for module in (photos, photos_decoding):
        monkeypatch.setattr(module, "FORMATS", ["JPEG"])
    with pytest.raises(PhotoError, match="pillow-heif"):
        read_photo(tmp_path / "phone.HEIC")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_pillows_own_limit_on_pixels_is_neither_used_nor_changed(format, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_photo(encoded(Image.fromarray(COLOUR), format)).size == (32, 24)
    assert Image.MAX_IMAGE_PIXELS == 100


def test_a_phones_200_megapixels():
    assert read_photo(encoded(Image.new("L", (16320, 12240), 90), "JPEG")).getpixel((16319, 12239)) == (90, 90, 90)


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_too_many_pixels_are_refused_before_decoding(side, monkeypatch):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("decoded"))
    with pytest.raises(PhotoError, match="limit of 250 megapixels"):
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
def asked():
    """When each request came."""
    return []


@pytest.fixture
def server(asked):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(time.monotonic())
            if self.path.startswith("/busy"):
                *_, seconds, times = self.path.split("/")
                if len(asked) <= int(times):
                    self.send_response(429)
                    self.send_header("Retry-After", seconds)
                    return self.end_headers()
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


def test_a_busy_server_gets_its_pause(server, asked, caplog):
    assert np.array_equal(read_photo(f"{server}/busy/1/1"), COLOUR)
    first, second = asked
    assert second - first >= 1
    assert caplog.messages == [f"{server}/busy/1/1: the server answered 429 and asks for a pause of 1 seconds"]


@pytest.mark.parametrize(("pause", "requests"), [("301", 1), ("0", 11), ("soon", 1)])
def test_a_server_that_stays_busy_is_given_up(server, asked, pause, requests):
    with pytest.raises(PhotoError, match="cannot be downloaded: the server answered 429"):
        read_photo(f"{server}/busy/{pause}/99")
    assert len(asked) == requests


def test_a_reader_that_leaves_does_not_sit_out_the_pause(server, asked):
    def read(photo):
        return read_photo(photo) if photo else None

    results = read_ahead(read, [None, f"{server}/busy/30/1"])
    next(results)
    while not asked:
        time.sleep(0.01)
    results.close()
    assert len(asked) == 1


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
