import argparse
import csv
import json
import random
import tracemalloc

import openpyxl
import pytest

from dhpv.processing.sources.options import add_source_arguments, source_options
from dhpv.processing.sources.paragraphs import read_paragraphs

CLEAN = 'file_name,text\n007.jpg,"A dog, wet."\n7.jpg,A café.\n'
EXPECTED = {"007": ["A dog, wet."], "7": ["A café."]}


@pytest.fixture
def read(tmp_path):
    def read(content, name="sheet.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        splits = read_paragraphs(tmp_path / name, validation_share=0, **options)
        return {record.image_id: record.references for records in splits.values() for record in records}

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("file_name,text", "File Name , TEXT"),
        CLEAN.partition("\n")[2],
        "My photos\n\n" + CLEAN.partition("\n")[2],
        "A dog, wet.\t007.jpg\nA café.\t7.jpg",
        "007\tA dog, wet.\n7\tA café.",
        "007.jpg#0\tA dog, wet.\n7.jpg#12\tA café.",
        "My photos,\n\n" + CLEAN,
        "Photos, captions\n\n" + CLEAN,
        '# Exported 2024-01-02; "draft\n' + CLEAN + "# end\n",
        CLEAN + "file_name,text\n",
        CLEAN.replace(" ", "\xa0"),
        'image_id,text\n007,"A dog, wet."\n7.0,A café.\n',
        "sep=;\nfile_name;text\n007.jpg;A dog, wet.\n7.jpg;A café.",
        "text\tfile_name\nA dog, wet.\t007.jpg\nA café.\t7.jpg",
        'file_name, text\n007.jpg, "A dog, wet."\n7.jpg, A café. \n',
        ',id,text,comment\n0,007,"A dog, wet.",blurred\n1,7,A café.\n',
        'id,image,text\n1,photos\\007.jpg,"A dog, wet."\n2,./7.JPG,A café.\n',
        "image_id|comment_number|comment\n007.jpg|0|A dog, wet.\n7.jpg|0|A café.\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(content, read):
    assert read(content) == EXPECTED


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_csv_module_writes_is_read_back(seed, tmp_path):
    draw = random.Random(seed)
    pieces = [",", ";", "\t", "|", '"', "'", "\n", " ", "\\", "#", "NA", "0.10", "é", "雪", "\u2028", "text"]
    delimiter = draw.choice(",;\t|")
    if delimiter == "\t":  # both in one cell may be two rows with stray quotes, which is refused
        pieces.remove(draw.choice("\t\n"))
    texts = {f"{i:03}": "x".join(draw.choices(pieces, k=6)).join("<>") for i in range(10)}
    with (tmp_path / "sheet.csv").open("w", newline="", encoding=draw.choice(["utf-8", "utf-8-sig"])) as file:
        quoting = draw.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        writer.writerows([("image_id", "text"), *texts.items()])
    records = read_paragraphs(tmp_path / "sheet.csv", validation_share=0)["train"]
    assert {record.image_id: record.references for record in records} == {i: [text] for i, text in texts.items()}


@pytest.mark.parametrize(
    "content",
    [
        "file_name,text\na.jpg,One.\n./a.jpg,It's two.\n",
        "file_name,caption 1,caption 2,caption 3\na.jpg,One.,It's two.,\n",
        'file_name,captions\na.jpg,"[""One."", ""It\'s two.""]"\n',
        'file_name,captions\na.jpg,"[\'One.\'\n ""It\'s two.""]"\n',
    ],
)
def test_several_paragraphs_become_several_references(content, read):
    assert read(content) == {"a": ["One.", "It's two."]}


@pytest.mark.parametrize("seed", range(20))
def test_quotes_in_a_plain_tsv_are_text(seed, read):
    draw = random.Random(seed)
    forms = ['"Open', 'It is 12"', '"Stop" it says', 'A "big" dog', "Plain"]
    texts = {f"p{i}": draw.choice(forms) for i in range(5)}
    lines = ["image\ttext"] * (seed % 2) + [f"{name}.jpg\t{text}" for name, text in texts.items()]
    assert read("\n".join(lines), "sheet.tsv") == {name: [text] for name, text in texts.items()}


def test_a_workbook_with_two_tables_is_refused_until_one_is_hidden(tmp_path):
    book = openpyxl.Workbook()
    for sheet, text in ((book.active, "New."), (book.create_sheet("Old"), "Old.")):
        sheet.append(["a.jpg", text])
    book.save(path := tmp_path / "sheet.xlsx")
    with pytest.raises(ValueError, match="the sheets Sheet, Old all hold paragraphs"):
        read_paragraphs(path)
    book["Old"].sheet_state = "hidden"
    book.save(path)
    assert read_paragraphs(path)["train"][0].references == ["New."]


def test_json_lines_may_vary(read):
    rows = [{"file_name": "007.jpg", "text": "A dog, wet."}, {"Text": ["A café.", None], "extra": 1, "image_id": 7.0}]
    assert read("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)), "rows.jsonl") == EXPECTED


def test_flags_name_other_columns(read):
    parser = argparse.ArgumentParser()
    add_source_arguments(parser)
    assert source_options(parser.parse_args([])) == {}
    flags = ["--image_column", "Bild", "--text-column", "beschreibung", "--id_column", "nr", "--split_column", "Teil"]
    options = source_options(parser.parse_args(flags))
    content = "Nr;Bild;Beschreibung;text;Teil;split\n01;a.jpg;Ein Hund.;A dog.;test;half\n"
    assert read(content, **options) == {"01": ["Ein Hund."]}
    with pytest.raises(ValueError, match=r"sheet\.csv, row 1: among 'file_name', 'text' .* no column 'story'"):
        read(CLEAN, text_column="story")


def test_rows_that_lack_text_or_a_name_are_reported(read, caplog):
    assert read(CLEAN + "8.jpg,\n,Only text.\n") == EXPECTED | {"text-only-1": ["Only text."]}
    assert "no paragraph: 1" in caplog.messages[0] and "sheet.csv, row 4" in caplog.messages[0]
    assert "name no photo: 1" in caplog.messages[1] and "sheet.csv, row 5" in caplog.messages[1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("sheet.csv", "", "no header"),
        ("sheet.csv", "file_name,text\n", "no paragraphs"),
        ("sheet.csv", "a.jpg,A cat, asleep.\n", "row 1: there is no header, and several cells"),
        ("sheet.csv", "Bild,Inhalt\na.jpg,A cat.\n", "row 1: .* no column of paragraphs"),
        ("sheet.csv", CLEAN + '8.jpg,"A cat.\n9.jpg,It is 12"\n', "row 4: a quote opens here"),
        ("sheet.tsv", 'image\ttext\ncat\t"A cat.\nbox\tIt is 12"\n', "row 2: a quote opens here"),
        ("sheet.csv", "image,text,set\na.jpg,A cat.,Rome\nb.jpg,A dog.,Test\n", "row 3: 'set' holds both"),
        ("sheet.csv", "Title\nBild;text\na.jpg;A cat.\n", "row 2: among 'Bild', 'text' .* --image_column"),
        ("sheet.csv", "image,caption,description\n", "row 1: the columns 'caption', 'description' all fit"),
        ("sheet.csv", CLEAN + "8.jpg,A cat, asleep.\n", "row 4: 3 cells under a header of 2"),
        ("sheet.csv", CLEAN + "8.jpg,A cat.\nIt sleeps.\n", "row 5: 1 cells under a header of 2"),
        ("sheet.csv", CLEAN + '8.jpg,"A cat.\n9.jpg,A bird.\n', "row 4: a misplaced quote"),
        ("sheet.csv", CLEAN.encode("cp1252"), "not UTF-8 text near .*A caf"),
        ("sheet.csv", CLEAN + "2.35635E+06,A cat.\n", "row 4: .* format the column as text"),
        ("sheet.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("sheet.csv", CLEAN + "8.jpg," + "a" * 20_001, "row 4: .* 20,001 characters, and the limit is 20,000"),
        ("sheet.csv", "image,text,split\na.jpg,A cat.,tset\n", "row 2: the split is 'tset'"),
        ("sheet.csv", "image,text,train,test\na.jpg,A cat.,False,False\n", "row 2: none of 'train', 'test' is true"),
        ("sheet.csv", "image,text,test\na.jpg,A cat.,maybe\n", "row 2: 'test' is 'maybe'"),
        ("rows.jsonl", '{"image": "a", "text": "A cat."}\n{"image"\n', "line 2: not valid JSON"),
        ("rows.jsonl", '\n{"image": "a", "text": 5}\n', "line 2: the paragraph should be text"),
        ("rows.jsonl", '{"image": ["a", "b"], "text": "Cats."}\n', "line 1: .* is not a file name"),
        ("rows.jsonl", '{"image": "a", "text": "A \\ud83d"}\n', "line 1: .* half of a Unicode character"),
        ("rows.jsonl", '["a", "A cat."]\n', "line 1: expected an object"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_refusal_names_the_file_the_row_and_the_cause(name, content, message, read):
    with pytest.raises(ValueError, match=f"{name}.*{message}") as error:
        read(content, name)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("name", ["sheet.csv", "rows.jsonl"])
def test_an_endless_line_is_refused_without_being_read(name, tmp_path):
    with (tmp_path / name).open("wb") as file:
        file.truncate(4_000_000_000)  # a sparse file, which takes no room
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="line 1: the line is over the limit"):
            read_paragraphs(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()
