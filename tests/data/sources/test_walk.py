import json
import shlex

import pytest
from data_support import read, refusal, write
from support import Recorder, posix_only

from overnight.files import REPORT_MARK


@posix_only
@pytest.mark.parametrize("source", ["lp", "lp/**/*.txt", "lp/**", "lp/*", "lp/**/**/*.txt", "l*/**/s.*"])
def test_links_give_each_file_once(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "outside.txt", "outside")
    write(tmp_path / "lp" / "s.txt", "once")
    (tmp_path / "lp" / "a").mkdir()
    links = {"a/up": "..", "a/up2": "..", "a/out": "../..", "b": "a", "a/s.txt": "../s.txt", "self": "self"}
    for name, target in links.items():
        (tmp_path / "lp" / name).symlink_to(target)
    reporter = Recorder()
    assert read(source, reporter=reporter) == ["once"]
    assert "circular links" in reporter.warnings[0] and "repeated file" in reporter.warnings[0]


def test_a_glob_passes_over_what_a_folder_does_unless_it_spells_it_out(tmp_path):
    for name in ("a.js", "node_modules/b.js", ".git/c.js", "env/d.js", "env/pyvenv.cfg", "__MACOSX/e.js"):
        write(tmp_path / name, name)
    assert read(tmp_path) == read(tmp_path / "**" / "*.js") == read(tmp_path / "*") == ["a.js"]
    assert read(tmp_path / "node_modules" / "*.js") == ["node_modules/b.js"]


@pytest.mark.parametrize("source", ["my tunes [old]", "my tunes*/*"])
def test_a_glob_that_names_a_suffix_reads_it_and_the_refusal_gives_that_glob(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in {"a.ABC": "X:1", "reels/b.ABC": "X:2", "c.png": "\0", "d.odt": "PK"}.items():
        write(tmp_path / "my tunes [old]" / name, content)
    (pattern,) = shlex.split(refusal(read, source).partition("glob: ")[2])
    assert read(pattern) == ["X:1", "X:2"]
    assert "soffice" in refusal(read, "my*/*.odt")


@pytest.mark.parametrize("pattern", ["", "**/*"])
def test_our_reports_and_exports_are_passed_over_and_counted(pattern, tmp_path):
    write(tmp_path / "page.html", "<p>Mine</p>")
    report = write(tmp_path / "compared.html", b"<!doctype html>" + REPORT_MARK)
    for name in ("config.json", "README.md", "merges.txt", "model.safetensors"):
        write(tmp_path / "model" / name, '{"text": "not mine"}')
    write(tmp_path / "model" / "notes.md", "Mine too")
    write(tmp_path / "tokenizer.json", '{"added_tokens": [{"content": "<|endoftext|>"}]}')
    reporter = Recorder()
    assert sorted(read(tmp_path / pattern, reporter=reporter)) == ["Mine", "Mine too"]
    assert "1 overnight report" in reporter.warnings[0] and "4 model files" in reporter.warnings[0]
    assert len(read(report, keep_markup=True)) == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"id": "doc-1"},
        {"id": "doc-1", "source": "common-crawl"},
        {"docId": "a"},
        {"what": "https://example.org/1"},
        {"n": 1},
    ],
)
def test_tables_of_ids_are_passed_over_however_large(fields, tmp_path):
    row = json.dumps(fields | {"attributes": {"length": [[0, 5, 5]]}}) + "\n"
    ids = write(tmp_path / "attributes" / "a.jsonl", row * 50)
    assert "--text-field" in refusal(read, tmp_path) and "--text-field" in refusal(read, ids)
    write(tmp_path / "documents" / "a.jsonl", '{"id": "doc-1", "text": "Words"}')
    reporter = Recorder()
    assert read(tmp_path, reporter=reporter) == ["Words"]
    assert "Skipped 1 JSON or table file" in reporter.warnings[0]


def test_words_without_spaces_are_no_ids(tmp_path):
    assert read(write(tmp_path / "a.csv", "n,smiles\n1,CC(=O)O\n2,c1ccccc1\n")) == ["CC(=O)O", "c1ccccc1"]
    assert read(write(tmp_path / "b.csv", "id\nab\ncd\n"), text_field="id") == ["ab", "cd"]


def test_a_glob_may_lead_through_a_folder_with_brackets(tmp_path):
    write(tmp_path / "notes [2024]" / "a.txt", "one")
    assert read(tmp_path / "notes [2024]" / "*.txt") == ["one"]
