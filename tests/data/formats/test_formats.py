import bz2
import csv
import gzip
import io
import json
import lzma

import pyarrow as pa
import pytest
from data_support import parquet, read, refusal, write
from support import Recorder, public_data, stories

from overnight.data import documents
from overnight.data.formats import json_parser, opened

TEXTS = ['Zoë said "yes; no", and left.', "Two lines,\n\nand\ta tab", "中文 👍", *stories(3)]
LINES = "".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(TEXTS))


def table(header=("id", "text"), above=(), **dialect):
    buffer = io.StringIO()
    rows = [[number, text][-len(header) :] for number, text in enumerate(TEXTS)]
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows([*above, header, *rows])
    return buffer.getvalue()


def arrow(new_writer, column=TEXTS):
    sink, rows = io.BytesIO(), pa.table({"text": column})
    with new_writer(sink, rows.schema) as writer:
        writer.write_table(rows, max_chunksize=2)
    return sink.getvalue()


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


SAME_DOCUMENTS = {
    "a.jsonl": LINES,
    "UPPER.NDJSON": LINES.replace('"text"', '" Text "'),
    "windows.json": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "array.json": json.dumps([{"url": "x", "body": text} for text in TEXTS], indent=2),
    "strings.json": json.dumps(TEXTS),
    "wrapped.json": json.dumps({"version": "1", "data": [{"story": text, "n": 1} for text in TEXTS]}),
    "listed.json": json.dumps({"version": "1", "data": TEXTS}),
    "a.jsonl.gz": gzip.compress(LINES.encode()),
    "a.jsonl.bz2": bz2.compress(LINES.encode()),
    "a.jsonl.xz": lzma.compress(LINES.encode()),
    "a.jsonl.zst": zstd(LINES[:50].encode()) + zstd(LINES[50:].encode()),
    "part-00000.zst": zstd(LINES.encode()),
    "a.csv": table(),
    "excel.csv": "\ufeffsep=;\r\n" + table(delimiter=";").replace("\n", "\r\n"),
    "titled.csv": table(("Id", " CONTENT "), [["My stories, 2024"], []], delimiter=";"),
    "padded-title.csv": table(("n", "story"), [["My stories", ""], ["", ""]]),
    "title-like-a-column.csv": table(above=[["Text"]]),
    "one-column.csv": table(["text"], [["My stories"]], delimiter=";"),
    "pandas.csv": table(("", "story")),
    "spaced.csv": "id, text\n" + "".join(f'1, "{text.replace(chr(34), chr(34) * 2)}"\n' for text in TEXTS),
    "spaced-rows.csv": "id,text\n"
    + "".join(f'1, "{text.replace(chr(34), chr(34) * 2)}"\n' for text in TEXTS),
    "joined.csv": "\ufeffid,text\n\ufeff" + table(),
    "tagged.jsonl": "".join(json.dumps({"story": text, "tags": ["a"]}) + "\n" for text in TEXTS),
    "tagged.parquet": parquet({"story": TEXTS, "tags": [["a"]] * 6}),
    "a.tsv": table(delimiter="\t"),
    "a.csv.gz": gzip.compress(table().encode()),
    "a.parquet": parquet({"id": list("abcdef"), "Text": TEXTS}, row_group_size=2),
    "only-strings.parquet": parquet({"n": range(6), "story": pa.array(TEXTS).dictionary_encode()}),
    "binary.parquet": parquet({"content": [text.encode() for text in TEXTS]}),
    "stream.arrow": arrow(pa.ipc.new_stream, pa.array(TEXTS, pa.large_string())),
    "views.arrow": arrow(pa.ipc.new_stream, pa.array(TEXTS, pa.string_view())),
    "file.arrow": arrow(pa.ipc.new_file),
    "separated.txt": "\n<|endoftext|>\n".join([*TEXTS, ""]).replace("\n", "\r\n"),
    "a.txt.gz": gzip.compress(("\ufeff" + "<|endoftext|>".join(TEXTS) + "\n").encode()),
}


@pytest.mark.parametrize("name", SAME_DOCUMENTS)
def test_every_form_gives_the_same_documents(name, tmp_path):
    assert read(write(tmp_path / name, SAME_DOCUMENTS[name])) == TEXTS


@pytest.mark.parametrize("name", ["a.jsonl", "array.json", "excel.csv", "separated.txt", "windows.json"])
def test_where_a_read_ends_makes_no_difference(name, tmp_path, monkeypatch):
    monkeypatch.setattr(opened, "_CHUNK_BYTES", 7)
    assert read(write(tmp_path / name, SAME_DOCUMENTS[name])) == TEXTS


