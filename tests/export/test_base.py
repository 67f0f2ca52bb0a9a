"""`--hf` of a tuned model is its base's folder with other numbers."""

import json

import pytest
import torch
import transformers
from families import write_family
from hub_stand_in import hub  # noqa: F401
from pretrained_support import save_model, tiny_model
from safetensors.torch import load_file, save_file
from support import Recorder

import overnight
from overnight.models.loading import load_model
from overnight.models.merged import rounded

QUICK = {"training.valid_bytes": 300}


def tensors_in(folder):
    return {name: each for file in folder.glob("*.safetensors") for name, each in load_file(file).items()}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_keeps_a_change_that_is_smaller_than_a_step(dtype):
    base = torch.randn(400, 200, generator=torch.Generator().manual_seed(0)).to(dtype)
    change = base.float() * torch.finfo(dtype).eps / 10 * (-1) ** torch.arange(200)
    assert torch.equal((base + change).to(dtype), base)
    kept = rounded(base + change, dtype, "a").float() - base
    assert ((kept * change).sum() / change.square().sum()).item() == pytest.approx(1, abs=0.2)
    assert torch.equal(rounded(base.float(), dtype, "a"), base)


def test_precision_and_files_last_through_two_tunings(trained_run, corpus, tmp_path):
    base = save_model(
        tiny_model(vocab_size=300).bfloat16(), tmp_path / "base", trained_run, max_shard_size="30kB"
    )
    kept = {"LICENSE": "Mine", "Notice.txt": "Note", "preprocessor_config.json": '{"size": 4}'}
    for name, text in (
        kept | dict.fromkeys(["pytorch_model.bin", "trainer_state.json", "args.json", ".env"], "{}")
    ).items():
        (base / name).write_text(text)
    first = overnight.train(corpus, base=base, lora=2, steps=2, out=tmp_path / "first", settings=QUICK).run
    second = overnight.train(corpus, base=first, steps=1, out=tmp_path / "second", settings=QUICK).run
    for run in (first, second):
        folder, exact = tmp_path / "model", load_model(run).model.model.state_dict()
        assert overnight.export_model(run, hf=folder, overwrite=True).dtype == "bf16"
        assert {name: (folder / name).read_text() for name in kept} == kept
        left_out = {file.name for file in base.iterdir()} - {file.name for file in folder.iterdir()}
        assert left_out == {"pytorch_model.bin", "trainer_state.json", "args.json", ".env"}
        assert json.loads((folder / "config.json").read_text()) == json.loads(
            (base / "config.json").read_text()
        )
        stock = transformers.AutoModelForCausalLM.from_pretrained(folder)
        assert {each.dtype for each in tensors_in(folder).values()} == {stock.dtype} == {torch.bfloat16}
        torch.testing.assert_close(stock.float().state_dict(), exact, rtol=2**-7, atol=0)
        before, name = tensors_in(base), "model.layers.0.mlp.up_proj.weight"
        assert not torch.equal(tensors_in(folder)[name], before[name])
    assert overnight.export_model(second, hf=folder, dtype="f32", overwrite=True).dtype == "f32"
    torch.testing.assert_close(transformers.AutoModelForCausalLM.from_pretrained(folder).state_dict(), exact)


@pytest.mark.parametrize("system", [None, "Be brief."])
def test_a_template_for_tools_is_kept(system, tmp_path):
    path = write_family("qwen2", tmp_path / "base") / "tokenizer_config.json"
    config = json.loads(path.read_text())
    templates = {"default": config["chat_template"], "tool_use": "Tools: {{ messages[0].content }}"}
    config["chat_template"] = [{"name": name, "template": each} for name, each in templates.items()]
    path.write_text(json.dumps(config))
    overnight.export_model(path.parent, hf=tmp_path / "model", system=system)
    render = transformers.AutoTokenizer.from_pretrained(tmp_path / "model").apply_chat_template
    asked = [{"role": "user", "content": "Who?"}]
    assert render(asked, tools=[{"name": "a"}], tokenize=False) == f"Tools: {system or 'Who?'}"
    assert f"{system or 'Who?'}<|im_end|>" in render(asked, tokenize=False)


def test_a_base_on_the_hub_brings_its_processor_and_no_other_weights(hub, trained_run, corpus, tmp_path):  # noqa: F811
    base = save_model(tiny_model(vocab_size=300), tmp_path / "base", trained_run)
    kept = {"LICENSE": b"Theirs", "preprocessor_config.json": b"{}"}
    files = {file.name: file.read_bytes() for file in base.iterdir()} | kept | {"pytorch_model.bin": b"0"}
    hub.add("acme/tiny", files, kind="models")
    run = overnight.train(corpus, base="acme/tiny", steps=1, out=tmp_path / "run", settings=QUICK).run
    assert not any("pytorch_model" in request.path for request in hub.requests)
    hub.fail("", 404)
    overnight.export_model(run, hf=tmp_path / "model")
    assert {name: (tmp_path / "model" / name).read_bytes() for name in kept} == kept


@pytest.mark.parametrize("has_them", [True, False])
def test_the_config_announces_only_weights_that_are_there(has_them, trained_run, corpus, tmp_path):
    """Qwen3.5 is loaded without its tower for images, and without its layers that predict further tokens."""
    text = tiny_model("qwen3_5_text", vocab_size=300, head_dim=8, layer_types=["full_attention"] * 2).config
    tower = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 32}
    config = transformers.Qwen3_5Config(
        text_config=text.to_dict() | {"mtp_num_hidden_layers": 1}, vision_config=tower
    )
    base = save_model(transformers.Qwen3_5ForConditionalGeneration(config), tmp_path / "base", trained_run)
    before = {name: each.clone() for name, each in tensors_in(base).items()}
    before |= {"mtp.fc.weight": torch.ones(32, 64)} if has_them else {}
    save_file(before, base / "model.safetensors", {"format": "pt"})
    run = overnight.train(
        corpus, base=base, steps=1, out=tmp_path / "run", settings=QUICK, reporter=(heard := Recorder())
    ).run
    assert sum("Ollama" in line and "this is qwen3_5" in line for line in heard.infos) == 1
    overnight.export_model(run, hf=tmp_path / "model")
    after, written = (
        tensors_in(tmp_path / "model"),
        json.loads((tmp_path / "model" / "config.json").read_text()),
    )
    assert after.keys() == before.keys() and written["text_config"]["mtp_num_hidden_layers"] == has_them
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if "visual" not in name and "mtp" not in name}
