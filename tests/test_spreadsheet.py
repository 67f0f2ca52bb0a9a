import csv
import re
import tempfile
from pathlib import Path

from hypothesis import example, given
from hypothesis import strategies as st

from overnight.spreadsheet import write_csv

PIECES = [*'=+-@,;\t\r\n "a1', "\N{FULLWIDTH EQUALS SIGN}"]


def read_back(rows, delimiter=","):
    with tempfile.TemporaryDirectory() as folder:
        write_csv(path := Path(folder, "table.csv"), rows)
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.reader(file, delimiter=delimiter))


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), min_size=2, max_size=3))
@example(["=1+1", " @SUM(A1)", "a;-1+1", "a\r+1"])
def test_no_cell_is_a_formula_whatever_the_separator_and_no_text_is_lost(cells):
    for delimiter in ",;\t":
        for row in read_back([cells], delimiter):
            assert not any(re.match(r"\s*[-=+@\uff1d]", cell) for cell in row)
    (row,) = read_back([cells])
    assert [cell.replace("'", "") for cell in row] == cells


def test_numbers_and_ordinary_text_are_left_alone():
    assert read_back([[-1.5, 2e-9, None, "a-b=c"]]) == [["-1.5", "2e-09", "", "a-b=c"]]
