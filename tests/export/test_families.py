"""Other people's models in GGUF: llama.cpp gives their ids and logits, or the export is refused and `train` says so."""

import subprocess

import gguf
import pytest
import torch
import transformers
from conversation_support import write_faq
from data_support import refusal
from families import AWKWARD, FAMILIES, family_model, write_family
from safetensors.torch import load_file
from support import Recorder, program

import overnight
from overnight.errors import OvernightError
from overnight.models.gguf_support import check_config
from overnight.models.loading import load_model

TEXT = f" {AWKWARD} unmerged <think>\n\n\nhm</think><tool call é> <|im_end|><eos>"


def llama_cpp_reads(file, text):
    """Return its ids and logits."""
    (prompt := file.with_suffix(".txt")).write_text(text, encoding="utf-8")
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", "1", "-c", "256", "--no-escape"]
    command = [
        program("llama-results"),
        "-m",
        file,
        "-f",
        prompt,
        "--output",
        file.with_suffix(".out"),
        *exact,
    ]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=120)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    found = {each.name: torch.tensor(each.data) for each in gguf.GGUFReader(file.with_suffix(".out")).tensors}
    return found["tokens"].tolist(), found["logits"]


@torch.no_grad()
def error_in_llama_cpp(model, tmp_path, dtype="f32", text=TEXT):
    """Return the largest error of a logit, as a share of their spread. The ids must be the same."""
    file = tmp_path / f"delphi3 {dtype}.gguf"
    overnight.export_model(model, gguf=file, dtype=dtype)
    loaded, (ids, logits) = load_model(model), llama_cpp_reads(file, text)
    assert ids == [*loaded.model.bos_ids, *loaded.tokenizer.encode(text)]
    ours = loaded.model.logits(loaded.model.hidden(torch.tensor([ids])))[0]
    return ((logits.view_as(ours) - ours).abs().max() / ours.std()).item()


@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_gives_each_familys_ids_and_logits(family, tmp_path):
    # llama.cpp takes Gemma's activation from a table in f16.
    limit = 0.02 if family == "gemma3_text" else 0.002
    assert error_in_llama_cpp(write_family(family, tmp_path / "model"), tmp_path) < limit


def test_yarn(tmp_path):
    rope = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 64}
    folder = write_family("qwen3", tmp_path / "model", family_model("qwen3", rope_parameters=rope))
    assert error_in_llama_cpp(folder, tmp_path) < 0.002


def test_lora_and_new_rows_are_merged_into_a_bf16_base(tmp_path):
    base = write_family("qwen2", tmp_path / "base", family_model("qwen2").bfloat16(), instruct=False)
    faq, settings = write_faq(tmp_path / "faq.csv", [("Who?", "A fox.")]), {"training.learning_rate": 0.01}
    run = overnight.train(faq, base=base, lora=2, steps=3, out=tmp_path / "run", settings=settings).run
    assert error_in_llama_cpp(run, tmp_path) < 0.002
    assert "<|im_start|>" in (tmp_path / "delphi3 f32.Modelfile").read_text()


@pytest.mark.parametrize("lora", [None, 2])
def test_the_small_change_of_dpo_lasts_in_16_bits_and_exports_repeat(lora, tmp_path):
    base = write_family("qwen3", tmp_path / "base", family_model("qwen3").bfloat16())
    (pairs := tmp_path / "pairs.csv").write_text("prompt,chosen,rejected\nWho?,A fox.,The cook.\n")
    settings = {"training.learning_rate": 1e-4 if lora else 1e-5, "training.sample_tokens": 1}
    run = overnight.train(pairs, base=base, lora=lora, steps=2, out=tmp_path / "run", settings=settings).run

    def weights(name, **options):
        overnight.export_model(run, hf=tmp_path / name, **options)
        return in_blocks(tmp_path / name)

    def in_blocks(folder):
        stored = sorted(load_file(folder / "model.safetensors").items())
        return torch.cat([each.flatten() for name, each in stored if "proj" in name]).float()

    before, exact, exported = in_blocks(base), weights("exact", dtype="f32"), weights("first")
    nearest, kept = (
        ((each - before) @ (exact - before) / (exact - before).square().sum()).item()
        for each in (exact.bfloat16(), exported)
    )
    assert nearest < 0.5 and kept == pytest.approx(1, abs=0.2) and torch.equal(exported, weights("second"))
    assert error_in_llama_cpp(run, tmp_path) < 0.002


def test_the_text_part_of_a_model_that_also_sees(corpus, tmp_path):
    text = family_model("gemma3_text")
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(
        text_config=text.config.to_dict(), vision_config=tower | {"image_size": 32}, mm_tokens_per_image=4
    )
    whole = transformers.Gemma3ForConditionalGeneration(config)
    whole.get_decoder().load_state_dict(text.model.state_dict())
    base, settings = (
        write_family("gemma3_text", tmp_path / "base", whole, instruct=False),
        {"training.valid_bytes": 300},
    )
    run = overnight.train(corpus, base=base, steps=1, out=tmp_path / "run", settings=settings).run
    assert error_in_llama_cpp(run, tmp_path) < 0.02
    # It has a template, but was tuned on text.
    assert 'TEMPLATE "{{ .Prompt }}"' in (tmp_path / "delphi3 f32.Modelfile").read_text()
    assert "continues text" in refusal(overnight.export_model, run, hf=tmp_path / "hf", system="Be brief.")


