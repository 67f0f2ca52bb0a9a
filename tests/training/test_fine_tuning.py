import json
import random
import shutil
import signal
import subprocess
import sys

import peft
import pytest
import torch
import transformers
from pretrained_support import add_start_token, assert_same_model, save_model, tiny_model
from ranks_support import on_ranks
from safetensors.torch import load_file
from support import Recorder, linux_only, metrics, posix_only, write_jsonl

import overnight
from overnight.config import validate_settings
from overnight.errors import Stopped
from overnight.models.device import Device
from overnight.models.pretrained import Pretrained
from overnight.planning.choices import resolve
from overnight.planning.facts import CorpusStats
from overnight.planning.hardware import Hardware
from overnight.planning.layout import choose_layout
from overnight.planning.speed import FASTEST
from overnight.run import BaseRecord, Run

pytestmark = pytest.mark.slow

QUICK = {
    "model.context": 32,
    "training.batch_tokens": 256,
    "training.precision": "fp32",
    "training.sample_tokens": 12,
    "training.valid_bytes": 2000,
}
LORA = {"training.lora": 4}
EIGHT_BIT_OPTIMIZER = {"training.optimizer_bits": 8}
EIGHT_BIT_BASE = LORA | {"training.base_bits": 8}


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    """Text of another kind than the stories that `trained_run` knows."""
    choose = random.Random(0).choice
    words = [["Stir", "Boil", "Whisk", "Chop"], ["two", "six", "ten"], ["eggs", "plums", "onions", "beans"]]
    documents = ["\n".join(" ".join(map(choose, words)) + "!" for _ in range(12)) for _ in range(200)]
    return write_jsonl(tmp_path_factory.mktemp("recipes") / "recipes.jsonl", documents)


