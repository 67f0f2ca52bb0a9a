"""Documents among a run's sources: through the worker processes, the extraction cache and the settings."""

import bz2
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conversation_support import write_faq
from data_support import prepare, read, refusal, training_documents, write
from document_support import LOCKED_PDF, SCAN, column, docx, paragraph, pdf
from support import Recorder, stories

import overnight
from overnight import files
from overnight.config import DataSettings, Settings
from overnight.data import documents
from overnight.data.extraction import pool, store
from overnight.data.sources import estimate
from overnight.data.sources.corpus import resolve_corpus

PAGE = "<html><body><p class='x'>A page.</p></body></html>"
NOTE = "---\ntitle: A note\ntags:\n  - a\n---\n\nA note."
ENVELOPE = "From ann@example.com Mon May  3 10:00:00 2021\nSubject: Hi\n\n"


@pytest.fixture
def folder(tmp_path):
    contents = {
        "a.md": NOTE,
        "b.PDF": pdf(column("A paper.")),
        "c.docx": docx(paragraph("A letter.")),
        "~$c.docx": "lock",
        "d.html": PAGE,
        "d_files/app.js": "let x",
        "Inbox": f"{ENVELOPE}A mail.\n",
    }
    for name, content in contents.items():
        write(tmp_path / "text" / name, content)
    return tmp_path / "text"


@pytest.fixture
def started(monkeypatch):
    """The worker processes that have been started."""
    processes, real = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: processes.append(real(*a, **k)) or processes[-1])
    return processes


def test_a_folder_is_extracted_once_and_each_unreadable_file_is_named(folder, started):
    for name, content in {"e.pdf": SCAN, "f.pdf": LOCKED_PDF, "g.epub": b"PK"}.items():
        write(folder / name, content)
    expected, told = ["A mail.", "A note.", "A paper.", "A letter.", "A page."], Recorder()
    assert read(folder, reporter=told, workers=2) == expected
    assert len(started) == 2 and all(process.poll() is not None for process in started)
    for name, reason in {"e.pdf": "ocrmypdf", "f.pdf": "password", "g.epub": "damaged"}.items():
        assert sum(name in warning and reason in warning for warning in told.warnings) == 1

    assert read(folder, reporter=(again := Recorder())) == expected and again.warnings == told.warnings
    assert read(folder / "b.PDF", f"{folder}/*.docx") == ["A paper.", "A letter."]
    assert read(folder, keep_markup=True) == ["A mail.", NOTE, "A paper.", "A letter.", PAGE, "let x"]
    assert "The input gives no text" in refusal(read, folder / "e.pdf")
    assert "Most of the input" in refusal(read, f"{folder}/*.pdf", folder / "a.md")
    assert read(folder / "e.pdf", folder / "a.md") == ["A note."]
    assert "--encoding is for" in refusal(read, folder / "b.PDF", encoding="cp1252")
    assert len(started) == 2

    write(folder / "c.docx", docx(paragraph("A longer letter.")))
    for entry in (files.home() / "extracted").iterdir():
        if b"A paper." in entry.read_bytes():
            os.truncate(entry, entry.stat().st_size - 1)
    assert read(folder / "b.PDF", folder / "c.docx", workers=1) == ["A paper.", "A longer letter."]


def test_a_file_that_kills_its_reader_costs_only_itself(folder, started, monkeypatch):
    real = pool.Pool._process

    def dying(self, job):
        process = real(self, job)
        if job.name.endswith(".PDF"):
            process.kill()
        return process

    monkeypatch.setattr(pool.Pool, "_process", dying)
    told = Recorder()
    assert read(folder / "b.PDF", folder / "c.docx", reporter=told, workers=1) == ["A letter."]
    assert "b.PDF (its reader crashed" in told.warnings[0]


def test_a_mailbox_is_shared_out_in_parts_and_sized_from_a_few(tmp_path, monkeypatch):
    texts = [*stories(40), "Long. " * 600 + "End.", "Last."]
    mailbox = write(tmp_path / "a.mbox", "".join(f"{ENVELOPE}{text}\n\n" for text in texts))
    monkeypatch.setattr(pool, "MAILBOX_PART_BYTES", 300)
    monkeypatch.setattr(estimate, "_SAMPLE_BYTES", 100)
    corpus = resolve_corpus(DataSettings(sources=[mailbox], workers=1), Recorder())
    assert corpus.text_bytes == pytest.approx(sum(map(len, texts)), rel=0.6)
    assert read(mailbox, workers=1) == texts