@pytest.mark.parametrize(
    ("config", "extra"),
    [
        ({"model_type": "qwen2", "sliding_window": 131072, "use_sliding_window": False}, None),
        ({"model_type": "qwen2", "use_sliding_window": True}, "a sliding window"),
        ({"model_type": "qwen3", "layer_types": ["sliding_attention"]}, "a sliding window"),
        ({"model_type": "qwen2", "rope_scaling": {"type": "dynamic"}}, "RoPE"),
        ({"model_type": "qwen2", "rope_scaling": {"type": "yarn", "beta_fast": 16}}, "RoPE"),
        ({"model_type": "llama", "rope_scaling": {"rope_type": "llama3"}}, None),
        ({"model_type": "smollm3", "rope_parameters": {"rope_type": "llama3"}}, "RoPE"),
        ({"model_type": "smollm3", "no_rope_layers": [1, 0]}, "RoPE in other layers"),
        ({"model_type": "llama", "hidden_act": "gelu"}, "activation"),
        ({"model_type": "gemma3", "text_config": {"rope_scaling": {"rope_type": "linear"}}}, None),
        ({"model_type": "gemma3", "text_config": {"sliding_window_pattern": 2}}, "windows"),
        ({"model_type": "gemma3_text", "rope_local_base_freq": 500}, "RoPE"),
        ({"model_type": "qwen3_5"}, "this is qwen3_5"),
    ],
)
def test_a_block_that_llama_cpp_would_misread_is_refused(config, extra):
    if extra is None:
        check_config(config)
    else:
        with pytest.raises(OvernightError, match=f"(?s){extra}.*convert_hf_to_gguf"):
            check_config(config)


@pytest.mark.parametrize(
    ("family", "old", "new"),
    [
        ("qwen2", '"NFC"', '"NFKC"'),
        ("qwen2", '"ignore_merges": false', '"ignore_merges": true'),
        ("llama", '"rstrip": false', '"rstrip": true'),
        ("gemma3_text", '"MergedWithPrevious"', '"Isolated"'),
        ("qwen2", "", ""),
    ],
)
def test_plan_says_beforehand_what_export_will_refuse(family, old, new, corpus, tmp_path):
    base = write_family(family, tmp_path / "base", instruct=False)
    (base / "tokenizer.json").write_text(
        (base / "tokenizer.json").read_text("utf-8").replace(old, new), "utf-8"
    )
    overnight.plan(corpus, base=base, steps=1, reporter=(heard := Recorder()))
    assert sum("Ollama" in line and "convert_hf_to_gguf" in line for line in heard.infos) == bool(old)
    if old:
        assert "not proven" in refusal(overnight.export_model, base, gguf=tmp_path / "model.gguf")


@pytest.mark.parametrize(
    ("dtype", "types"), [("q4_0", {"Q4_0", "Q8_0", "F16", "F32"}), ("q4_k_m", {"Q4_K", "Q6_K", "F16", "F32"})]
)
def test_four_bits_with_rows_that_do_not_divide(dtype, types, tmp_path):
    program("llama-quantize")
    model = family_model("qwen2", hidden_size=256, intermediate_size=80, num_hidden_layers=1)
    folder = write_family("qwen2", tmp_path / "model", model)
    result = overnight.export_model(folder, gguf=tmp_path / "out" / "model.gguf", dtype=dtype)
    tensors = {each.name: each for each in gguf.GGUFReader(result.path).tensors}
    assert {each.tensor_type.name for each in tensors.values()} == types
    stored, exact = tensors["blk.0.ffn_up.weight"], model.model.layers[0].mlp.up_proj.weight
    assert (
        torch.tensor(gguf.dequantize(stored.data, stored.tensor_type)) - exact
    ).norm() < 0.1 * exact.norm()
    assert {file.name for file in (tmp_path / "out").glob("[!.]*")} == {"model.gguf", "model.Modelfile"}
    assert llama_cpp_reads(tmp_path / "out" / "model.gguf", "A fox")[1].isfinite().all()


def test_without_llama_quantize_the_refusal_has_ollamas_command(trained_run, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    message = refusal(overnight.export_model, trained_run, gguf=tmp_path / "a.gguf", dtype="Q4_K_M")
    assert "&& ollama create a -q q4_K_M -f" in message and not list(tmp_path.iterdir())
    assert overnight.export_model(trained_run, gguf=tmp_path / "a.gguf", dtype="q4_0").dtype == "q4_0"
