import gzip
import os

import pyarrow as pa
import pytest
from data_support import parquet, prepare, read, refusal, write
from support import Recorder, posix_only, stories, write_jsonl

from overnight.config import DataSettings
from overnight.data.parallel import allowed_cores
from overnight.data.sources.catalogue import catalogue
from overnight.data.sources.corpus import resolve_corpus


def resolve(*sources, **settings):
    return resolve_corpus(DataSettings(sources=sources, **settings), Recorder())


def test_a_folder_gives_its_text_in_order_and_counts_the_rest(tmp_path):
    named = {"b.md": "b", "a.TXT": "a", "README": "read me", "sub/c.py": "c", ".git/HEAD": "no", ".env": "no"}
    write(tmp_path / "desktop.ini", "[.ShellClassInfo]".encode("utf-16"))
    others = {
        "x.png": "\0",
        "y.png": "\0",
        "program": "\0",
        "paper.odt": "PK",
        "sub/package.json": '{"a": 1}',
    }
    for name, content in (named | others).items():
        write(tmp_path / name, content)
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    write(tmp_path / "long.txt", "long " * 10)
    reporter = Recorder()
    assert read(tmp_path, reporter=reporter) == ["read me", "a", "b", "long " * 10, "c"]
    assert "Skipped 4 files" in reporter.warnings[0] and "2 .png" in reporter.warnings[0]
    assert "soffice" in reporter.warnings[0] and "package.json" in reporter.warnings[1]


def test_a_folder_that_is_mostly_a_table_without_text_is_refused(tmp_path):
    write(tmp_path / "README.md", "About")
    write(tmp_path / "data.csv", "english,french\n" + "why,pourquoi\n" * 10)
    assert "--text-field" in refusal(read, tmp_path)


def test_a_folder_without_text_says_what_it_holds(tmp_path):
    assert "no text files" in refusal(read, tmp_path)
    write(tmp_path / "a.odt", "PK")
    assert "soffice" in refusal(read, tmp_path)


def test_a_folder_that_datasets_saved(tmp_path):
    write(tmp_path / "dataset_info.json", '{"description": "not a document"}')
    write(tmp_path / "state.json", '{"_fingerprint": "abc"}')
    rows = pa.table({"text": ["one", "two"]})
    for name in ("data-00000-of-00001.arrow", "cache-1234.arrow"):
        with pa.ipc.new_stream(str(tmp_path / name), rows.schema) as writer:
            writer.write_table(rows)
    assert read(tmp_path) == ["one", "two"]


def test_an_empty_source_or_download_is_refused_among_others(tmp_path):
    full = write(tmp_path / "a.txt", "text")
    assert "no text in " + str(tmp_path / "b.txt") in refusal(read, full, write(tmp_path / "b.txt", ""))
    assert read(tmp_path) == ["text"]
    write(tmp_path / "c.parquet", "")
    assert "c.parquet cannot be read: it has no bytes" in refusal(read, tmp_path)


