import pytest
from data_support import read, refusal, write
from support import Recorder

SPEECH = ['"Stop, she said.', "He did not.", 'She said: stop!"', "The end."]


def rows(texts, form="{n}\t{text}\n"):
    return "".join(form.format(n=n, text=text) for n, text in enumerate(texts, 1))


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("id\ttext\n", "{n}\t{text}\n"),
        ("text\tlabel\n", "{text}\tgood\n"),
        ("who\ttext\tn\n", "Ann Lee\t{text}\t{n}\n"),
        ("id\ttext\n", "s{n}\t{text}\n\n"),
    ],
)
@pytest.mark.parametrize("texts", [SPEECH, SPEECH[:2], ['"Whole"', 'Say "no"'], ["x" * 5000] * 70 + SPEECH])
def test_quotation_marks_in_a_tsv_without_quoting_are_text(header, form, texts, tmp_path):
    assert read(write(tmp_path / "a.tsv", header + rows(texts, form))) == texts


def test_quotation_marks_do_not_join_the_cells_of_a_line(tmp_path):
    path = write(tmp_path / "a.tsv", 'q\ta\n"Stop\the said"\nWhy\tBecause\n')
    assert read(path, text_field="a") == ['he said"', "Because"]


def test_a_tsv_that_has_shown_its_quoting_keeps_it(tmp_path):
    start, reporter = 'id\ttext\n0\t"A ""real"" quote"\n', Recorder()
    assert len(read(write(tmp_path / "a.tsv", start + rows(SPEECH)), reporter=reporter)) == 3
    assert "look like rows, from line 3 on" in reporter.warnings[0]
    assert "line 3" in refusal(read, write(tmp_path / "b.tsv", start + '1\t"cut short\n'))


def test_a_stray_quotation_mark_in_a_csv_is_named(tmp_path):
    reporter = Recorder()
    assert (
        len(read(write(tmp_path / "a.csv", "id,text\n" + rows(SPEECH, "{n},{text}\n")), reporter=reporter))
        == 2
    )
    assert "look like rows, from line 2 on" in reporter.warnings[0]


def test_a_repeated_header_is_counted(tmp_path):
    reporter = Recorder()
    assert read(write(tmp_path / "a.csv", "id,text\n1,a\nid,text\n2,b\n"), reporter=reporter) == ["a", "b"]
    assert "1 repeat of the header" in reporter.infos[0]
