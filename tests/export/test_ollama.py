"""A tuned model of every family answers and stops in a real Ollama."""

import os
import shlex
import subprocess
from contextlib import suppress

import httpx
import pytest
from conversation_support import write_messages
from daemons import daemons, free_ports
from families import FAMILIES, write_family
from reciter import AWKWARD_SYSTEM, turns
from support import Recorder, program, wait_for

import overnight
from overnight.models.loading import load_model

pytestmark = pytest.mark.slow

TAUGHT = [
    turns("Who?", "Zoë, 中 the cook.", "Where?", "In the tower."),
    turns("Who?", "A fox.", system="Be brief."),
]


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    """Yield a client, and a function that exports a model and gives it to Ollama by the printed command."""
    home, address = tmp_path_factory.mktemp("ollama"), f"127.0.0.1:{free_ports(1)[0]}"
    own = {
        "HOME": str(home),
        "OLLAMA_MODELS": str(home / "models"),
        "OLLAMA_HOST": address,
        "OLLAMA_NO_CLOUD": "1",
    }
    environment = {"PATH": os.environ["PATH"], **own}

    def is_up():
        with suppress(httpx.TransportError):
            return http.get("/api/version").is_success

    def create(model, name, **options):
        result = overnight.export_model(
            model, gguf=home / f"{name}.gguf", reporter=(heard := Recorder()), **options
        )
        command = shlex.split(result.commands["Ollama"].partition(" && ")[0])
        done = subprocess.run(command, env=environment, capture_output=True, timeout=60)
        assert done.returncode == 0 and not heard.warnings, done.stderr.decode(errors="replace")[-2000:]
        return command[2]

    def chat(name, messages, **more):
        options = {"temperature": 0, "num_thread": 1}
        body = {"model": name, "messages": messages, "stream": False, "options": options, **more}
        reply = http.post("/api/chat", json=body)
        assert reply.is_success, reply.text
        return reply.json()

    with (
        daemons([program("ollama"), "serve"], log=home / "log", env=environment),
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as http,
    ):
        wait_for(is_up, seconds=60)
        yield create, chat


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tuned_model_answers_and_stops(family, ollama, tmp_path):
    create, chat = ollama
    base = write_family(family, tmp_path / "base", instruct=family != "qwen2")
    source, settings = write_messages(tmp_path / "chat.jsonl", TAUGHT), {"training.learning_rate": 0.01}
    run = overnight.train(source, base=base, steps=30, out=tmp_path / "run", settings=settings).run
    name, template = create(run, family), load_model(run).tokenizer.chat
    for *messages, answer in (TAUGHT[0][:2], *TAUGHT):
        reply = chat(name, messages)
        assert (reply["message"]["content"], reply["done_reason"]) == (answer["content"], "stop")
        assert reply["prompt_eval_count"] == len(template.prompt_ids(messages))
    quiet = template.with_variables({"enable_thinking": False}).prompt_ids(turns("Who?"))
    assert chat(name, turns("Who?"), think=False)["prompt_eval_count"] == len(quiet)


def test_a_system_prompt_holds_letter_for_letter(ollama, tmp_path):
    create, chat = ollama
    folder = write_family("smollm3", tmp_path / "model")
    tokenizer = load_model(folder).tokenizer
    for number, system in enumerate(['Say "{{ .Prompt }}"\n\tFROM x #1', AWKWARD_SYSTEM, "/no_think"]):
        name = create(folder, f"system-{number}", system=system)
        for own in (None, "Another."):
            reply = chat(name, turns("a", "b", "c", system=own), _debug_render_only=True)
            expected = tokenizer.decode(tokenizer.chat.prompt_ids(turns("a", "b", "c", system=own or system)))
            assert reply["_debug_info"]["rendered_template"] == expected
