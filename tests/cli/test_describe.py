import base64
import json
import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
from PIL import Image

import dhpv
from dhpv.base_decoder import load_base
from dhpv.cli.describe.describer import Describer
from dhpv.cli.describe.subjects import subjects_of_paths
from dhpv.cli.main import main
from dhpv.processing.regions_networks import GridEncoder
from dhpv.processing.sources.paragraphs import read_paragraphs


@pytest.fixture
def describe(checkpoint, tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, and gives its status, output and error lines."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def run(arguments, model=checkpoint):
        capsys.readouterr()
        status = main(["describe", "--model", str(model), *arguments.split()])
        printed = capsys.readouterr()
        return status, printed.out.splitlines(), printed.err.splitlines()

    return run


def draw(*paths, seed=0):
    generator = np.random.default_rng(seed)
    for path in paths:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(0, 256, (2, 2, 3), dtype=np.uint8)).resize((60, 40)).save(path)


def results(path="out.json"):
    return {result["image_id"]: result["caption"] for result in json.loads(Path(path).read_text())}


def through_the_library(describer, *photos, **options):
    model, processor = describer.model, describer.processor
    return processor.batch_decode(
        model.generate(**processor(list(photos), device=model.device).to(model.device), **options)
    )


def test_it_prints_what_the_library_writes_at_any_batch_size(describe, describer):
    photos = ["a.jpg", "b.png", "ç.webp"]
    draw(*photos)
    expected = through_the_library(describer, *photos)
    assert len(set(expected)) == 3
    lines = [f"{photo}: {paragraph}" for photo, paragraph in zip(photos, expected, strict=True)]
    assert describe(".") == describe("a.jpg b.png ç.webp --batch-size 2") == (0, lines, [])
    assert describe("b.png") == (0, expected[1:2], [])


def test_lossless_copies_get_the_originals_paragraph(describe):
    draw("a.jpg")
    Image.open("a.jpg").save("b.webp", lossless=True)
    Image.open("a.jpg").convert("RGBA").save("c.PNG")
    Image.open("a.jpg").convert("CMYK").save("d.tiff")
    exif = Image.Exif()
    exif[0x0112] = 8
    Image.open("a.jpg").transpose(Image.Transpose.ROTATE_270).save("e.png", exif=exif)
    describe(". --output out.json")
    assert results() == dict.fromkeys("abcde", results()["a"])


def test_ids(describe):
    draw(*(f"in/{name}" for name in ["7.jpg", "007.jpg", "x.jpg", "x.png", "deep/x.jpg", "deep/é.jpg"]))
    describe("in in/7.jpg --output out.json")
    assert [result["image_id"] for result in json.loads(Path("out.json").read_text())] == list(results())
    assert set(results()) == {7, "007", "x.jpg", "x.png", "deep/x.jpg", "é"}

    draw("a/1.jpg", "b/1.jpg")
    urls = ["http://127.0.0.1/my%20cat.jpg?size=9", "http://127.0.0.1/get?id=1", "http://127.0.0.1/get?id=2"]
    subjects, _ = subjects_of_paths(["a", "b", *urls])
    assert [subject.image_id for subject in subjects] == ["a/1.jpg", "b/1.jpg", "my cat", *urls[1:]]


def test_bad_photos_are_named_and_the_others_are_kept(describe):
    draw("in/a.jpg", "in/d.jpg")
    Path("in/b.jpg").touch()
    Path("in/c.jpg").write_bytes(Path("in/a.jpg").read_bytes()[:-40])
    Path("nothing").mkdir()
    status, _, errors = describe("in gone.jpg nothing --output out.json")
    assert status == 1
    assert [line.split(": ")[2] for line in errors[:-1]] == ["gone.jpg", "nothing", "in/b.jpg", "in/c.jpg"]
    assert list(results()) == ["a", "d"]


def test_a_second_folder_replaces_the_first_ones_results(describe, describer):
    draw("A/1.jpg", "A/2.jpg", "B/1.jpg")
    describe("A --output out.json")
    describe("B --output out.json")
    assert results() == {1: through_the_library(describer, "B/1.jpg")[0]}
    assert sorted(path.name for path in Path().glob("*.json")) == ["out.json"]


