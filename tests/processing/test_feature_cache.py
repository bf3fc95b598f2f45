import base64
import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
from PIL import Image

from dhpv.processing.feature_cache import encode_through_cache, region_features
from dhpv.processing.regions import RegionEncoder
from dhpv.processing.regions_networks import GridEncoder

COUNT = 7


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def paths(tmp_path):
    for index in range(COUNT):
        draw(tmp_path / f"{index}.bmp", index)
    return [str(tmp_path / f"{index}.bmp") for index in range(COUNT)]


@pytest.fixture
def encoder(tiny_encoder):
    return RegionEncoder(tiny_encoder)


@pytest.fixture
def calls(monkeypatch):
    """Grows by one with each photo that goes through the network."""
    calls, forward = [], GridEncoder.forward
    monkeypatch.setattr(GridEncoder, "forward", lambda *arguments: calls.append(1) or forward(*arguments))
    return calls


def draw(path, seed):
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (20, 30, 3), dtype=np.uint8)).save(path)


def dataset_of(photos):
    features = datasets.Features(image_id=datasets.Value("string"), image=datasets.Image())
    return datasets.Dataset.from_dict({"image_id": [str(i) for i in range(len(photos))], "image": photos}, features)


def assert_holds(cached, encoder, paths):
    batch, direct = cached.batch(range(len(cached))), encoder.encode(paths)
    assert torch.equal(batch["region_features"], direct.region_features.float())
    assert torch.equal(batch["region_boxes"], direct.region_boxes)
    assert batch["region_mask"].all()


