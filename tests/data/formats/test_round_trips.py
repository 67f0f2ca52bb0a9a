"""Seeded records, written in every layout with the wrappers, quotes and side fields of real files."""

import csv
import gzip
import io
import json
import random

import pyarrow as pa
import pytest
from data_support import parquet, read, write

SEEDS = 20
WORDS = ['"', '""', '"Stop', 'said."', ",", ";", "|", "\\", "{", "}", "[1]", "'", "7", "text", "null", "Zoë"]
WORDS += ["中文", "👍", "हिन्दी", "\u2028", "\x0c", "#", "the", "miller", "sold", "a", "boat"]


def sentence(rng, extra=()):
    words = rng.choices([*WORDS, *extra], k=rng.randint(1, 12))
    words.insert(rng.randint(0, len(words)), "once upon")
    return " ".join(words)


def table(rng, names, extra):
    """Return rows with text under `names` and some side fields, and the documents that they stand for."""
    sides = {
        "id": lambda n: n,
        "url": lambda n: f"https://example.org/{n}",
        "title": lambda n: sentence(rng),
        "score": lambda n: rng.random(),
        "lang": lambda n: "en",
    }
    order = [*names, *rng.sample(sorted(sides), rng.randint(1, 4))]
    rng.shuffle(order)
    rows = [
        {name: sides[name](n) if name in sides else sentence(rng, extra) for name in order}
        for n in range(rng.randint(2, 12))
    ]
    return rows, ["\n\n".join(row[name] for name in names) for row in rows]


def columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def dumped(rng, value):
    return json.dumps(value, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5)


def wrapped(rng, rows):
    beside = [
        ("content", "Posts"),
        ("version", 2),
        ("tags", ["x", "y"]),
        ("users", [{"name": "Ann Lee"}, {"name": "Bo"}]),
        ("meta", {"body": "An export", "pages": [1, 2]}),
    ]
    value = rows
    for key in rng.sample(["data", "posts", "hits", "Feed"], rng.randint(1, 2)):
        items = [(key, value), *rng.sample(beside, rng.randint(0, 4))]
        rng.shuffle(items)
        value = dict(items)
    return dumped(rng, value)


def telegram(rng, rows):
    def spans(text):
        cut = rng.randrange(len(text))
        return rng.choice([text, [text[:cut], {"type": "bold", "text": text[cut:]}]])

    texts = {"text", "content", "body", "instruction", "output"}
    messages = [{k: spans(v) if k.lower() in texts else v for k, v in row.items()} for row in rows]
    return dumped(rng, {"name": "A chat", "id": 5, "messages": messages})


def delimited(rng, rows, delimiter):
    buffer = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    writer = csv.writer(
        buffer, delimiter=delimiter, quoting=quoting, lineterminator=rng.choice(["\n", "\r\n"])
    )
    writer.writerows([*rng.choice([[], [["My stories"], []]]), rows[0], *(row.values() for row in rows)])
    return rng.choice(["", "\ufeff"]) + buffer.getvalue()


def unquoted(rng, rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in [rows[0], *(row.values() for row in rows)])


def arrow(rng, rows):
    sink, batch = io.BytesIO(), pa.Table.from_pylist(rows)
    with rng.choice([pa.ipc.new_stream, pa.ipc.new_file])(sink, batch.schema) as writer:
        writer.write_table(batch, max_chunksize=3)
    return sink.getvalue()


def lines(rng, rows):
    return "".join(json.dumps(row | {"tags": ["a"]}, ensure_ascii=rng.random() < 0.5) + "\n" for row in rows)


LAYOUTS = {
    "lines.jsonl": lines,
    "lines.jsonl.gz": lambda rng, rows: gzip.compress(lines(rng, rows).encode()),
    "pages.jsonl": lambda rng, rows: lines(rng, [{"data": rows[:1], "next": "/2"}, {"data": rows[1:]}]),
    "array.json": dumped,
    "wrapped.json": wrapped,
    "telegram.json": telegram,
    "by-id.json": lambda rng, rows: dumped(rng, {f"post-{n}": row for n, row in enumerate(rows)}),
    "lists.json": lambda rng, rows: dumped(rng, columns(rows)),
    "pandas-columns.json": lambda rng, rows: dumped(
        rng, {name: dict(enumerate(cells)) for name, cells in columns(rows).items()}
    ),
    "pandas-index.json": lambda rng, rows: dumped(rng, dict(enumerate(rows))),
    "pandas-split.json": lambda rng, rows: dumped(
        rng, {"columns": [*rows[0]], "index": [*range(len(rows))], "data": [[*row.values()] for row in rows]}
    ),
    "pandas-table.json": lambda rng, rows: dumped(
        rng, {"schema": {"fields": [{"name": name, "type": "string"} for name in rows[0]]}, "data": rows}
    ),
    "quoted.csv": lambda rng, rows: delimited(rng, rows, rng.choice(",;|")),
    "quoted.tsv": lambda rng, rows: delimited(rng, rows, "\t"),
    "unquoted.tsv": unquoted,
    "a.parquet": lambda rng, rows: parquet(columns(rows), row_group_size=rng.randint(1, 9)),
    "a.arrow": arrow,
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_records_are_read_back_as_they_were_written(name, tmp_path):
    for seed in range(SEEDS):
        rng = random.Random(seed)
        fields = rng.choice([None, ["instruction", "output"]])
        names = fields or [rng.choice(["text", "Content", "body"])]
        rows, documents = table(rng, names, [] if name == "unquoted.tsv" else ["\n", "\n\n", "\t"])
        path = write(tmp_path / name, LAYOUTS[name](rng, rows))
        assert read(path, text_field=fields) == documents, f"seed {seed}"


def test_plain_text_is_read_back_as_it_was_written(tmp_path):
    for seed in range(SEEDS):
        rng = random.Random(seed)
        documents = [sentence(rng, ["\n", "\t"]).strip() for _ in range(rng.randint(2, 9))]
        text = rng.choice(["<|endoftext|>", "\n<|endoftext|>\n"]).join(documents)
        text = rng.choice(["", "\ufeff"]) + text.replace("\n", rng.choice(["\n", "\r\n", "\r"]))
        assert read(write(tmp_path / "a.txt", text)) == documents, f"seed {seed}"