@pytest.fixture(scope="module")
def bases(trained_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bases")
    sizes = {"vocab_size": 300, "hidden_size": 64, "intermediate_size": 96}
    llama = tiny_model(tie_word_embeddings=True, **sizes).bfloat16()
    return {
        "ours": trained_run,
        "llama": save_model(llama, folder / "llama", trained_run, max_shard_size="50kB"),
        "gpt2": save_model(tiny_model("gpt2", **sizes), folder / "gpt2", trained_run),
    }


def fine_tune(text, base, out, settings=None, steps=12, **options):
    return overnight.train(
        text, base=base, out=out, steps=steps, settings=QUICK | (settings or {}), **options
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.safetensors")}


@pytest.mark.parametrize("kind", ["ours", "llama", "gpt2"])
@pytest.mark.parametrize("method", [{}, LORA], ids=["full", "lora"])
def test_it_learns_and_exports_after_everything_has_moved(bases, recipes, tmp_path, kind, method):
    base = shutil.copytree(bases[kind], tmp_path / "base")
    original = contents(base)
    result = fine_tune(recipes, base, tmp_path / "run", method)
    assert contents(base) == original, "nothing may write to the base"
    assert result.valid_bits_per_byte < 0.97 * result.valid_bits_per_byte_before
    assert result.general_bits_per_byte is None
    overnight.export_model(base, hf=tmp_path / "stock base", dtype="f32")
    if kind != "ours":
        for file in original:
            file.write_bytes(b"written over in place, as cp does")
    shutil.rmtree(base)
    run = (tmp_path / "run").rename(tmp_path / "moved")
    overnight.export_model(run, hf=tmp_path / "model", dtype="f32")
    stock = assert_same_model(run, tmp_path / "model")
    before = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "stock base")
    assert type(stock) is type(before) and stock.num_parameters() == before.num_parameters()
    assert not torch.allclose(
        stock(torch.tensor([[5, 6]])).logits, before(torch.tensor([[5, 6]])).logits, atol=0.01
    )
    if method:
        assert all("lora_" in name for name in load_file(run / "model.safetensors"))
        overnight.export_model(run, hf=tmp_path / "adapter", adapter=True)
        assert_same_model(
            run, tmp_path / "adapter", peft.PeftModel.from_pretrained(before, tmp_path / "adapter")
        )


@pytest.mark.parametrize(
    ("kind", "sizes", "method"),
    [
        ("mixtral", {"num_local_experts": 4}, LORA | {"training.precision": "bf16"}),
        ("qwen3_moe", {"num_experts": 4, "moe_intermediate_size": 24}, EIGHT_BIT_BASE),
    ],
)
def test_lora_adapts_every_expert(kind, sizes, method, trained_run, recipes, tmp_path):
    stock, run = tiny_model(kind, vocab_size=300, num_experts_per_tok=2, **sizes), tmp_path / "run"
    base = save_model(stock, tmp_path / "base", trained_run)
    fine_tune(recipes, base, run, method | {"training.valid_bytes": 300}, steps=2)
    overnight.export_model(run, hf=tmp_path / "model")
    tuned = assert_same_model(run, tmp_path / "model")
    for name, weight in stock.named_parameters():
        if ".experts." in name:
            assert (weight != tuned.get_parameter(name)).flatten(1).any(1).all(), name
    overnight.export_model(run, hf=tmp_path / "adapter", adapter=True)
    assert_same_model(run, tmp_path / "adapter", peft.PeftModel.from_pretrained(stock, tmp_path / "adapter"))


@pytest.mark.parametrize("method", [{}, EIGHT_BIT_BASE | {"training.precision": "bf16"}])
def test_a_mamba_stored_in_bf16_trains(method, trained_run, recipes, tmp_path):
    base = save_model(tiny_model("mamba", vocab_size=300).bfloat16(), tmp_path / "base", trained_run)
    result = fine_tune(recipes, base, tmp_path / "run", method | {"training.valid_bytes": 300}, steps=2)
    assert result.valid_bits_per_byte < result.valid_bits_per_byte_before


def test_bitsandbytes_is_imported_in_silence_and_asks_the_hub_for_no_kernel(tmp_path):
    (tmp_path / "kernels.py").write_text("print('kernels was imported')")
    script = (
        "from overnight.models.extras import import_bitsandbytes as f; f(); print('done'); import kernels"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("done\nkernels was imported\n", "")


def test_before_is_the_score_of_the_base_and_the_rate_is_low_warmed_and_decayed(
    trained_run, corpus, tmp_path
):
    result, first = fine_tune(corpus, trained_run, tmp_path / "run", steps=60), Run(trained_run).result
    assert result.valid_bits_per_byte_before == pytest.approx(first.valid_bits_per_byte, rel=1e-5)
    assert result.parameters == first.parameters
    rates = [row["learning_rate"] for row in metrics(result.run)]
    assert rates[0] < max(rates) / 2 and rates[-1] < max(rates) / 5 and max(rates) <= 1e-3


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("llama", EIGHT_BIT_OPTIMIZER),
        ("llama", EIGHT_BIT_BASE),
        ("gpt2", EIGHT_BIT_BASE),
        ("ours", EIGHT_BIT_BASE),
    ],
)
def test_eight_bits_learn_about_as_much_as_32(bases, recipes, tmp_path, kind, method):
    plain = fine_tune(recipes, bases[kind], tmp_path / "plain", LORA if "training.lora" in method else {})
    small = fine_tune(recipes, bases[kind], tmp_path / "small", method)
    gain = plain.valid_bits_per_byte_before - plain.valid_bits_per_byte
    assert 0 < abs(small.valid_bits_per_byte - plain.valid_bits_per_byte) < 0.1 * gain
    if method is EIGHT_BIT_OPTIMIZER:
        state = load_file(tmp_path / "small/checkpoints/step-12/optimizer.safetensors")
        assert state["model.model.layers.0.mlp.up_proj.weight.variance"].dtype == torch.uint8


