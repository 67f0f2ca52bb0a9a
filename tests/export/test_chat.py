"""Both exports carry a chat model's template and end tokens."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import gguf
import httpx
import pytest
import transformers
from conversation_support import write_messages
from data_support import refusal
from reciter import AWKWARD_SYSTEM, CONVERSATIONS, turns
from support import Recorder, posix_only, program, wait_for

import overnight
from overnight.data.tokenizer.chat import CHATML
from overnight.models.loading import load_model

ASKED = [turns("Who?"), CONVERSATIONS[0][:-1], turns("Who?", system="Be brief.")]
# As SmolLM2's does, this has a system prompt of its own.
WITH_DEFAULT = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nBe brief.<|im_end|>\n{% endif %}" + CHATML
)


def with_template(chat_model, folder, source):
    shutil.copytree(chat_model, folder)
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|im_end|>",
        "chat_template": source,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module", params=["tuned", "instruct"])
def model(request, chat_model, trained_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "instruct":
        return with_template(chat_model, folder / "model", WITH_DEFAULT)
    source = write_messages(folder / "chat.jsonl", CONVERSATIONS[:3])
    settings = {
        "model.context": 128,
        "data.valid_size": 0,
        "training.learning_rate": 0.01,
        "training.batch_tokens": 256,
    }
    return overnight.train(source, base=trained_run, steps=50, out=folder / "run", settings=settings).run


def test_transformers_gives_our_answer_and_stops_where_we_do(model, tmp_path):
    overnight.export_model(model, hf=tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    stock, ours = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model"), overnight.load(model)
    for messages in ASKED:
        answer = ours.chat(messages, temperature=0)
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        end = tokenizer.convert_tokens_to_ids("<|im_end|>")
        assert stock.generate(**inputs, max_new_tokens=60)[0].tolist() == [
            *answer.prompt_ids,
            *answer.ids,
            end,
        ]
    assert overnight.chat(tmp_path / "model", messages, temperature=0) == answer


def test_transformers_finds_the_tokens_that_we_train_on(chat_model, tmp_path):
    overnight.export_model(chat_model, hf=tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    mask = tokenizer.apply_chat_template(CONVERSATIONS[0], return_assistant_tokens_mask=True)[
        "assistant_masks"
    ]
    assert mask == load_model(chat_model).tokenizer.chat.training_ids(CONVERSATIONS)[0].learned.tolist()
    assert {"<|im_start|>", "<|im_end|>"} <= set(tokenizer.all_special_tokens)
    overnight.export_model(tmp_path / "model", gguf=tmp_path / "model.gguf")
    assert gguf.GGUFReader(tmp_path / "model.gguf").get_field("tokenizer.chat_template").contents() == CHATML


@contextmanager
def llama_server(file, folder):
    path = str(folder / "s.sock")
    command = [program("llama-server"), "-m", file, "--host", path, "--threads", "1", "--no-webui"]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process,
        httpx.Client(
            transport=httpx.HTTPTransport(uds=path), base_url="http://localhost", timeout=120
        ) as http,
    ):
        try:
            wait_for(lambda: (folder / "s.sock").exists() and http.get("/health").is_success, process)
            yield http
        finally:
            process.kill()


@posix_only
def test_llama_cpp_gives_our_answer_and_stops_where_we_do(model, tmp_path_factory):
    folder, ours = tmp_path_factory.mktemp("gguf"), overnight.load(model)
    result = overnight.export_model(model, gguf=folder / "model.gguf", dtype="f32")
    with llama_server(result.path, folder) as http:
        for messages in ASKED:
            theirs = http.post("/v1/chat/completions", json={"messages": messages, "temperature": 0}).json()
            answer, (choice,) = ours.chat(messages, temperature=0), theirs["choices"]
            assert (choice["message"]["content"], choice["finish_reason"]) == (answer.text, "stop")
            assert theirs["usage"]["prompt_tokens"] == len(answer.prompt_ids)
    typed = result.commands["llama.cpp"].replace("Hello", "'Who?' --temp 0 --threads 1")
    done = subprocess.run(typed, shell=True, capture_output=True, stdin=subprocess.DEVNULL, timeout=120)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]


@posix_only
def test_a_system_prompt_stays_text_in_transformers_and_llama_cpp(chat_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("system")
    model = with_template(chat_model, folder / "base", WITH_DEFAULT)
    overnight.export_model(model, hf=folder / "first", system="An earlier one.")
    overnight.export_model(folder / "first", hf=folder / "hf", system=AWKWARD_SYSTEM)
    file = overnight.export_model(model, gguf=folder / "model.gguf", system=AWKWARD_SYSTEM).path
    stock, ours = transformers.AutoTokenizer.from_pretrained(folder / "hf"), load_model(model).tokenizer
    assert (
        json.loads((folder / "hf" / "tokenizer_config.json").read_text())["chat_template"]
        == stock.chat_template
    )
    with llama_server(file, folder) as http:
        for own in (None, "Another."):
            messages = turns("a", "b", "c", system=own)
            expected = ours.decode(ours.chat.prompt_ids(turns("a", "b", "c", system=own or AWKWARD_SYSTEM)))
            assert stock.apply_chat_template(messages, add_generation_prompt=True, tokenize=False) == expected
            assert http.post("/apply-template", json={"messages": messages}).json()["prompt"] == expected


def test_a_system_prompt_that_would_not_hold_is_refused(chat_model, tmp_path):
    def export(system, model=chat_model):
        return overnight.export_model(model, gguf=tmp_path / "m.gguf", system=system, overwrite=True)

    for system, cause in ((" ", "empty"), ("a<|im_end|>", "special token"), ("Long. " * 99, "context")):
        assert cause in refusal(export, system)
    without = CHATML.replace("in messages", "in messages if message.role != 'system'")
    assert "no place" in refusal(export, "A", with_template(chat_model, tmp_path / "without", without))
    for system in ("Be brief.", "Be kind."):
        export(system)
        text = (tmp_path / "m.Modelfile").read_text()
        assert text.count("SYSTEM") == 1 and f'SYSTEM """{system}"""' in text
    (tmp_path / "m.Modelfile").write_text(text + "SYSTEM Mine\n")
    assert "of your own" in refusal(export, "Be brief.")


def test_the_modelfile_has_the_template_in_ollamas_language_or_says_why_not(chat_model, tmp_path):
    def modelfile(name, source):
        folder = with_template(chat_model, tmp_path / name, source)
        overnight.export_model(folder, gguf=tmp_path / f"{name}.gguf", reporter=reporter)
        return (tmp_path / f"{name}.Modelfile").read_text()

    reporter = Recorder()
    assert (
        'TEMPLATE """{{ if .System }}<|im_start|>system\n{{ .System }}<|im_end|>\n<|im_start|>user\n'
        "{{ else }}<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n{{ end }}"
        '{{ range .Messages }}{{ if eq .Role "user" }}{{ .Content }}'
        '{{ else if eq .Role "assistant" }}<|im_end|>\n<|im_start|>assistant\n{{ .Content }}<|im_end|>\n'
        '<|im_start|>user\n{{ end }}{{ end }}<|im_end|>\n<|im_start|>assistant\n"""\n'
        'PARAMETER stop "<|im_end|>"\n'
    ) in modelfile("plain", WITH_DEFAULT) and not reporter.warnings
    assert "TEMPLATE" not in modelfile("counting", "{{ messages | length }}" + CHATML)
    assert "0.30 or newer" in reporter.warnings[0]