def test_without_the_extra_markup_is_refused(folder, monkeypatch):
    from overnight.launch.ssh.bundle import requirements

    def host_gets_it(source):
        data = resolve_corpus(DataSettings(sources=[source]), Recorder()).absolute
        return any(line.startswith("pypdfium2") for line in requirements(Settings(data=data)))

    assert host_gets_it(folder) and not host_gets_it(folder / "a.md")
    monkeypatch.setitem(sys.modules, "trafilatura", None)
    cues = write(folder.parent / "a.srt", "1\n00:00:01,000 --> 00:00:02,000\nHello.\n")
    for source in (folder, folder / "d.html", folder / "Inbox", cues):
        assert "with all the markup" in (refused := refusal(read, source)) and '"pypdfium2' in refused
    assert read(folder, extract=False) == [f"{ENVELOPE}A mail.\n", "A note.", PAGE, "let x"]
    assert read(folder / "d.html", keep_markup=True) == [PAGE]
    for name in ("Inbox", "d.html"):
        files.remove(folder / name)
    corpus, told = resolve_corpus(DataSettings(sources=[folder]), Recorder()), Recorder()
    assert read(folder, reporter=told) == ["A note.", "let x"]
    (warning,) = told.warnings
    assert "`documents` extra" in warning and "skips 2 documents" in warning and '"pypdfium2' in warning
    for source, settings in [(folder / "b.PDF", {}), (f"{folder}/*.docx", {}), (folder, {"extract": True})]:
        assert "`documents` extra" in refusal(read, source, **settings)
    assert not host_gets_it(folder)
    files.remove(folder / "d_files")
    assert "Most files" in refusal(read, folder)
    # A host that has the extra reads the same text under these settings.
    monkeypatch.undo()
    assert corpus.absolute.extract is False and read(folder, extract=False) == ["A note."]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeff---\r\ntitle: A\r\n# remark\r\ntags: [a,\r\n  b]\r\n...\r\nText.", "Text."),
        ('+++\ntitle = "A"\n+++\n\n# Text\n\n---\na: b\n---\n', "# Text\n\n---\na: b\n---\n"),
        ("---\n---\nText.", "Text."),
        ("---\n\nA motto between rules.\n\n---\nText.", None),
        ("---\n# A heading\n---\nText.", None),
        ("---\ntitle: never closed", None),
        ("---\nTitle: A\n---\nText.", "Text."),
        ("---\ndate created: 3 May\n---\nText.", "Text."),
        ("---\nsidebar_position: 2\n---\nText.", "Text."),
        ("---\nChapter one: the ferry leaves\n---\nText.", None),
        ("---\nAnna: Who is there?\nBen: Only me.\n---\nText.", None),
        ("---\n\nnote: it was late\n\n---\nText.", None),
        ("---\n第一章: 渡し船\n---\nText.", None),
        ("+++\nA motto between rules.\n+++\nText.", None),
    ],
)
def test_front_matter(tmp_path, text, expected):
    assert read(write(tmp_path / "a.md", text)) == [expected or text]
    assert read(write(tmp_path / "a.yaml", "---\na: b\n---\nc: d")) == ["---\na: b\n---\nc: d"]


def test_each_line_is_a_document(tmp_path):
    names = [f"name{number}" for number in range(200)]
    path = write(
        tmp_path / "names.txt", "\ufeff" + " \r\n".join(names[:100]) + "\r\n \r\n" + "\n".join(names[100:])
    )
    cache = prepare(path, lines=True, tokenizer="char")
    assert sorted([*training_documents(cache), *cache.validation_documents()]) == sorted(names)
    assert "data.lines" in refusal(prepare, path, lines=True, out=prepare(path, tokenizer="char").path)
    assert read(write(tmp_path / "a.jsonl", '{"text": "a\\r\\nb"}\n{"text": "c"}'), lines=True) == [
        "a",
        "b",
        "c",
    ]