def test_earlier_results_survive_a_run_that_describes_nothing_or_fails(describe, monkeypatch):
    draw("A/1.jpg", "B/2.jpg", "B/3.jpg")
    describe("A --output out.json")
    earlier = results()
    Path("A/1.jpg").write_bytes(b"")
    assert describe("A --output out.json")[0] == describe("misspelt --output out.json")[0] == 1
    batches = iter([Describer.describe, None])
    monkeypatch.setattr(Describer, "describe", lambda *arguments, **options: next(batches)(*arguments, **options))
    with pytest.raises(TypeError):
        describe("B --batch_size 1 --output out.json")
    assert results() == earlier and list(results("out.partial.json")) == [2]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("sheet.csv", "file_name,text\na.jpg,A cat.\n"),
        ("val.json", '[{"image_id": "a", "caption": "A cat."}]'),
        ("metadata.jsonl", '{"file_name": "a.jpg", "text": "A cat."}\n'),
    ],
)
def test_output_replaces_nothing_but_results(describe, name, content):
    draw("a.jpg")
    Path(name).write_text(content)
    assert "replaces only earlier results" in describe(f". --output {name}")[2][0]
    assert Path(name).read_text() == content


@pytest.mark.parametrize("name", ["val.json", "metadata.jsonl", "out.csv"])
def test_results_are_never_references(describe, name):
    draw("a.jpg")
    Path("sheet.csv").write_text("file_name,text\na.jpg,A cat.\n")
    assert describe(f". --output {name}")[0] == describe(f". --output {name}")[0] == 0
    assert [record.references for record in read_paragraphs(".")["train"]] == [["A cat."]]
    with pytest.raises(ValueError, match="results of `dhpv describe`"):
        read_paragraphs(name)


def test_text_is_written_beside_photos_and_a_persons_is_kept(describe, describer):
    draw("a.jpg", "b.jpg", "c.jpg", "x.jpg", "x.png")
    Path("a.TXT").write_text("Mine.")
    assert describe(". --txt")[0] == 0
    assert sorted(path.name for path in Path().glob("*.txt")) == ["b.txt", "c.txt", "x.jpg.txt", "x.png.txt"]
    Path("b.txt").write_text("Corrected.")
    describe(". --txt --num_sentences 1 --output out.json")
    assert Path("c.txt").read_text() == through_the_library(describer, "c.jpg", num_sentences=1)[0] + "\n"
    records = read_paragraphs(".", validation_share=0)["train"]
    assert {record.image_id: record.references for record in records} == {"a": ["Mine."], "b": ["Corrected."]}


