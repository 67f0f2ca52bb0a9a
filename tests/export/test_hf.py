import json
import shutil
import stat

import pytest
import torch
import transformers
from pretrained_support import add_start_token, assert_same_model, save_model, tiny_model
from support import Recorder, overnight_json, stories, tiny_settings, write_jsonl

import overnight
from overnight.evaluation.results import Result, save_results, weights_fingerprint
from overnight.export import hf
from overnight.run import Run


def test_the_command_writes_a_folder_that_plain_transformers_loads(trained_run, tmp_path):
    folder = tmp_path / "new" / "model"
    result = overnight_json("export", trained_run, "--hf", folder)
    assert (result["path"], result["format"]) == (str(folder), "hf")
    assert "auto_map" not in json.loads((folder / "config.json").read_text())
    assert len({stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()}) == 1
    assert type(assert_same_model(trained_run, folder)).__name__ == "Qwen3ForCausalLM"
    generation = transformers.GenerationConfig.from_pretrained(folder)
    assert generation.eos_token_id == transformers.AutoTokenizer.from_pretrained(folder).eos_token_id == 299
    again = (overnight.load(each).generate("A fox", max_tokens=40, seed=1) for each in (trained_run, folder))
    assert len(set(again)) == 1


@pytest.mark.parametrize(
    ("recipe", "tokenizer"), [("portable", "bpe"), ("classic", "bpe"), ("classic", "char")]
)
def test_both_recipes_with_grouped_heads(corpus, tmp_path, recipe, tokenizer):
    size = 300 if tokenizer == "bpe" else None
    settings = tiny_settings(model__heads=4, model__kv_heads=2, data__vocab_size=size)
    overnight.train(
        corpus, steps=40, out=tmp_path / "run", recipe=recipe, tokenizer=tokenizer, settings=settings
    )
    overnight.export_model(tmp_path / "run", hf=tmp_path / "model")
    assert_same_model(tmp_path / "run", tmp_path / "model")


def test_a_borrowed_tokenizer_adds_no_start_token_that_the_model_never_saw(trained_run, corpus, tmp_path):
    shutil.copy(trained_run / "tokenizer.json", tmp_path)
    add_start_token(tmp_path, "<|padding|>", 298)
    options = {"tokenizer": tmp_path / "tokenizer.json", "settings": tiny_settings(data__vocab_size=None)}
    overnight.train(corpus, steps=10, out=tmp_path / "run", **options)
    overnight.export_model(tmp_path / "run", hf=tmp_path / "model")
    assert_same_model(tmp_path / "run", tmp_path / "model")


def test_a_transformers_folder_is_a_model_too(trained_run, tmp_path):
    folder = save_model(tiny_model(vocab_size=300), tmp_path / "theirs", trained_run)
    (folder / "README.md").write_text("Its own card")
    overnight.export_model(folder, hf=tmp_path / "model")
    assert_same_model(folder, tmp_path / "model")
    assert (tmp_path / "model" / "README.md").read_text() == "Its own card"
    with pytest.raises(overnight.OvernightError, match="being exported"):
        overnight.export_model(folder, hf=folder, overwrite=True)


def test_the_card_has_data_licence_budget_and_scores_but_no_local_folder(tmp_path):
    text = write_jsonl(tmp_path / "my `odd` | <b>name.jsonl", stories(300))
    result = overnight.train(
        [text, "python-stdlib"], documents=310, steps=5, out=tmp_path / "run", settings=tiny_settings()
    )
    run = Run(result.run)
    save_results(run, [Result("run", "hellaswag", "acc", 0.2612, 0.0044, 10_042)], weights_fingerprint(run))
    overnight.export_model(run.path, hf=tmp_path / "model")
    card = (tmp_path / "model" / "README.md").read_text()
    for fact in (
        "`my 'odd' \\| <b>name.jsonl`",
        run.plan.text.licences[0],
        "5 steps",
        "0.2612 | 0.0044 | 10,042",
    ):
        assert fact in card
    assert f"{result.valid_bits_per_byte:.4f}" in card and str(tmp_path) not in card


def test_nothing_is_replaced_unasked(trained_run, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    overnight.export_model(trained_run, hf=folder)
    (folder / "README.md").write_text("mine")
    with pytest.raises(overnight.OvernightError, match="--overwrite"):
        overnight.export_model(trained_run, hf=folder)
    assert (folder / "README.md").read_text() == "mine"
    overnight.export_model(trained_run, hf=folder, overwrite=True)
    assert (folder / "README.md").read_text() == "mine"
    (folder / "notes.txt").write_text("mine")
    for target in (folder, trained_run, tmp_path):
        with pytest.raises(overnight.OvernightError, match=r"never replaced|being exported"):
            overnight.export_model(trained_run, hf=target, overwrite=True)
    assert list(tmp_path.iterdir()) == [tmp_path / "model"] and (folder / "notes.txt").exists()


def test_a_failure_leaves_the_earlier_export_and_nothing_else(trained_run, tmp_path, monkeypatch):
    overnight.export_model(trained_run, hf=tmp_path / "model")
    before = {file: file.read_bytes() for file in (tmp_path / "model").iterdir()}

    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(hf, "_write_json", full_disk)
    for name in ("model", "other"):
        with pytest.raises(OSError, match="No space"):
            overnight.export_model(trained_run, hf=tmp_path / name, overwrite=True)
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]
    assert {file: file.read_bytes() for file in (tmp_path / "model").iterdir()} == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either --hf"),
        ({"hf": "a", "gguf": "b"}, "either --hf"),
        ({"hf": "a", "dtype": "q8_0"}, "--dtype is for --gguf"),
        ({"gguf": "a", "dtype": "q8"}, "Did you mean q8_0"),
        ({"gguf": "a", "adapter": True}, "--adapter is for --hf"),
        ({"hf": "a", "adapter": True}, "--lora"),
        ({"gguf": "."}, "is a folder"),
        ({"hf": "."}, "current folder"),
    ],
)
def test_options_that_do_not_go_together(trained_run, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(overnight.OvernightError, match=message):
        overnight.export_model(trained_run, **options)
    assert not list(tmp_path.iterdir())


def test_an_unfinished_run_is_exported_with_a_warning(trained_run, tmp_path):
    run, heard = Run(shutil.copytree(trained_run, tmp_path / "run")), Recorder()
    run.write_settings(run.settings.replace(budget=run.settings.budget.replace(steps=999)))
    overnight.export_model(run.path, hf=tmp_path / "model", reporter=heard)
    assert "has not spent its budget" in heard.warnings[0]
    card = (tmp_path / "model" / "README.md").read_text()
    assert "finished its earlier one" in heard.warnings[0] and "999 steps, of which" in card
    assert transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model").dtype == torch.float32
