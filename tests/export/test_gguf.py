import json
import math
import re
import shlex
import subprocess

import gguf
import pytest
import tokenizers
import torch
import transformers
from pretrained_support import save_model, tiny_model
from support import Recorder, posix_only, program, stories, tiny_settings, write_jsonl

import overnight
from overnight.export.gguf import write_gguf
from overnight.export.hf import write_model
from overnight.models.loading import load_model

pytestmark = pytest.mark.slow

AWKWARD = (
    "Café naïve señor Ærø, déjà vu: e\u0301. 孫悟空は東京へ行った。한국어 Привет, мир! 🦊👩‍👩‍👧 🇫🇷\n"
    "1 12 123 1234 12345678 3.14159 ٣٤٥ ½ x²; I'LL say it's   THEY'RE\tdone...\n\n  def f(x):\n    return x  \n end"
)


def llama(name, model, *arguments):
    done = subprocess.run(
        [program(name), "-m", model, *map(str, arguments)],
        capture_output=True,
        stdin=subprocess.DEVNULL,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return done.stdout.decode(errors="replace")


def assert_same_ids(model, file, tmp_path, text=AWKWARD):
    (tmp_path / "text.txt").write_text(text, encoding="utf-8")
    ids = llama(
        "llama-tokenize", file, "--file", tmp_path / "text.txt", "--ids", "--no-escape", "--log-disable"
    )
    assert json.loads(ids) == load_model(model).tokenizer.encode(text)


def assert_same_text(model, file, prompt="The old queen", tokens=20):
    # llama-simple is greedy. llama-completion can exit before all of its text is printed.
    theirs = llama("llama-simple", file, "-n", tokens, prompt)
    ours = overnight.load(model).generate(prompt, max_tokens=tokens, temperature=0)
    assert len(ours) > 10 and theirs == f"{prompt}{ours}\n"


@pytest.fixture(scope="module", params=["portable", "classic"])
def run(request, tmp_path_factory):
    """With merges of the awkward text, or any split would give the same ids."""
    folder = tmp_path_factory.mktemp("gguf")
    documents = [story + AWKWARD * (number % 8 == 0) for number, story in enumerate(stories(400))]
    settings = tiny_settings(
        data__vocab_size=560, model__width=64, model__heads=4, model__kv_heads=2, model__ffn_width=80
    )
    text = write_jsonl(folder / "text.jsonl", documents)
    return overnight.train(text, steps=100, out=folder / "run", recipe=request.param, settings=settings).run


def test_llama_cpp_gives_the_same_ids_and_greedy_text(run, tmp_path):
    file = tmp_path / "model.gguf"
    overnight.export_model(run, gguf=file, dtype="f32")
    assert gguf.GGUFReader(file).get_field("tokenizer.ggml.pre").contents() == "dbrx"
    assert_same_ids(run, file, tmp_path)
    for prompt in ("The old queen", "Zoë sold 12"):
        assert_same_text(run, file, prompt)


def test_a_tokenizer_that_keeps_marks_gives_the_same_ids_everywhere(tmp_path):
    text = f"{AWKWARD} किताब हिन्दी, लड़की। ~/தமிழ் น้ำ كِتَابٌ \u0301x (क्\u200dष) 1\u0301"
    source = write_jsonl(tmp_path / "text.jsonl", [story + text for story in stories(40)])
    settings = tiny_settings(data__vocab_size=700)
    run = overnight.train(source, steps=2, out=tmp_path / "run", settings=settings).run
    assert len(overnight.inspect(run, encode=" हिन्दी किताब")["ids"]) == 2
    overnight.export_model(run, gguf=tmp_path / "model.gguf")
    assert gguf.GGUFReader(tmp_path / "model.gguf").get_field("tokenizer.ggml.pre").contents() == "qwen35"
    assert_same_ids(run, tmp_path / "model.gguf", tmp_path, text)
    overnight.export_model(run, hf=tmp_path / "folder")
    stock = transformers.AutoTokenizer.from_pretrained(tmp_path / "folder")
    assert stock(text).input_ids == overnight.inspect(run, encode=text)["ids"]


@pytest.mark.parametrize(("dtype", "types"), [(None, {"F16", "F32"}), ("Q8_0", {"Q8_0", "F16", "F32"})])
def test_smaller_types_keep_what_the_model_is_sure_of(run, tmp_path, dtype, types):
    file = tmp_path / "model.gguf"
    overnight.export_model(run, gguf=file, dtype=dtype)
    assert {tensor.tensor_type.name for tensor in gguf.GGUFReader(file).tensors} == types
    assert_same_text(run, file, "Café naïve señor", 12)


def second_half_loss(logits_of, ids, context):
    """As llama-perplexity scores a text: the second half of each whole window."""
    windows = torch.tensor(ids[: len(ids) // context * context]).view(-1, context)
    with torch.no_grad():
        logits = logits_of(windows)[:, context // 2 : -1].float()
    return torch.nn.functional.cross_entropy(logits.mT, windows[:, context // 2 + 1 :]).item()


def test_every_precision_scores_within_half_a_percent_in_both_programs(run, tmp_path):
    loaded, text = load_model(run), " ".join(stories(24, seed=1))
    model, ids = loaded.model, loaded.tokenizer.encode(text)
    scored = ids, model.context

    def our_logits(windows):
        return model.logits(model.hidden(windows))

    if model.smear is not None:
        model.smear.weight.data += 1.5  # These stories teach too little of it for its loss to show.
    ours = second_half_loss(our_logits, *scored)
    (tmp_path / "text.txt").write_text(text, encoding="utf-8")
    for dtype in ("f16", "bf16", "q8_0"):
        write_gguf(loaded, "model", dtype, file := tmp_path / f"{dtype}.gguf")
        sizes = "-c", model.context, "-b", model.context, "-t", 1
        output = llama("llama-perplexity", file, "-f", tmp_path / "text.txt", *sizes)
        # Each window adds its running figure. The last few are sometimes lost when the program exits.
        windows, perplexity = re.findall(r"\[(\d+)\]([\d.]+),", output)[-1]
        expected = second_half_loss(our_logits, ids[: int(windows) * model.context], model.context)
        assert math.log(float(perplexity)) == pytest.approx(expected, rel=0.005), dtype
    write_model(loaded, None, tmp_path)
    for dtype in (torch.float16, torch.bfloat16):
        stock = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=dtype)
        theirs = second_half_loss(lambda ids, stock=stock: stock(ids).logits, *scored)
        assert theirs == pytest.approx(ours, rel=0.005), dtype
    if model.smear is not None:  # An export that lost it could not have passed.
        model.smear.weight.data.zero_()
        assert second_half_loss(our_logits, *scored) < 0.9 * ours


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_the_other_proven_tokenizers(name, corpus, tmp_path):
    from overnight.data.tokenizer import Tokenizer

    tokenizer = Tokenizer.named(name)
    tokenizer.save(tmp_path / "tokenizer.json")
    folder = save_model(tiny_model(vocab_size=tokenizer.vocab_size + 7), tmp_path / "model", tmp_path)
    overnight.export_model(folder, gguf=tmp_path / "model.gguf")
    assert_same_ids(folder, tmp_path / "model.gguf", tmp_path)


def test_a_transformers_folder_of_our_block_gives_the_same_file(run, tmp_path):
    overnight.export_model(run, hf=tmp_path / "folder")
    stock = transformers.AutoTokenizer.from_pretrained(tmp_path / "folder")
    assert stock(AWKWARD).input_ids == load_model(run).tokenizer.encode(AWKWARD)
    files = [tmp_path / "a" / "model.gguf", tmp_path / "b" / "model.gguf"]
    for model, file in zip((run, tmp_path / "folder"), files, strict=True):
        overnight.export_model(model, gguf=file)
    first, second = ({t.name: t.data.tobytes() for t in gguf.GGUFReader(file).tensors} for file in files)
    assert first == second
    assert_same_text(run, files[1])


def test_what_llama_cpp_would_misread_is_refused(trained_run, corpus, tmp_path):
    def refused(model, reason):
        with pytest.raises(overnight.OvernightError, match=f"(?s){reason}.*--hf"):
            overnight.export_model(model, gguf=tmp_path / "out" / "model.gguf")
        assert not list((tmp_path / "out").iterdir())

    settings = tiny_settings(data__vocab_size=None)
    refused(
        overnight.train(corpus, steps=2, out=tmp_path / "char", tokenizer="char", settings=settings).run,
        "`char`",
    )
    refused(save_model(tiny_model("gpt2"), tmp_path / "gpt2", trained_run), "this is gpt2")
    refused(save_model(tiny_model(attention_bias=True), tmp_path / "biased", trained_run), "biases")
    folder = save_model(tiny_model(), tmp_path / "split", trained_run)
    layout = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).to_str()
    (folder / "tokenizer.json").write_text(layout.replace("{1,3}", "{1,2}"), encoding="utf-8")
    refused(folder, "not proven")


def test_a_file_is_replaced_only_on_request_and_only_if_it_is_gguf(trained_run, tmp_path):
    file = tmp_path / "model.gguf"
    size = overnight.export_model(trained_run, gguf=file).bytes
    with pytest.raises(overnight.OvernightError, match="--overwrite"):
        overnight.export_model(trained_run, gguf=file, dtype="f32")
    assert overnight.export_model(trained_run, gguf=file, dtype="f32", overwrite=True).bytes > size
    file.write_text("my notes")
    with pytest.raises(overnight.OvernightError, match="never replaced"):
        overnight.export_model(trained_run, gguf=file, overwrite=True)


@posix_only
def test_the_llama_cpp_command_takes_a_prompt_longer_than_the_context(trained_run, tmp_path):
    program("llama-completion")
    command = overnight.export_model(trained_run, gguf=tmp_path / "Zoë's $model.gguf").commands["llama.cpp"]
    prompt, loaded = " ".join(stories(2)), load_model(trained_run)
    assert len(loaded.tokenizer.encode(prompt)) > 256 > loaded.model.context  # llama.cpp rounds up to 256.
    for typed in (command, command.replace("-p The", f"-p {shlex.quote(prompt)}")):
        done = subprocess.run(typed, shell=True, capture_output=True, stdin=subprocess.DEVNULL, timeout=120)
        assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]


def test_the_modelfile_passes_the_prompt_as_it_is_and_spares_a_users_own(trained_run, tmp_path):
    file, modelfile, reporter = tmp_path / "My v1.5.gguf", tmp_path / "My v1.5.Modelfile", Recorder()
    result = overnight.export_model(trained_run, gguf=file)
    assert result.modelfile == str(modelfile) and "ollama run my-v1-5 " in result.commands["Ollama"]
    lines = set(modelfile.read_text().splitlines())
    assert lines >= {'FROM "./My v1.5.gguf"', 'TEMPLATE "{{ .Prompt }}"', "PARAMETER num_ctx 32"}
    modelfile.write_text("FROM mine")
    assert overnight.export_model(trained_run, gguf=file, overwrite=True, reporter=reporter).modelfile is None
    assert modelfile.read_text() == "FROM mine" and "left as it is" in reporter.warnings[0]