CHATS = {"id": ["a1"], "messages": [[{"role": "user", "content": "What is the text here?"}]]}
BAD_FILES = {
    "fenced.csv": (f"```csv\n{table(['text'])}```\n", "Markdown code fence"),
    "fenced.jsonl": (f"```\r\n{LINES}```\n", "Markdown code fence"),
    "chats.jsonl": (
        2 * json.dumps({key: cells[0] for key, cells in CHATS.items()}),
        "without both a question and an answer",
    ),
    "chats.parquet": (parquet(CHATS), "without both a question and an answer"),
    "page.txt.gz": ("<!DOCTYPE html>\n<html>Sign in</html>", "web page"),
    "rich.txt": (r"{\rtf1\ansi Once}", "soffice"),
    "cut.jsonl.gz": (gzip.compress(LINES.encode())[:-20], "cut short"),
    "cut.jsonl.zst": (zstd(LINES.encode())[:-20], "cut short"),
    "cut.txt.xz": (lzma.compress(LINES.encode())[:-20], "cut short"),
    "cut.parquet": (SAME_DOCUMENTS["a.parquet"][:-20], "cut short"),
    "cut.arrow": (SAME_DOCUMENTS["stream.arrow"][:-40], "cut short"),
    "cut.json": (SAME_DOCUMENTS["strings.json"][:-1], "closing bracket"),
    "cut.csv": ('id,text\n1,fine\n2,"never closed\n', "line 3"),
    "pointer.parquet": ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\n", "git lfs pull"),
    "pointer.txt": ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\n", "git lfs pull"),
    "page.csv": ("<!DOCTYPE html>\n<html>Sign in</html>", "web page"),
    "broken.jsonl": ('{"text": "a"}\n\n{"text": "b"\n{"text": "c"}\n', "line 3"),
    "comment.jsonl": ('// Stories\n{"text": "a"}\n', "no comments"),
    "commas.jsonl": ('{"text": "a"},\n{"text": "b"}\n', "comma is extra"),
    "python.jsonl": ("{'text': 'a'}\n", "double quotes"),
    "number.jsonl": ('{"text": "a"}\n{"text": 7}\n', "Line 2"),
    "deep.jsonl": ('{"text": "a", "b": ' + "[" * 300 + "]" * 300 + "}", "nested over 200"),
    "deeper.json": ("[" * 100_000, "nested over 200"),
    "columns.jsonl": ('{"title": "a", "plot": "b"}', "'title', 'plot'.\nName the one"),
    "columns.csv": ("title,plot\na,b\n", "--text-field"),
    "columns.parquet": (parquet({"a": ["x"], "b": ["y"]}), "--text-field"),
    "twice.csv": ("text,Text\na,b\n", "several columns"),
    "ragged.csv": ("id,text\n1,fine\n2,a comma, unquoted\n3,fine\n", "line 3"),
    "headless.csv": ("1,Once upon a time\n2,The end\n", "no header"),
    "not-utf8.parquet": (parquet({"text": [b"caf\xe9"]}), "UTF8"),
    "latin.txt": ("un café".encode("latin-1"), "offset 6.\nIf it is text, name its encoding with --encoding"),
    "wide.txt": ("wide text".encode("utf-16-le"), "--encoding"),
    "renamed.txt": ("%PDF-1.7", "ends in .pdf"),
    "letter.odt": ("PK\x03\x04", "soffice"),
    "empty.txt": ("", "no text"),
    "blank.jsonl": ('{"text": " "}\n{"text": null}\n', "no text"),
    "spaces.csv": ("\u00a0\n", "no text"),
    "header.csv": ("id,text\n", "no text"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(name, tmp_path):
    content, fault = BAD_FILES[name]
    message = refusal(read, write(tmp_path / name, content))
    assert name in message and fault in message


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"text": null}\n{"text": "a"}\n{"text": ""}\n{"id": 1}\n{"TEXT": "b"}\n'),
        ("a.csv", "id,text\n1,\n2,a\n3, \n\n4,\n5,b\n"),
        ("a.parquet", parquet({"text": [None, "a", "", "\n", "b"]})),
    ],
)
def test_null_and_empty_cells_are_skipped_and_counted(name, content, tmp_path):
    reporter = Recorder()
    assert read(write(tmp_path / name, content), reporter=reporter) == ["a", "b"]
    assert reporter.warnings == [f"Skipped 3 null or empty records in {tmp_path / name}."]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (",text\n0,one\n1,body\n2,three\n", ["one", "body", "three"]),
        ("n,word\n1,one\n2,content\n3,three\n", ["one", "content", "three"]),
        ('id, text\n1,"one, quoted"\n2, two\n', ["one, quoted", "two"]),
        ("id, text\n1,one\n2,  indented\n", ["one", "  indented"]),
    ],
)
def test_cells_are_not_taken_for_layout(content, expected, tmp_path):
    assert read(write(tmp_path / "a.csv", content)) == expected