@pytest.mark.parametrize("arguments", ["in", "--data info.json"])
@pytest.mark.parametrize("output", ["out.json", "out.jsonl"])
def test_score_pairs_each_paragraph_with_its_own_photo(describe, describer, capsys, arguments, output):
    names = {1: "2.jpg", 2: "1.jpg", 3: "a/x.jpg", 4: "b/x.jpg", 6818: "000000006818.jpg"}
    draw(*(paths := [f"in/{name}" for name in names.values()]))
    images = [{"id": image_id, "file_name": name} for image_id, name in names.items()]
    captions = dict(zip(names, through_the_library(describer, *paths), strict=True))
    annotations = [{"image_id": image_id, "caption": caption} for image_id, caption in captions.items()]
    Path("info.json").write_text(json.dumps({"images": images}))
    Path("captions.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    assert len(set(captions.values())) == 5
    assert describe(f"{arguments} --output {output}")[0] == 0
    assert '"image_id": 6818,' in Path(output).read_text()
    assert main(["score", output, "--references", "captions.json", "--metrics", "rouge_l", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rouge_l"] == pytest.approx(1)


def test_an_interrupted_run_leaves_whole_json_with_what_it_had_done(describe, monkeypatch):
    draw(*(f"{index}.jpg" for index in range(5)))
    calls, forward = [], GridEncoder.forward

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 5:
            assert list(results()) == [0, 1, 2, 3]
            raise KeyboardInterrupt
        return forward(*arguments)

    monkeypatch.setattr(GridEncoder, "forward", interrupted)
    monkeypatch.setattr("dhpv.processing.regions.ACCELERATOR_BATCH", 1)
    assert describe(". --batch_size 2 --output out.json")[0] == 130
    assert list(results()) == [0, 1, 2, 3]


def test_decoding_flags(describe, describer, inputs_from):
    draw("a.jpg")
    expected = through_the_library(describer, "a.jpg", num_sentences=2, trigram_penalty=9.0)
    assert describe("a.jpg --num-sentences 2 --trigram_penalty 9")[1] == expected != describe("a.jpg")[1]
    sampled = [describe(f"a.jpg --do_sample --seed {seed}")[1] for seed in (1, 1, 2)]
    assert sampled[0] == sampled[1] != sampled[2]
    assert describe("a.jpg --opening Grass. --num_sentences 2")[1][0].startswith("Grass. ")
    completed = describer.model.generate(**inputs_from(describer.processor, "a.jpg", "Red"), num_sentences=1)
    assert describe("a.jpg --opening Red --num_sentences 1 --picture .")[1] == describer.processor.batch_decode(
        completed
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "give either photos"),
        ("a.jpg --split val", "need --data"),
        ("a.jpg --output a.jpg", "must not be a photo"),
        ("--data out.json", "one of the inputs"),
        ("a.jpg --output .", "ordinary file"),
        ("a.jpg --model .", "not a saved model"),
        ("a.jpg --device gpu", "'gpu' cannot be used"),
        ("a.jpg --top_p 7", "top_p"),
        ("a.jpg --opening Zebra.", "does not know"),
        ("a.jpg --confidence", "gives no confidences"),
        ("a.jpg --min_confidence 0.5", "learned the judge"),
        ("--features a.tsv", "computes its own features"),
    ],
)
def test_a_mistake_gets_one_line_and_costs_no_file(describe, arguments, cause):
    draw("a.jpg")
    Path("out.json").write_text('[{"image_id": 1, "caption": "Earlier.", "generator": "dhpv"}]')
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, printed, [error] = describe(f"--output out.json {arguments}")
    assert (status, printed) == (1, [])
    assert cause in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_data_without_a_test_split_names_its_splits_and_the_flag(describe):
    Path("sheet.csv").write_text("file_name,text\n" + "".join(f"{number}.jpg,A cat.\n" for number in range(6)))
    status, _, errors = describe("--data sheet.csv")
    assert status == 1
    assert errors[-1].endswith("sheet.csv: the data has no split 'test', only train, validation; choose with --split")


def test_a_home_that_cannot_be_written_is_named_with_its_variable(describe, monkeypatch, tmp_path):
    def download(_):
        try:
            (tmp_path / "a.jpg/huggingface/hub").mkdir(parents=True)
        except OSError as error:
            raise OSError("the Hub did not give it") from error

    draw("a.jpg")
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path / "a.jpg/huggingface"))
    monkeypatch.setattr(Describer, "from_arguments", download)
    [error] = describe("a.jpg")[2]
    assert "a.jpg/huggingface: cannot write to the cache" in error and "set HF_HOME" in error


def write_table():
    rows = ["a.jpg,A cat.,train", "b.jpg,A dog.,val", "gone.jpg,A bus.,val", "c.jpg,A man.,val"]
    Path("table.csv").write_text("\n".join(["file_name,text,split", *rows]))


def test_a_split_is_described_through_the_cache(describe, describer, monkeypatch, caplog):
    draw("a.jpg", "b.jpg", "c.jpg")
    write_table()
    expected = dict(zip("bc", through_the_library(describer, "b.jpg", "c.jpg"), strict=True))
    assert describe("--data table.csv --split val --output out.json")[0] == 0
    assert "1 of the 3 rows in val have no photo" in caplog.text
    monkeypatch.delattr(GridEncoder, "forward")
    describe("--data table.csv --split val --output again.json")
    assert results() == results("again.json") == expected


def test_a_model_of_imported_features(describe, checkpoint_saver, tmp_path, load_model):
    checkpoint = checkpoint_saver(tmp_path / "imported", None, 8)
    model, processor = load_model(checkpoint), dhpv.DHPVProcessor.from_pretrained(checkpoint)
    expected = {}
    with Path("features.tsv").open("w") as file:
        for image_id, count in {"a": 5, "b": 2, "c": 3}.items():
            features, boxes = torch.randn(count, 8), torch.tensor([[0.0, 0, 9, 9]] * count)
            blobs = [base64.b64encode(tensor.numpy().tobytes()).decode() for tensor in (boxes, features)]
            print(image_id, 9, 9, count, *blobs, sep="\t", file=file)
            expected[image_id] = processor.decode(model.generate(features.half().float()[None].to(model.device))[0])

    assert describe("--features features.tsv --output out.json", checkpoint)[0] == 0
    assert results() == expected
    write_table()
    describe("--features features.tsv --data table.csv --split val --output out.json", checkpoint)
    assert results() == {"b": expected["b"], "c": expected["c"]}
    draw("a.jpg")
    assert "cannot take a photo" in describe("a.jpg", checkpoint)[2][0]
    assert "trained on 4" in describe("--features features.tsv", checkpoint_saver(tmp_path / "narrow", None, 4))[2][0]