def test_lines_are_whole_where_a_large_file_is_cut_into_pieces(tmp_path):
    lines = [f"{number} words on a line" for number in range(60_000)]
    lines.insert(5, "long " * (documents.PIECE_BYTES // 2) + "line")
    assert read(write(tmp_path / "a.txt", "\n".join(lines)), lines=True) == lines


def test_a_cache_made_without_the_extra_is_verified_by_the_same_command(folder, tmp_path):
    options, told = {"out": tmp_path / "cache", "tokenizer": "char"}, Recorder()
    made = overnight.prepare(folder, settings={"data.extract": False}, **options)
    assert overnight.prepare(folder, reporter=told, **options) == made
    assert any("without reading documents" in warning for warning in told.warnings)


def test_documents_beside_conversations_are_skipped_aloud(tmp_path):
    table, told = write_faq(tmp_path / "faq.csv"), Recorder()
    paper = write(tmp_path / "a.pdf", pdf(column("A paper.")) + b"%\xff" * table.stat().st_size)
    assert read(tmp_path, conversations=True, reporter=told) == read(table, conversations=True)
    assert "a.pdf is a document, not conversations" in told.warnings[0]
    assert "is a document, not conversations" in refusal(read, paper, conversations=True)


def test_refusals_name_their_cause(tmp_path):
    text, scan = write(tmp_path / "a.txt", stories(1)[0]), write(tmp_path / "a.pdf", SCAN)
    cells = [{"cell_type": "markdown", "source": ["A long line of prose.\n", "And another."]}] * 3
    notebook = write(tmp_path / "a.ipynb", json.dumps({"cells": cells}))
    assert "--valid gives no text. Skipped 1 file with no text layer" in refusal(prepare, text, valid=[scan])
    assert "data.keep_markup is for" in refusal(overnight.prepare, text, settings={"data.keep_markup": True})
    assert read(text, keep_markup=True) == stories(1)  # `eval --text` reads so, after a run that had it.
    assert "--encoding is for" in refusal(read, notebook, encoding="cp1252")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "trafilatura", None)
        assert "`documents` extra" in refusal(read, notebook)


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("wiki.xml", '<mediawiki xmlns="x"><page><text>Olm</text></page></mediawiki>', "a MediaWiki dump"),
        ("wiki.xml.bz2", bz2.compress(b"<mediawiki><page/></mediawiki>"), "a MediaWiki dump"),
        ("blog.rss", '<?xml version="1.0"?>\n<!-- An export -->\n<rss><channel/></rss>', "an RSS feed"),
        (
            "notes.xml",
            "<!DOCTYPE x [<!ENTITY a 'b'>]><n:notes>A.</n:notes>".encode("utf-16"),
            "root is <notes>",
        ),
    ],
)
def test_xml_is_named_and_not_learned(tmp_path, name, content, what):
    refused = refusal(read, write(tmp_path / name, content))
    assert "XML" in refused and what in refused and "data.keep_markup=true" in refused


def test_xml_in_a_folder_is_skipped_unless_it_is_a_page_or_asked_for(tmp_path):
    contents = {"a.py": "pass", "b.xml": f"<?xml version='1.0'?>{PAGE}", "pom.xml": "<project/>"}
    for name, content in contents.items():
        write(tmp_path / "code" / name, content)
    assert read(tmp_path / "code", reporter=(told := Recorder()), workers=1) == ["pass", "A page."]
    assert "pom.xml" in told.warnings[0]
    assert read(tmp_path / "code", keep_markup=True) == list(contents.values())


def test_extracted_text_is_private_and_goes_when_its_caches_have(tmp_path, monkeypatch):
    monkeypatch.setenv("OVERNIGHT_HOME", str(tmp_path / "home"))

    def holders(text):
        return [entry for entry in store.folder().iterdir() if text in entry.read_bytes()]

    def prepared(source, **options):
        return Path(overnight.prepare(source, tokenizer="char", **options).cache)

    store.folder().mkdir(mode=0o755, parents=True)
    secret, other = (
        write(tmp_path / f"{name}.html", f"<p>{name} words.</p>") for name in ("Secret", "Other")
    )
    caches = [prepared(secret), prepared(secret, out=tmp_path / "cache")]
    assert os.name == "nt" or not any(
        each.stat().st_mode & 0o077 for each in [store.folder(), *store.folder().iterdir()]
    )
    for cache in caches:
        assert holders(b"Secret words")
        files.remove(cache)
        prepared(other)
    assert not holders(b"Secret") and holders(b"Other words")

    read(secret)  # No cache comes of this.
    for entry in store.folder().iterdir():
        os.utime(entry, (0, 0))
    prepared(other)
    assert not holders(b"Secret") and holders(b"Other words")