def test_an_arrow_batch_is_read_in_slices(tmp_path):
    texts = [str(number) if number % 7 else None for number in range(3000)]
    rows = pa.table({"text": texts})
    with pa.ipc.new_stream(str(tmp_path / "a.arrow"), rows.schema) as writer:
        writer.write_table(rows)
    assert read(tmp_path / "a.arrow") == list(filter(None, texts))


def test_a_value_called_text_is_no_header(tmp_path):
    path = write(tmp_path / "a.csv", "kind,value\ntext,one\nimage,two\ntext,three\n")
    assert "'kind', 'value'" in refusal(read, path)


def test_what_was_inferred_or_looks_wrong_is_said_once(tmp_path, caplog):
    path, reporter = (
        write(tmp_path / "a.csv", "My list\nn,story\n1,one\n2,two\n3\n" + "4,four\n" * 5),
        Recorder(),
    )
    assert read(path, reporter=reporter) == ["one", "two", *["four"] * 5]
    assert reporter.infos == [
        f"Skipped 1 row above the header 'n,story' in {path}.",
        f"The text of {path} is taken from the only column of strings, 'story'.",
    ]
    assert f"fewer cells than the header in {path}, from line 5 on" in reporter.warnings[0]
    assert not caplog.records


def test_text_field_suits_a_table_whose_name_says_nothing(tmp_path):
    assert read(write(tmp_path / "part-0", '{"q": "why", "a": "because"}'), text_field="a") == ["because"]
    assert "none of your files" in refusal(read, write(tmp_path / "README", "Read me"), text_field="a")


def test_text_field_and_encoding_are_obeyed(tmp_path):
    path = write(tmp_path / "a.csv", "text;Réponse\nq;déjà\n".encode("cp1252"))
    assert read(path, text_field="réponse", encoding="Windows-1252") == ["déjà"]
    assert "no column 'other'" in refusal(read, path, text_field="other", encoding="cp1252")
    assert read(write(tmp_path / "a.txt", "déjà\r\n".encode("utf-16")), encoding="utf-16") == ["déjà\n"]
    assert "no encoding 'hex'" in refusal(read, path, encoding="hex")


def test_an_encoding_that_the_file_contradicts_is_refused(tmp_path):
    path = write(tmp_path / "a.txt", "\ufeffdéjà")
    assert "a.txt begins with the byte-order mark of UTF-8" in refusal(read, path, encoding="cp1252")
    assert read(path, encoding="UTF-8-SIG") == ["déjà"]


def test_unquoted_tabs_and_half_surrogates(tmp_path):
    assert read(write(tmp_path / "a.tsv", 'id\ttext\n1\t"No," she said\n')) == ['"No," she said']
    reporter = Recorder()
    assert read(write(tmp_path / "a.jsonl", r'{"text": "a\ud83d"}'), reporter=reporter) == ["a\ufffd"]
    assert "surrogate" in reporter.warnings[0]


def test_the_separator_is_text_outside_plain_text_files(tmp_path):
    assert read(write(tmp_path / "a.py", 'end = "<|endoftext|>"')) == ['end = "<|endoftext|>"']


def test_an_offset_counts_from_the_start_of_a_large_file(tmp_path):
    path = write(tmp_path / "a.txt", "\ufeff".encode() + "é ".encode() * 500_000 + b"\xff")
    assert "offset 1500003" in refusal(read, path)


def test_a_record_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(json_parser, "MAX_RECORD", 1_500_000)
    path = write(tmp_path / "a.jsonl", '{"text": "a"}\n{"text": "' + "a" * 4_000_000)
    assert "line 2" in refusal(read, path) and "over the limit" in refusal(read, path)


def test_a_long_document_is_cut_at_the_same_places_in_every_format(tmp_path):
    from overnight.data.formats import read_file

    text = "\n".join(stories(4000)) + "中文。" * 200_000
    cuts = []
    for name, content in {"a.txt": text, "a.jsonl": json.dumps({"text": text})}.items():
        batches = list(read_file(opened.Opened(name, io.BytesIO(content.encode()))))
        assert list(documents.whole_documents(batches)) == [text]
        cuts.append([batch.size for batch in batches])
    assert cuts[0] == cuts[1] and len(cuts[0]) == 3


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("tinystories.txt", 2317),
        ("c4-sample.json.gz", 1000),
        ("fineweb-10.parquet", 10),
        ("fineweb-edu-150.csv", 150),
        ("wiki-valid.parquet", 64),
        ("benchmarks/lambada.jsonl", 5153),
        ("books/journey-to-the-west.txt", 1),
    ],
)
def test_public_files(name, count):
    assert len(read(public_data(name))) == count


def test_public_books():
    (moby_dick,) = read(public_data("books/moby-dick.txt"))
    assert moby_dick == public_data("books/moby-dick.txt").read_text("utf-8-sig")
    assert "offset 766" in refusal(read, public_data("books/don-quijote-latin1.txt"))
    assert "Quijote" in read(public_data("books/don-quijote-latin1.txt"), encoding="latin-1")[0]