class StopsAtOnce(Recorder):
    def info(self, message):
        if "step 6:" in message:
            signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize(
    "method",
    [
        EIGHT_BIT_OPTIMIZER,
        EIGHT_BIT_BASE | {"training.precision": "bf16", "training.activation_checkpointing": True},
    ],
    ids=["8-bit optimizer", "8-bit base"],
)
def test_a_moved_run_resumes_exactly_with_replay(bases, recipes, corpus, tmp_path, monkeypatch, method):
    settings = method | {"training.replay_share": 0.25}
    whole = fine_tune(recipes, bases["llama"], tmp_path / "whole", settings, replay=corpus)
    base, general = (
        shutil.copytree(bases["llama"], tmp_path / "base"),
        shutil.copy(corpus, tmp_path / "general.jsonl"),
    )
    monkeypatch.setenv("OVERNIGHT_HOME", str(tmp_path / "home"))
    with pytest.raises(Stopped):
        fine_tune(recipes, base, tmp_path / "run", settings, replay=general, reporter=StopsAtOnce())
    shutil.rmtree(base), shutil.rmtree(tmp_path / "home"), general.unlink()
    run = (tmp_path / "run").rename(tmp_path / "moved")
    with pytest.raises(overnight.OvernightError, match=r"training\.replay=PATH"):
        overnight.resume(run)
    resumed = overnight.resume(run, settings={"training.replay": str(corpus)})
    assert (run / "model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()
    assert resumed.general_bits_per_byte_before == whole.general_bits_per_byte_before
    assert overnight.resume(run, steps=14).valid_bits_per_byte_before == whole.valid_bits_per_byte_before


def test_replay_forgets_less(trained_run, recipes, corpus, tmp_path):
    rate = {"training.learning_rate": 0.005}
    without = fine_tune(
        recipes, trained_run, tmp_path / "0", rate | {"training.replay_share": 0}, 60, replay=corpus
    )
    mixed = fine_tune(recipes, trained_run, tmp_path / "5", rate, 60, replay=corpus)
    assert Run(mixed.run).settings.training.replay_share == 0.05
    assert without.general_bits_per_byte_before == mixed.general_bits_per_byte_before
    assert (
        mixed.general_bits_per_byte_before < mixed.general_bits_per_byte < 0.9 * without.general_bits_per_byte
    )


@pytest.mark.parametrize("kind", ["ours", "llama"])
def test_a_continued_run_can_be_continued(bases, recipes, tmp_path, kind):
    first = fine_tune(recipes, bases[kind], tmp_path / "first", LORA)
    second = fine_tune(recipes, first.run, tmp_path / "second", steps=2)
    assert second.valid_bits_per_byte_before == pytest.approx(first.valid_bits_per_byte, rel=1e-4)


def test_a_model_that_expects_a_start_token_is_trained_and_scored_with_it(
    bases, recipes, tmp_path, monkeypatch
):
    base = add_start_token(shutil.copytree(bases["llama"], tmp_path / "base"), "<|padding|>", 298)
    first_ids, hidden = {}, Pretrained.hidden

    def watched(model, ids, *given, **named):
        if ids.size(1) == QUICK["model.context"]:
            first_ids.setdefault(model.training, set()).update(ids[:, 0].tolist())
        return hidden(model, ids, *given, **named)

    monkeypatch.setattr(Pretrained, "hidden", watched)
    run = fine_tune(recipes, base, tmp_path / "run", steps=2).run
    assert first_ids == {True: {298}, False: {298}}
    overnight.export_model(run, hf=tmp_path / "model", dtype="f32")
    assert_same_model(run, tmp_path / "model")


def test_ids_above_65535(recipes, trained_run, tmp_path):
    layout = json.loads((trained_run / "tokenizer.json").read_text())
    vocabulary = {token: index + 66_000 for token, index in layout["model"]["vocab"].items()}
    layout["model"]["vocab"] = {f"unused{index}": index for index in range(66_000)} | vocabulary
    for token in layout["added_tokens"]:
        token["id"] += 66_000
    (tmp_path / "tokenizer.json").write_text(json.dumps(layout))
    base = save_model(tiny_model(vocab_size=66_300, hidden_size=16), tmp_path / "base", tmp_path)
    settings = {"training.batch_tokens": 64, "training.valid_bytes": 200, "training.weight_decay": 0}
    result = fine_tune(recipes, base, tmp_path / "run", settings, steps=2)
    before = load_file(base / "model.safetensors")["model.embed_tokens.weight"]
    after = load_file(Run(result.run).model_path)["model.model.embed_tokens.weight"]
    assert (before != after).any(1).nonzero().min() >= 66_000


@posix_only
@pytest.mark.slow
def test_fsdp_on_two_ranks_trains_as_one_does(bases, recipes, corpus, tmp_path):
    flags = ["train", recipes, "--from", bases["llama"], "--replay", corpus, "--steps", 12]
    flags += [f"--set={key}={value}" for key, value in (QUICK | {"training.parallel": "fsdp"}).items()]
    said = on_ranks(
        2, [*flags, "--out", tmp_path / "full"], [*flags, "--out", tmp_path / "lora", "--lora", 4]
    )
    assert said.count("FSDP2, activation checkpointing") == 2
    for name, method in {"full": {}, "lora": LORA}.items():
        one = fine_tune(recipes, bases["llama"], tmp_path / f"{name} alone", method, replay=corpus)
        assert f"General text: {one.general_bits_per_byte_before:.3f} bits per byte before" in said
        weights = (load_file(Run(run).model_path) for run in (tmp_path / name, one.run))
        torch.testing.assert_close(*weights, atol=2e-4, rtol=0)


@linux_only
def test_the_base_stays_mapped_from_its_files_until_it_is_sharded(bases, recipes, tmp_path):
    import psutil

    from overnight.models.loading import build_model

    run = Run(fine_tune(recipes, bases["llama"], tmp_path / "run", steps=1).run)
    model = build_model(run, run.read_config(), for_training=True)
    files = [
        each for each in psutil.Process().memory_maps(grouped=False) if each.path.endswith(".safetensors")
    ]
    spans = [range(*(int(address, 16) for address in each.addr.split("-"))) for each in files]
    assert all(any(weight.data_ptr() in span for span in spans) for weight in model.parameters())


def test_what_cannot_fit_is_refused_before_the_download_with_what_would(recipes, tmp_path, monkeypatch):
    monkeypatch.setattr(Device, "memory", property(lambda _: 12 * 10**8))
    monkeypatch.setattr("overnight.setup.resolve.fetch_weights", lambda *_: pytest.fail("it downloaded"))
    with pytest.raises(
        overnight.OvernightError, match=r"(?s)needs about 2\.\d+ GB.*would fit with --lora 16\."
    ):
        fine_tune(recipes, "HuggingFaceTB/SmolLM2-135M", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("parallel", "kind", "gigabytes", "ranks", "remedy"),
    [
        (None, "cuda", 24, 1, "with --lora 16, or with 8 such GPUs"),
        (None, "cuda", 16, 1, "with --lora 16 --set training.base_bits=8."),
        ("ddp", "cuda", 16, 2, "with --lora 16 --set training.base_bits=8."),
        (None, "mps", 16, 1, "choose a smaller model"),
    ],
)
def test_the_remedy_is_one_that_this_machine_runs(parallel, kind, gigabytes, ranks, remedy):
    base = BaseRecord(foreign=True, parameters=7 * 10**9, vocab_size=32_000)
    shape = {"model.layers": 32, "model.width": 4096, "model.context": 2048}
    settings = validate_settings(shape | {"base": "7b", "training.parallel": parallel, "budget.steps": 9})
    config = resolve(settings, CorpusStats(1e9, 32_000), FASTEST).config
    with pytest.raises(overnight.OvernightError) as refusal:
        choose_layout(config, base, Hardware("GPU", kind, "bf16", gigabytes * 10**9, ranks))
    assert remedy in refusal.value.remedy


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": "char"}, "keeps the tokenizer"),
        ({"recipe": "portable"}, "--recipe would change"),
        ({"config": "20m"}, "a preset would change"),
        ({"settings": {"model.layers": 3}}, "model.layers would change"),
        ({"settings": {"model.context": 128}}, "longer than the 64"),
        ({"settings": {"training.dropout": 0.1}}, "without dropout"),
        ({"settings": {"training.head_learning_rate": 0.1}}, "one learning rate"),
        ({"settings": {"training.base_bits": 8}}, "needs --lora"),
        ({"settings": {"training.optimizer_bits": 4}}, "8 or 32"),
        ({"settings": {"training.replay_share": 0.1}}, "needs --replay"),
        ({"settings": EIGHT_BIT_OPTIMIZER | {"training.parallel": "fsdp"}}, "does not shard 8-bit"),
        ({"replay": "missing.txt"}, "missing.txt does not exist"),
        ({"base": None, "lora": 4}, "--lora needs --from"),
        ({"base": "./missing"}, "does not exist"),
    ],
)
def test_what_would_be_ignored_is_refused(bases, recipes, tmp_path, options, message):
    with pytest.raises(overnight.OvernightError, match=message):
        overnight.train(recipes, steps=2, out=tmp_path / "run", **{"base": bases["llama"]} | options)
    assert not (tmp_path / "run").exists()


def test_neither_a_pickle_nor_remote_code_is_loaded(bases, recipes, tmp_path):
    base = shutil.copytree(bases["gpt2"], tmp_path / "base")
    (base / "model.safetensors").rename(base / "pytorch_model.bin")
    with pytest.raises(overnight.OvernightError, match="safetensors"):
        fine_tune(recipes, base, tmp_path / "run")
    (base / "pytorch_model.bin").rename(base / "model.safetensors")
    (base / "config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}})
    )
    with pytest.raises(overnight.OvernightError, match="never runs"):
        fine_tune(recipes, base, tmp_path / "run")


def test_a_prepared_cache_must_have_the_tokenizer_of_the_base(bases, recipes, tmp_path):
    fitting = overnight.prepare(recipes, tokenizer=bases["llama"]).cache
    assert fine_tune(fitting, bases["llama"], tmp_path / "run", steps=2, replay=fitting).steps == 2
    with pytest.raises(overnight.OvernightError, match="another tokenizer"):
        fine_tune(overnight.prepare(recipes).cache, bases["llama"], tmp_path / "other")
