"""An export is fit to publish: its example runs, its scores are honest, and it names no local folder."""

import json
import re
import shutil

import pytest
from conversation_support import exchange, write_faq, write_messages
from pretrained_support import save_model, tiny_model
from support import stories, write_jsonl

import overnight

PAIRS = [("Hello", "A fox."), ("Who sold the map?", "The cook.")]


def run_example(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    exec(code, names := {})
    return names


@pytest.fixture(scope="module")
def tuned(trained_run, tmp_path_factory):
    """A base without a template, whose files say where another program loaded them from."""
    folder = tmp_path_factory.mktemp("private")
    base = save_model(tiny_model(vocab_size=300, eos_token_id=299), folder / "base", trained_run)
    noted = {"name_or_path": str(base), "tokenizer_file": "C:\\Users\\private\\tokenizer.json"}
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|endoftext|>"}
    (base / "tokenizer_config.json").write_text(json.dumps(config | noted))
    (base / "README.md").write_text(f"---\nbase_model:\n- {folder}/first\n---\nTuned from {folder}/first.\n")
    faq, settings = write_faq(folder / "faq.csv", PAIRS), {"training.learning_rate": 0.01}
    overnight.train(faq, base=base, lora=16, steps=80, out=folder / "run", settings=settings)
    return folder


@pytest.mark.parametrize("adapter", [True, False])
def test_a_chat_models_example_answers_and_stops(tuned, adapter, monkeypatch, capsys):
    folder = tuned / f"it's {adapter}"
    overnight.export_model(tuned / "run", hf=folder, adapter=adapter)
    names = run_example(folder, monkeypatch)
    assert names["tokenizer"].decode(names["ids"]) == "A fox.<|im_end|>"
    assert capsys.readouterr().out == "A fox.\n"
    assert names["tokenizer"].eos_token == ("<|im_end|>" if adapter else "<|endoftext|>")


def test_a_base_models_example_runs(trained_run, tmp_path, monkeypatch, capsys):
    overnight.export_model(trained_run, hf=tmp_path / "model")
    run_example(tmp_path / "model", monkeypatch)
    assert len(capsys.readouterr().out) > len("The\n")


@pytest.mark.parametrize(("model", "adapter"), [("run", True), ("run", False), ("base", False)])
def test_no_file_names_a_local_folder(tuned, model, adapter, tmp_path):
    overnight.export_model(tuned / model, hf=tmp_path / "model", adapter=adapter)
    overnight.export_model(tuned / model, gguf=tmp_path / "model" / "model.gguf")
    for file in (tmp_path / "model").iterdir():
        assert not re.search(rb"private|" + re.escape(str(tmp_path).encode()), file.read_bytes()), file.name


def test_scores_on_training_text_are_marked(tuned, tmp_path):
    run = shutil.copytree(tuned / "run", tmp_path / "run")
    copied = write_messages(tmp_path / "copy.jsonl", [exchange(*pair) for pair in PAIRS])
    new = write_faq(tmp_path / "faq.csv", [("Where is the tower?", "Here.")])
    tasks = [f"own={tuned / 'faq.csv'}", f"copied={copied}", f"new={new}"]
    overnight.evaluate(run, tasks=tasks, max_tokens=2)
    overnight.evaluate(run, texts=[copied, write_jsonl(tmp_path / "other.jsonl", stories(3))])
    overnight.export_model(run, hf=tmp_path / "model")
    rows = re.findall(
        r"^\| `(.*?)`( \(trained on\))? \| `", (tmp_path / "model" / "README.md").read_text(), re.M
    )
    assert {task for task, mark in rows if mark} == {"own", "copied", "text:copy.jsonl"}
    assert {task for task, mark in rows if not mark} == {"new", "text:other.jsonl"}