def test_a_cache_inside_its_source_is_not_read(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", stories(30))
    cache = prepare(tmp_path, out=tmp_path / "cache")
    assert read(tmp_path) == stories(30)
    assert "is a token cache" in refusal(read, tmp_path, cache.path)


def test_a_glob_passes_over_runs_and_caches(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", stories(30))
    prepare(tmp_path, out=tmp_path / "cache")
    for name in ("config.yaml", "run.json", "metrics.jsonl", "checkpoints/step-1/state.json"):
        write(tmp_path / "runs" / "first" / name, '{"event": "step"}')
    assert read(tmp_path / "**" / "*.json*") == stories(30)
    assert "outside runs and caches" in refusal(read, tmp_path / "**" / "*.yaml")


def test_globs_and_paths_that_look_like_them(tmp_path, monkeypatch):
    folder = tmp_path / "notes [old]"
    for name in ("a[1].txt", "a1.txt", "deep/er/b.txt"):
        write(folder / name, name)
    monkeypatch.chdir(folder)
    assert read("a[1].txt") == ["a[1].txt"]
    assert read("a?.txt", "**/b.txt", "./a1.txt") == ["a1.txt", "deep/er/b.txt"]
    recorded = resolve("a?.txt", "deep").absolute.sources
    assert "No file matches" in refusal(read, "*.md")
    monkeypatch.chdir(tmp_path)
    assert read(*recorded) == ["a1.txt", "deep/er/b.txt"]


def test_a_missing_source_suggests_the_nearest(tmp_path):
    assert "Did you mean shakespeare?" in refusal(resolve, "Shakespear")
    path = write(tmp_path / "stories.txt", "text")
    assert f"Did you mean {path}?" in refusal(resolve, tmp_path / "storeis.txt")


@posix_only
def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "pipe" in refusal(resolve, tmp_path / "pipe")


def test_an_option_that_would_do_nothing_is_refused(tmp_path):
    assert "--text-field" in refusal(resolve, write(tmp_path / "a.txt", "text"), text_field="body")
    assert "--encoding" in refusal(
        resolve, write(tmp_path / "a.parquet", parquet({"text": ["a"]})), encoding="latin1"
    )


def test_documents_takes_the_first_that_differ(tmp_path):
    first, second = write_jsonl(tmp_path / "a.jsonl", "aaba"), write_jsonl(tmp_path / "b.jsonl", "bcde")
    assert read(first, second, documents=4) == list("abcd")
    assert resolve(first, second, documents=4).text_bytes == 4
    reporter = Recorder()
    prepare(write_jsonl(tmp_path / "c.jsonl", stories(20) * 2), documents=30, reporter=reporter)
    assert reporter.warnings == ["The sources hold only 20 different documents."]


@pytest.mark.parametrize("form", ["jsonl.gz", "parquet"])
def test_the_size_of_a_large_file_is_estimated(form, tmp_path):
    documents = [f"{number} {text}" for number in range(300) for text in stories(100)[:100]]
    lines = "".join(f'{{"text": "{text}", "other": "{"x" * 200}"}}\n' for text in documents)
    content = parquet({"text": documents}) if form == "parquet" else gzip.compress(lines.encode(), 1)
    size = sum(len(text.encode()) for text in documents)
    assert resolve(write(tmp_path / f"a.{form}", content)).text_bytes == pytest.approx(size, rel=0.15)


def test_the_standard_library_needs_no_download():
    corpus = resolve("Python_Stdlib")
    names = [file.name for file in corpus.sources[0].files]
    assert os.__file__ in names and not any("/test/" in name or "site-packages" in name for name in names)
    assert (corpus.name, corpus.remote, corpus.absolute.sources) == (
        "python-stdlib",
        False,
        ["python-stdlib"],
    )
    assert len(read("python-stdlib")) > 500


def test_the_catalogue_answers_without_the_network(monkeypatch):
    monkeypatch.setattr("socket.socket.connect", None)
    assert len(catalogue()) == 18
    for name in catalogue():
        assert resolve(name.upper()).text_bytes > 100_000
    fineweb = resolve("fineweb-edu")
    assert (fineweb.vocab_size, fineweb.licences) == (32_768, ["fineweb-edu: ODC-By 1.0"])
    files, size = fineweb.download_bytes(3_640_000_000)
    assert files == 5 + 1 and size == pytest.approx(5 * 2.15e9 + 0.54e9, rel=0.01)
    assert fineweb.download_bytes(5_000_000)[1] < 50e6
    assert resolve("c4").tokenizer.startswith("TinyLlama/")


@pytest.mark.parametrize(
    ("files", "most"),
    [
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu.max": "1600000 100000\n"}, 16),
        ({"cpu.max": "max 100000\n"}, 128),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 128),
    ],
)
def test_cores_are_those_of_the_quota(files, most, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(128), raising=False)
    for name, content in files.items():
        write(tmp_path / name, content)
    assert allowed_cores(tmp_path) == most
