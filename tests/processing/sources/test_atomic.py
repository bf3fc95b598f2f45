from pathlib import Path

import pytest

from dhpv.processing.sources.atomic import atomic_file, atomic_folder, write_atomically


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_file_changes_only_once_it_is_whole(tmp_path):
    write_atomically(path := tmp_path / "new" / "a.txt", b"old")
    with pytest.raises(KeyboardInterrupt), atomic_file(path) as draft:
        draft.write_text("ha")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"new/a.txt": "old"}


def test_a_replaced_file_keeps_its_links_and_permissions(tmp_path):
    (path := tmp_path / "a.txt").touch(mode=0o600)
    (link := tmp_path / "link.txt").symlink_to(path)
    write_atomically(link, b"new")
    assert link.is_symlink() and path.read_text() == "new" and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("merge", "kept"), [(False, {}), (True, {"model/old": "1"})])
def test_a_folder_changes_only_once_it_is_whole(tmp_path, merge, kept):
    with atomic_folder(path := tmp_path / "model") as draft:
        (draft / "old").write_text("1")
    with pytest.raises(OSError, match="full"), atomic_folder(path, merge=merge) as draft:
        (draft / "new").write_text("2")
        raise OSError("full")
    assert contents(tmp_path) == {"model/old": "1"}
    with atomic_folder(path, merge=merge) as draft:
        (draft / "new").write_text("2")
    assert contents(tmp_path) == {"model/new": "2", **kept}


def test_the_old_folder_comes_back_if_the_new_one_cannot_take_its_place(tmp_path, monkeypatch):
    write_atomically(tmp_path / "model" / "old", b"1")
    rename = Path.rename
    monkeypatch.setattr(Path, "rename", lambda a, b: rename(a, b / "no" / "where" if a.suffix == ".part" else b))
    with pytest.raises(FileNotFoundError), atomic_folder(tmp_path / "model") as draft:
        (draft / "new").write_text("2")
    assert contents(tmp_path) == {"model/old": "1"}
