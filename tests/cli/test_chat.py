import io
import json
import sys

from typer.testing import CliRunner

import overnight
from overnight.cli import app
from overnight.cli.model import _converse


def chat(*arguments, **options):
    return CliRunner().invoke(app, ["chat", *map(str, arguments)], catch_exceptions=False, **options)


def test_one_message_as_an_argument_or_on_standard_input(chat_model):
    assert chat(chat_model, "Who?", "--system", "Be brief.", "--temperature", 0).stdout == "A fox.\n"
    result = json.loads(
        chat(chat_model, "--seed", 3, "--samples", 2, "--json", input="\ufeffWho?\r\n").stdout
    )
    expected = overnight.chat(chat_model, "Who?", seed=3)
    assert all(
        result[key] == getattr(expected, key) for key in ("text", "ids", "prompt_ids", "finish_reason")
    )
    assert len(result["samples"]) == 2
    assert "cut off by --max-tokens 2" in chat(chat_model, "Who?", "--max-tokens", 2).stderr


def test_a_conversation_remembers_forgets_and_outlives_a_refusal(chat_model, monkeypatch, capsys):
    typed = ["Who?", "", "?" * 500, "Where?", "/new", "Where?", *["Who?"] * 5]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(typed)))
    _converse(overnight.load(chat_model), {"temperature": 0, "max_tokens": 25})
    out, err = capsys.readouterr()
    assert out.splitlines()[:3] == ["Zoë, 中 the cook.", "In the tower.", "By the river."]
    assert "is too long" in err and "messages no longer fit" in err


def test_exit_ends_a_conversation(chat_model, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("Who?\n/exit\nWhere?\n"))
    _converse(overnight.load(chat_model), {"temperature": 0, "max_tokens": 25})
    assert capsys.readouterr().out == "Zoë, 中 the cook.\n"
