import dataclasses
import inspect
import json
import math
import pydoc
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch
from support import public_data

import overnight
from overnight.config.sampling import Sampling
from overnight.display.notebook import Notebook

EXAMPLE = Path(__file__).parents[2] / "examples" / "shakespeare.ipynb"
FORMATS = Path(__file__).parents[1] / "formats"
HOSTILE = '<img src=x onerror="alert(1)"> $4 & $5'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)
        assert html.startswith('<div class="tex2jax_ignore mathjax_ignore">')
        assert not {"img", "script", "style"} & {*self.tags}

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def model(trained_run):
    return overnight.load(trained_run)


def test_results_are_drawn_and_their_text_stays_text(trained_run, corpus, tmp_path):
    run = Path(shutil.copytree(trained_run, tmp_path / HOSTILE))
    result = overnight.resume(run)
    page = Page(dataclasses.replace(result, sample=HOSTILE + "\udcff")._repr_html_())
    assert page.text.startswith(HOSTILE + "\\xff") and page.tags.count("polyline") == 2
    assert f"{result.valid_bits_per_byte:.3f} bits per byte" in page.text

    scores = overnight.evaluate(run, texts=corpus, limit=2)
    page = Page(scores._repr_html_())
    assert "table" in page.tags and HOSTILE in page.text and f"{scores.results[0].value:.4f}" in page.text
    assert HOSTILE in Page(overnight.list(tmp_path)._repr_html_()).text
    shutil.rmtree(run)
    assert result._repr_html_() is None


def test_a_plan_and_a_sweep_are_tables(tmp_path):
    page = Page(overnight.plan(cost=4)._repr_html_())
    assert page.tags.count("table") == 2 and "Chinchilla" in page.text
    result = overnight.sweep(out=shutil.copytree(FORMATS / "1-sweep/sweep", tmp_path / "sweep"))
    page = Page(result._repr_html_())
    assert f"{result.results[0].mean:.4f}" in page.text and page.tags.count("polyline") == 2


def test_progress_is_throttled_and_leaves_the_curve(trained_run, monkeypatch):
    from IPython.core.interactiveshell import InteractiveShell

    sent = []
    monkeypatch.setattr(InteractiveShell, "initialized", lambda: True)
    monkeypatch.setattr(
        "IPython.core.display_functions.publish_display_data", lambda data, **_: sent.append(data)
    )
    reporter = Notebook()
    with reporter.task("Quick"):
        pass
    assert sent == []
    with reporter.watching(trained_run), reporter.task(HOSTILE, unit="fraction") as task:
        for step in range(10_000):
            task.update(step / 10_000, HOSTILE)
        reporter._draw()
    during, last = (Page(each["text/html"]) for each in sent[-2:])
    assert len(sent) < 9 and during.text.count(HOSTILE) == 2 and "progress" in during.tags
    assert "polyline" in last.tags and "progress" not in last.tags
    InteractiveShell.clear_instance()


def test_next_tokens_are_the_modules_own(model):
    every, ids = model.next_tokens("The miller", top=None), model.encode("The miller")
    expected = model.module(torch.tensor([ids]))[0, -1].softmax(-1)
    assert [each.probability for each in every] == pytest.approx(
        expected[[each.id for each in every]].tolist(), abs=1e-6
    )
    assert len(every) == len(expected) and model.next_tokens("The miller", top=3) == every[:3]
    assert (
        every[0].text
        == model.generate("The miller", max_tokens=1, temperature=0)
        == model.decode([every[0].id])
    )
    assert len(model.next_tokens("The miller found " * 40)) == len(model.next_tokens()) == 10
    assert f"{every[0].probability:.2%}" in Page(every._repr_html_()).text
    with pytest.raises(overnight.OvernightError, match="top cannot be 0"):
        model.next_tokens("A", top=0)


def test_token_losses_add_up_to_the_score_past_the_context(model):
    text = f"The miller found the map. {HOSTILE} " * 3
    losses, score = model.token_losses(text), model.score(text)
    assert len(losses) == score.tokens > 32 and "".join(each.text for each in losses) == text
    assert math.fsum(each.loss for each in losses) == pytest.approx(score.nats)
    assert Page(losses._repr_html_()).text.startswith(text)
    assert f"{score.bits_per_byte:.4f}" in Page(score._repr_html_()).text
    known = model.token_losses("The miller found the map.")
    assert min(each.loss for each in known) < 1 < max(each.loss for each in losses) / 5


@pytest.mark.parametrize("name", ["generate", "stream", "samples", "chat", "stream_chat"])
def test_a_models_methods_show_every_option(name, model):
    method = getattr(model, name)
    parameters, shown = (
        inspect.signature(method).parameters,
        pydoc.render_doc(method, renderer=pydoc.plaintext),
    )
    assert all(each.name in parameters and f"{each.name}: " in shown for each in dataclasses.fields(Sampling))
    assert parameters["max_tokens"].default == (512 if "chat" in name else 200)
    with pytest.raises(overnight.OvernightError, match="Did you mean temperature"):
        method("A", temprature=1)


def test_the_example_is_stored_without_outputs():
    cells = json.loads(EXAMPLE.read_bytes())["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
def test_the_example_runs_in_a_kernel_whose_interrupt_leaves_a_run_to_resume(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(EXAMPLE, 4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    parameters.source = f"TEXT, BUDGET = {str(public_data('shakespeare.txt'))!r}, dict(tokens=8000)"
    added = [
        "overnight.resume(result.run, steps=100_000, settings={'training.compile': False})",
        "steps = overnight.status(result.run).steps\novernight.resume(result.run, steps=steps + 2).steps - steps",
    ]
    notebook.cells += map(nbformat.v4.new_code_cell, added)
    *_, endless, resumed = notebook.cells
    endless.metadata["tags"] = ["raises-exception"]
    live = []

    class Client(NotebookClient):
        def process_message(self, message, cell, index):
            html = message["content"].get("data", {}).get("text/html", "")
            if cell is endless and "Training <progress" in html and "<polyline" in html:
                live.append(html)
                if len(live) == 1:
                    self.km.provisioner.process.send_signal(2)
            return super().process_message(message, cell, index)

    Client(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / "executed.ipynb")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    pages = [Page(html) for each in outputs if (html := each.get("data", {}).get("text/html"))]
    assert sum("table" in page.tags for page in pages) >= 4 and sum("svg" in page.tags for page in pages) >= 2
    assert live and [each.ename for each in outputs if each.output_type == "error"] == ["Stopped"]
    assert resumed.outputs[-1].data["text/plain"] == "2"
