"""--overwrite keeps every edit to an export, or replaces nothing."""

import json
import shutil

import pytest
from data_support import refusal
from hypothesis import given, settings
from hypothesis import strategies as st

import overnight
from overnight.evaluation.results import Result, save_results, weights_fingerprint
from overnight.export.edits import RECORD, merged
from overnight.run import Run


@pytest.fixture
def run(trained_run, tmp_path):
    return Run(shutil.copytree(trained_run, tmp_path / "run"))


def score(run, value):
    save_results(run, [Result("run", "piqa", "acc", value, None, 10)], weights_fingerprint(run))


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


@settings(derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(["user", "export"]), st.sampled_from("kcda")), max_size=8))
def test_changes_to_different_lines_are_all_made(steps):
    def version(*authors):
        lines = ["title"]
        for number, (author, step) in enumerate(steps):
            line = f"line {number}"
            made = {"k": [line], "c": [f"changed {number}"], "d": [], "a": [line, f"added {number}"]}
            lines += made[step if author in authors else "k"]
        return "".join(f"{line}\n" for line in lines)

    assert merged(version(), version("user"), version("export")) == version("user", "export")


def test_the_card_keeps_its_licence_and_gets_the_new_scores(run, tmp_path):
    folder, card = tmp_path / "model", tmp_path / "model" / "README.md"
    score(run, 0.25)
    overnight.export_model(run.path, hf=folder)
    edited = card.read_text().replace("---\n", "---\nlicense: mit\n", 1) + "\n## Licence\n\nMIT, © Zoë"
    card.write_text(edited, "utf-8-sig", newline="\r\n")
    generation = json.loads((folder / "generation_config.json").read_text()) | {"temperature": 0.3}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    for value in (0.5, 0.75):
        score(run, value)
        overnight.export_model(run.path, hf=folder, overwrite=True)
        assert card.read_text() == edited.replace("| 0.2500 |", f"| {value:.4f} |") + "\n"
        assert json.loads((folder / "generation_config.json").read_text()) == generation


@pytest.mark.parametrize(
    ("name", "edit", "cause"),
    [
        ("README.md", lambda data: data.replace(b"| 0.2500 |", b"| a quarter |"), "changes too"),
        ("README.md", lambda data: data.decode().encode("utf-16"), "UTF-8"),
        ("model.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "has been changed"),
        (RECORD, lambda data: b"", "no record"),
    ],
)
def test_an_edit_that_cannot_be_kept_is_refused(run, tmp_path, name, edit, cause):
    folder = tmp_path / "model"
    score(run, 0.25)
    overnight.export_model(run.path, hf=folder)
    (folder / name).write_bytes(edit((folder / name).read_bytes()))
    before = contents(folder)
    score(run, 0.5)
    assert cause in refusal(overnight.export_model, run.path, hf=folder, overwrite=True)
    assert contents(folder) == before


def test_the_modelfile_keeps_its_edits_for_another_model(trained_run, chat_model, tmp_path):
    file, modelfile = tmp_path / "m.gguf", tmp_path / "m.Modelfile"
    overnight.export_model(trained_run, gguf=file)
    original = modelfile.read_text()
    modelfile.write_text(original.replace("num_ctx 32", "num_ctx 20"))
    before = contents(tmp_path)
    assert "changes too" in refusal(overnight.export_model, chat_model, gguf=file, overwrite=True)
    assert contents(tmp_path) == before
    system = 'SYSTEM """Be brief.\nBe kind."""\n'
    modelfile.write_text(original.replace("penalty 1", "penalty 1.2") + system)
    for _ in range(2):
        assert overnight.export_model(chat_model, gguf=file, overwrite=True).modelfile == str(modelfile)
        text = modelfile.read_text()
        assert (
            text.endswith(f"penalty 1.2\n{system}") and text.count("TEMPLATE") == 1 and "<|im_end|>" in text
        )
    file.write_bytes(file.read_bytes() + b"\0")
    assert "has been changed" in refusal(overnight.export_model, chat_model, gguf=file, overwrite=True)
