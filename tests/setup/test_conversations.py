"""Sources that can be read both as text and as conversations, for a base that is or is not a chat model."""

import json
import shlex

import pytest
from conversation_support import FACTS, write_faq
from data_support import parquet, read, refusal, write
from hub_stand_in import hub  # noqa: F401
from support import Recorder
from typer.testing import CliRunner

import overnight
from overnight.cli import app
from overnight.config import DataSettings, Settings
from overnight.data.tokenizer import Tokenizer
from overnight.run import Run
from overnight.setup.inheritance import open_for_base

QUICK = {"training.precision": "fp32", "training.compile": False, "training.sample_tokens": 12}


@pytest.fixture(scope="module")
def chat_run(trained_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    faq = write_faq(folder / "faq.csv")
    return overnight.train(faq, base=trained_run, out=folder / "run", steps=1, settings=QUICK).run


def test_alpaca_rows_with_a_text_column_are_conversations_for_a_chat_model(chat_run, trained_run, tmp_path):
    def is_tuned(base, **data):
        settings = Settings(data=DataSettings(sources=[str(path)], **data))
        tokenizer = Tokenizer.named(str(Run(base).tokenizer_path))
        return bool(open_for_base(settings, tokenizer, Recorder()).settings.data.conversations)

    rows = [
        {"instruction": q, "output": a, "text": f"### Task:\n{q}\n### Reply:\n{a}"} for q, a in FACTS.items()
    ]
    path = write(tmp_path / "alpaca.json", json.dumps(rows))
    assert is_tuned(chat_run) and not is_tuned(trained_run)
    assert not is_tuned(chat_run, conversations=False) and not is_tuned(chat_run, text_field="text")


def test_tables_on_the_hub_are_known_too(chat_run, hub):  # noqa: F811
    questions, answers = list(FACTS), list(FACTS.values())
    tables = {
        "alpaca": {
            "instruction": questions,
            "output": answers,
            "text": [f"{q} {a}" for q, a in FACTS.items()],
        },
        "rows": {"role": ["user", "assistant"] * 6, "content": questions},
        "pairs": {"question": questions, "text": answers},
    }
    tokenizer = Tokenizer.named(str(Run(chat_run).tokenizer_path))
    for name, columns in tables.items():
        hub.add(f"acme/{name}", {"train.parquet": parquet(columns)})
        settings = Settings(data=DataSettings(sources=[f"hf://datasets/acme/{name}"]))
        assert open_for_base(settings, tokenizer, Recorder()).settings.data.conversations
        if name != "alpaca":
            assert "--conversations" in refusal(read, *settings.data.sources, documents=5)


def test_a_log_for_a_chat_model_is_refused_with_a_command_for_each_reading(chat_run, tmp_path):
    said = (f"1/2/23, 10:00 - Ann: {q}\n1/2/23, 10:01 - Bo: {a}\n" for q, a in FACTS.items())
    log = write(tmp_path / "my chat.txt", "".join(said) * 5)
    message = refusal(overnight.train, log, base=chat_run, steps=1, out=tmp_path / "run")
    assert "'Bo' (60)" in message and not (tmp_path / "run").exists()
    kinds = []
    for number, line in enumerate(message.splitlines()[-2:]):
        words = shlex.split(line.partition(": overnight ")[2].replace("NAME", "Bo"))
        flags = [
            "--steps",
            "1",
            "--out",
            str(out := tmp_path / str(number)),
            "--set",
            "training.compile=false",
        ]
        assert CliRunner().invoke(app, words + flags, catch_exceptions=False).exit_code == 0
        kinds.append(Run(out).settings.data.conversations)
    assert kinds == [True, False]
