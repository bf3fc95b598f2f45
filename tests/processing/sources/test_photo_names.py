import unicodedata

import pytest

from dhpv.processing.sources import photo_names
from dhpv.processing.sources.paragraphs import read_paragraphs


@pytest.fixture
def find(tmp_path):
    """Each row's id and photo, given the files on disk and the rows of a table."""

    def find(files, rows, header="file_name", **options):
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(name, encoding="utf-8")
        lines = [f"{header},text", *(f"{row},Some text." for row in rows)]
        (tmp_path / "sheet.csv").write_text("\n".join(lines), encoding="utf-8")
        splits = read_paragraphs(tmp_path / "sheet.csv", validation_share=0, **options)
        records = [record for split in splits.values() for record in split]
        return {r.image_id: r.photo and r.photo.removeprefix(f"{tmp_path.resolve()}/") for r in records}

    return find


@pytest.mark.parametrize(
    "name",
    ["IMG_1.JPG", "img_1.jpg", "IMG_1", "May/IMG_1.JPG", "photos\\May\\IMG_1.JPG", "C:\\Users\\me\\may\\IMG_1.JPG"],
)
def test_a_photo_is_found_however_its_name_is_typed(name, find):
    files = ["photos/May/IMG_1.JPG", "photos/May/._IMG_1.JPG", "photos/IMG_1.txt", ".trash/IMG_1.JPG"]
    assert find(files, [name]) == {"IMG_1": "photos/May/IMG_1.JPG"}


def test_accents_match_as_macos_stores_them(find):
    stored = unicodedata.normalize("NFD", "été/café.png")
    assert list(find([stored], ["café.png"]).values()) == [stored]


def test_another_photo_never_stands_in_for_a_missing_one(find):
    rows = ["cats/1.jpg", "/home/me/cats/2.jpg", "3.png", "007.jpg"]
    assert set(find(["dogs/1.jpg", "dogs/2.jpg", "3.jpg", "7.jpg"], rows).values()) == {None}


def test_stems_that_collide_give_way_to_paths(find):
    names = ["a/1.jpg", "b/1.jpg", "2.jpg", "2.png", "a/1.5.jpg"]
    expected = dict(zip([*names[:4], "1.5"], names, strict=True))
    assert list(find([], names)) == list(expected)
    assert find(names, names) == expected


def test_two_candidates_are_refused_until_the_user_chooses(find, tmp_path):
    with pytest.raises(ValueError, match=r"row 2: '1\.jpg' could be .*large/1\.jpg or .*small/1\.jpg.*--image_root"):
        find(["large/1.jpg", "small/1.jpg"], ["1.jpg"])
    assert find([], ["1.jpg"], image_root=tmp_path / "small") == {"1": "small/1.jpg"}
    with pytest.raises(FileNotFoundError, match="tiny: --image_root is not a folder"):
        find([], ["1.jpg"], image_root=tmp_path / "tiny")


def test_a_rows_split_chooses_between_the_folders_of_splits(find):
    files = ["train/1.jpg", "test/1.jpg"]
    assert find(files, ["1.jpg,train", "1.jpg,test"], "file_name,split") == dict(zip(files, files, strict=True))


def test_one_id_for_two_photos_is_refused(find):
    with pytest.raises(ValueError, match=r"row 3: the id '1' is another photo's \(.*row 2\)"):
        find(["a.jpg", "b.jpg"], ["1,a.jpg", "1,b.jpg"], "image_id,file_name")


def test_many_photos_of_one_name_take_work_in_step_with_their_number(find, monkeypatch):
    names = [f"item{number}/views/front.jpg" for number in range(300)]
    folded, fold = [], photo_names.fold
    monkeypatch.setattr(photo_names, "fold", lambda name: folded.append(name) or fold(name))
    assert find([f"shop/{name}" for name in names], names) == {name: f"shop/{name}" for name in names}
    assert len(folded) < 5 * len(names)


def test_linked_folders_are_searched_once(find, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/up").symlink_to(tmp_path)
    (tmp_path / "same").symlink_to(tmp_path / "photos")
    assert find(["photos/1.jpg"], ["1"]) == {"1": "photos/1.jpg"}