def test_pictures_never_replace_a_photo(describe):
    draw("in/a.png", "in/x.jpg", "in/deep/x.jpg")
    shutil.copy("in/a.png", "original")
    assert describe("in --picture in") == describe("in --picture in")
    pictures = sorted(path.name for path in Path("in").glob("*.dhpv.png"))
    assert pictures == ["a.dhpv.png", "deep%2Fx.jpg.dhpv.png", "x.jpg.dhpv.png"]
    assert Path("in/a.png").read_bytes() == Path("original").read_bytes()


def test_the_shipped_checkpoints_go_by_name(describe, checkpoint, monkeypatch):
    draw("a.jpg")
    monkeypatch.setattr(dhpv, "SMALL", str(checkpoint))
    assert describe("a.jpg", "small") == describe("a.jpg")


def test_a_pretrained_worker_prints_plain_text_quietly_and_in_one_pass(describe, confident, monkeypatch):
    describer, folder = confident
    draw("a.jpg")
    expected = through_the_library(describer, "a.jpg")
    load_base.cache_clear()
    monkeypatch.setattr(type(describer.model.worker), "attention", None)
    assert describe("a.jpg", folder) == (0, expected, [])


def test_confidences_are_those_of_the_sentences_that_stay(describe, confident, capsys, monkeypatch, inputs_from):
    # The random model only repeats itself, and repeats are dropped whatever their confidence.
    monkeypatch.setattr("dhpv.generation_dhpv.has_fresh_token", lambda grid: grid[..., 0] > 0)
    (describer, folder), flags = confident, "a.jpg --num_sentences 5 --confidence"
    draw("a.jpg")
    output = describer.model.generate(
        **inputs_from(describer.processor, "a.jpg"), num_sentences=5, return_dict_in_generate=True
    )
    chances, ids = output.confidences[0].tolist(), output.sequences[0]
    texts = describer.processor.batch_decode(
        [part.tolist() for part in ids.tensor_split((ids.cpu() == 3).nonzero()[:-1, 0] + 1)]
    )
    lines = [f"{100 * chance:2.0f}% {text}" for chance, text in zip(chances, texts, strict=True)]
    assert describe(f"{flags} --picture .", folder) == (0, lines, [])

    least = float(np.median(chances[1:]))
    assert describe(f"{flags} --min_confidence {least} --output out.json", folder)[0] == 0
    [result] = json.loads(Path("out.json").read_text())
    kept = [0, *(index for index in range(1, 5) if chances[index] > least)]
    expected = [{"sentence": texts[index], "confidence": pytest.approx(chances[index], abs=1e-3)} for index in kept]
    assert len(kept) == 3 and result["confidences"] == expected
    Path("references.json").write_text(json.dumps([{"image_id": "a", "caption": result["caption"]}]))
    assert main(["score", "out.json", "--references", "references.json", "--metrics", "rouge_l", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rouge_l"] == pytest.approx(1)
    assert "needs --output" in describe(f"{flags} --txt", folder)[2][0]


def test_an_ensemble_writes_what_generate_writes(
    tiny_checkpoint, tiny_model, photo_folder, tmp_path, capsys, inputs_from, load_model
):
    model, processor = load_model(tiny_checkpoint), dhpv.DHPVProcessor.from_pretrained(tiny_checkpoint)
    shared = ("vocab_size", "region_size", "punctuation_ids", "processor_fingerprint")
    other = tiny_model(1, **{key: getattr(model.config, key) for key in shared})
    other.save_pretrained(tmp_path)
    photo = photo_folder / "red_left.png"
    command = ["describe", str(photo), "--model", str(tiny_checkpoint), "--ensemble"]
    assert main([*command, str(tmp_path)]) == 0
    inputs = inputs_from(processor, photo)
    alone, together = (processor.decode(model.generate(**inputs, ensemble=more)[0]) for more in ([], [other]))
    assert capsys.readouterr().out.strip() == together != alone
    assert main([*command, "small"]) == 1
    assert "small of the ensemble has another vocabulary" in capsys.readouterr().err
