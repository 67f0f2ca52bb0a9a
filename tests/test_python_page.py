import re
import runpy
import shutil
from pathlib import Path

import pytest

import overnight

PAGE = (Path(__file__).parents[1] / "docs" / "python.md").read_text("utf-8")


@pytest.mark.slow
def test_the_examples_run(corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(corpus, "stories.jsonl")
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", PAGE)), {})
    printed = capsys.readouterr().out
    assert "here finished 30" in printed and "already finished" in printed and "'soon'" in printed
    assert all(Path(name).is_file() for name in ("both.html", "my-model/config.json", "my-model.gguf"))


def test_the_generated_tables_are_current():
    pages = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "generate.py"))["pages"]()
    stale = [path.name for path, text in pages.items() if text != path.read_text("utf-8")]
    assert not stale, "Run: python docs/generate.py"


def test_the_page_names_the_whole_interface():
    assert [name for name in overnight.__all__ if not re.search(rf"`{name}[`(]", PAGE)] == []
    assert all(callable(getattr(overnight, name)) for name in dir(overnight))