def exit_codes(*jobs):
    """Run the jobs at once, each in a process of its own."""

    def run(job):
        torch.set_num_threads(1)  # the parent's threads did not come along
        job()

    processes = [multiprocessing.get_context("fork").Process(target=run, args=[job], daemon=True) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    return [process.exitcode for process in processes]


def test_the_cache_holds_what_the_direct_path_gives(encoder, paths, cache):
    dataset = dataset_of([paths[0], None, {"bytes": Path(paths[1]).read_bytes(), "path": None}, paths[2]])
    cached = region_features(dataset.select([3, 1, 2, 0]), encoder)
    assert (cached.rows, cached.feature_size) == ([0, 2, 3], encoder.feature_size)
    assert_holds(cached, encoder, paths[2::-1])
    assert datasets.Dataset.from_file(str(next(cache.rglob("*.arrow")))).shape == (50, 2)


def test_each_content_is_encoded_once_wherever_it_lies(encoder, paths, calls, tmp_path):
    first = region_features(dataset_of([*paths, paths[0]]), encoder)
    moved = [shutil.copy(path, f"{path}.moved") for path in paths]
    assert region_features(dataset_of([*moved, paths[0]]), encoder).fingerprint == first.fingerprint
    assert len(list(encode_through_cache(encoder, moved))) == len(calls) == COUNT


def test_a_changed_photo_is_encoded_again_even_with_its_old_size_and_date(encoder, paths):
    before, stat = region_features(dataset_of(paths), encoder), Path(paths[3]).stat()
    draw(paths[3], 99)
    os.utime(paths[3], ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = region_features(dataset_of(paths), encoder)
    assert after.fingerprint != before.fingerprint
    assert_holds(after, encoder, paths)


def test_changed_settings_reuse_nothing(tiny_encoder, paths, tmp_path):
    folder = shutil.copytree(tiny_encoder, tmp_path / "encoder")
    before = region_features(dataset_of(paths), RegionEncoder(folder))
    preprocessing = folder / "preprocessor_config.json"
    preprocessing.write_text(preprocessing.read_text().replace("0.5", "0.25"))
    after = region_features(dataset_of(paths), RegionEncoder(folder))
    assert after.fingerprint != before.fingerprint
    assert not torch.equal(after.batch([0])["region_features"], before.batch([0])["region_features"])


@pytest.mark.parametrize(
    "damage",
    [lambda old: old[: len(old) // 2], lambda old: b"", lambda old: old[:1000] + bytes(64) + old[1064:]],
    ids=["truncated", "emptied", "overwritten"],
)
def test_a_damaged_file_is_never_read_and_is_rebuilt(encoder, paths, cache, calls, damage):
    cached = region_features(dataset_of(paths), encoder)
    file = next(cache.rglob("*.arrow"))
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(OSError, match=f"{file.name}: .*damaged"):
        cached.batch(range(COUNT))
    rebuilt = region_features(dataset_of(paths), encoder)
    assert len(calls) == COUNT + 1
    assert_holds(rebuilt, encoder, paths)


def test_bad_photos_are_named_and_the_others_are_kept(encoder, paths, calls):
    Path(paths[0]).write_bytes(b"")
    Path(paths[1]).unlink()
    with pytest.raises(ValueError, match=r"2 photos .*0\.bmp: .*empty; .*1\.bmp: No such file"):
        region_features(dataset_of(paths), encoder)
    region_features(dataset_of(paths[2:]), encoder)
    assert len(calls) == COUNT - 2


def test_a_stream_mixes_cached_new_and_bad_photos_in_order(encoder, paths):
    region_features(dataset_of(paths[::2]), encoder)
    Path(paths[1]).write_bytes(b"")
    Path(paths[2]).unlink()
    results = list(encode_through_cache(encoder, paths))
    assert [result.name for result in results[1:3]] == paths[1:3]
    features = torch.stack([result.region_features for result in [results[0], *results[3:]]])
    assert torch.equal(features, encoder.encode([paths[0], *paths[3:]]).region_features)


def test_a_run_killed_while_writing_resumes(encoder, paths, cache, calls):
    def killed_at_the_fourth_file():
        replace = Path.replace
        Path.replace = lambda *names: os.kill(os.getpid(), signal.SIGKILL) if len(calls) == 4 else replace(*names)
        region_features(dataset_of(paths), encoder)

    assert exit_codes(killed_at_the_fourth_file) == [-signal.SIGKILL]
    cached = region_features(dataset_of(paths), encoder)
    assert len(calls) == COUNT - 3
    assert_holds(cached, encoder, paths)


def test_two_runs_fill_one_cache_at_once(encoder, paths, cache):
    barrier = multiprocessing.get_context("fork").Barrier(2, timeout=100)

    def run():
        replace = Path.replace
        Path.replace = lambda *names: (barrier.wait(), replace(*names))  # both write every file at the same moment
        assert_holds(region_features(dataset_of(paths), encoder), encoder, paths)

    assert exit_codes(run, run) == [0, 0]
    assert [path.suffix for path in cache.rglob("*.*")] == [".arrow"] * COUNT


@pytest.mark.parametrize(("one_disk", "encoded"), [(True, [4, 3]), (False, [COUNT, COUNT])])
def test_processes_share_the_work_and_each_returns_the_whole(encoder, paths, cache, calls, one_disk, encoded):
    barrier = multiprocessing.get_context("fork").Barrier(2, timeout=100)

    def run(rank):
        datasets.config.HF_DATASETS_CACHE = cache / str(one_disk or rank)
        cached = region_features(dataset_of(paths), encoder, rank=rank, world_size=2, barrier=barrier.wait)
        assert len(calls) == encoded[rank]
        assert_holds(cached, encoder, paths)

    assert exit_codes(lambda: run(0), lambda: run(1)) == [0, 0]


def write_tsv(path, rows):
    with path.open("w") as file:
        for image_id, features in rows:
            boxes = np.tile(np.float32([0, 0, 50, 100]), (len(features), 1))
            blobs = [base64.b64encode(np.float32(array).tobytes()).decode() for array in (boxes, features)]
            print(image_id, 100, 100, len(features), *blobs, sep="\t", file=file)
    return path


def test_imported_features_are_matched_by_id_and_padded(tmp_path, caplog):
    rows = [("2", np.full((3, 8), 0.1)), ("other", np.ones((1, 8))), ("0", np.full((1, 8), 2.0))]
    cached = region_features(dataset_of([None] * 3), write_tsv(tmp_path / "features.tsv", rows))
    assert (cached.rows, cached.feature_size) == ([0, 2], 8)
    assert "1 of 3 images have no features" in caplog.text
    batch = cached.batch([0, 1])
    assert batch["region_mask"].tolist() == [[True, False, False], [True, True, True]]
    assert batch["region_features"][..., 0].tolist() == [[2, 0, 0], [float(np.float16(0.1))] * 3]
    assert batch["region_boxes"][1, 2].tolist() == [0, 0, 0.5, 1]

    changed = region_features(dataset_of([None] * 3), write_tsv(tmp_path / "features.tsv", [("0", np.ones((1, 8)))]))
    assert changed.batch([0])["region_features"].unique().tolist() == [1]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (("0", np.zeros((2, 8))), "occurs twice"),
        (("1", np.full((2, 8), 1e6)), "float16 cannot hold"),
        (("1", np.ones((2, 9))), "9 numbers a region"),
    ],
)
def test_imported_features_that_do_not_fit_are_refused(tmp_path, second, cause):
    files = [write_tsv(tmp_path / "a.tsv", [("0", np.ones((2, 8)))]), write_tsv(tmp_path / "b.tsv", [second])]
    with pytest.raises(ValueError, match=rf"b\.tsv: image .*{cause}"):
        region_features(dataset_of([None] * 2), files)
