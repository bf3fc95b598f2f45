"""A text file beside each photo: `a.txt`, or `a.jpg.txt` where several photos are called `a`."""

from collections import Counter
from pathlib import Path

from dhpv.processing.photos import find_photos

from .file_contents import read_lines
from .photo_names import PHOTO_ENDING, fold, stem
from .records import MAX_PARAGRAPH_CHARACTERS, Record, as_paragraphs, report
from .results import LEDGER_NAME, Ledger


class TextFiles:
    """Finds each photo's text file in any letter case, listing every folder once."""

    def __init__(self) -> None:
        self._folders: dict[Path, tuple[dict[str, Path], Counter[str]]] = {}

    def of(self, photo: Path) -> Path:
        """The file that is there, or else the one to write."""
        texts, _ = self._listing(photo.parent)
        long, short = f"{photo.name}.txt", f"{stem(photo.name)}.txt"
        found = texts.get(fold(long)) or texts.get(fold(short))
        return found or photo.with_name(long if self.shares_stem(photo) else short)

    def shares_stem(self, photo: Path) -> bool:
        return self._listing(photo.parent)[1][fold(stem(photo.name))] > 1

    def _listing(self, folder: Path) -> tuple[dict[str, Path], Counter[str]]:
        if folder not in self._folders:
            paths = list(folder.iterdir())
            texts = {fold(path.name): path for path in paths if path.suffix.lower() == ".txt"}
            self._folders[folder] = texts, Counter(fold(stem(p.name)) for p in paths if PHOTO_ENDING.search(p.name))
        return self._folders[folder]


def read_text(path: Path) -> str:
    text = ""
    for line in read_lines(path, MAX_PARAGRAPH_CHARACTERS):
        if len(text := text + line) > MAX_PARAGRAPH_CHARACTERS:
            raise ValueError(f"{path}: the text is over the limit of {MAX_PARAGRAPH_CHARACTERS:,} characters")
    return text


def read_text_files(folder: Path, bare_photos: bool = False) -> list[Record]:
    """A record for each photo below the folder, or none if no photo has a text file and `bare_photos` is off."""
    files, ledger = TextFiles(), Ledger()
    records, generated = [], []
    photo_of: dict[Path, Path] = {}
    for photo in find_photos(folder):
        record = Record(str(photo), [], photo.relative_to(folder).as_posix(), photo=photo.absolute().as_posix())
        if (path := files.of(photo)).is_file():
            if (other := photo_of.setdefault(path, photo)) != photo:
                raise ValueError(f"{path}: it fits both {other.name} and {photo.name}; call it {photo.name}.txt")
            record.where = str(path)
            if ledger.holds(path, text := read_text(path)):
                generated.append(record)
                continue
            record.references = as_paragraphs(text, record.where)
        records.append(record)
    what = f"texts left out because dhpv wrote them (to vouch for them, delete {LEDGER_NAME} beside them)"
    if generated and not bare_photos and not any(record.references for record in records):
        raise ValueError(f"{folder}: it holds only {what}")
    report(what, generated)
    return records + generated if bare_photos else records if photo_of else []
