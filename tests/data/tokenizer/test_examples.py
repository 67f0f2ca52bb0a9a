"""What precedes an answer in training is the prompt that asks for it, whatever the template."""

import json
from functools import cache

import numpy as np
import pytest
import tokenizers
from conversation_support import exchange
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Recorder

from overnight.data.cache.conversations import ConversationEncoder
from overnight.data.conversations import as_document
from overnight.data.layout import STARTS_CONVERSATION
from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.chat import CHATML, ChatTemplate, Template

MARKERS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "[INST]", "[/INST]"]
CUT = "m.content.split('</think>')[-1]"


def turns(body="m.content", prompt="''", of="messages", end="'<|im_end|>\\n'"):
    return (
        f"{{% for m in {of} %}}{{{{ '<|im_start|>' + m.role + '\\n' + ({body}) + ({end}) }}}}{{% endfor %}}"
        f"{{{{ '<|im_start|>assistant\\n' + ({prompt}) if add_generation_prompt }}}}"
    )


def brackets(question="m.content", answer="m.content + eos_token"):
    return (
        "{% set rule = messages[0].content + '\\n\\n' if messages[0].role == 'system' else '' %}{{ bos_token }}"
        "{% for m in messages if m.role != 'system' %}"
        f"{{{{ '[INST]' + ({question}) + '[/INST]' if m.role == 'user' else ({answer}) }}}}{{% endfor %}}"
    )


LAST_ANSWER = "loop.last and m.role == 'assistant'"
ORDINARY = {
    "chatml": CHATML,
    "trimmed": turns("m.content | trim"),
    "early system": brackets(
        "(rule if loop.first else '') + m.content", "' ' + m.content | trim + eos_token"
    ),
    "another last end": turns(end=f"eos_token if {LAST_ANSWER} else '<|im_end|>\\n'"),
}
TEMPLATES = ORDINARY | {
    "open thought": turns(CUT, "'<think>\\n'"),
    "open thought of another name": turns(prompt="'<seed:think>'"),
    "closed thought": turns(CUT, "'<think>\\n\\n</think>\\n\\n'"),
    "last thought": turns(
        f"'<think>\\n' + m.reasoning_content | default('') + '\\n</think>\\n\\n' + m.content"
        f" if {LAST_ANSWER} else {CUT}"
    ),
    "late system": brackets("(rule if loop.last else '') + m.content"),
    "no header": brackets(answer=f"{CUT} + eos_token"),
    "window": turns(of="messages[-7:]"),
    "count": "{{ messages | length }}" + CHATML,
    "switch": turns(prompt="'Quick: ' if '/quick' in messages[-1].content else ''"),
    "rewritten": turns("m.content.replace('miller', 'baker')"),
    "no end": "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}"
    "{{ 'assistant: ' if add_generation_prompt }}",
}


@cache
def backend(kind):
    """Both fuse line breaks, and spaces with words. One puts a space before a text, and its end token eats one."""
    made, pre = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers
    if kind == "bytes":
        made.pre_tokenizer, made.decoder = (
            pre.ByteLevel(add_prefix_space=False),
            tokenizers.decoders.ByteLevel(),
        )
        alphabet = pre.ByteLevel.alphabet()
    else:
        made.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
        made.decoder = tokenizers.decoders.Metaspace(prepend_scheme="never")
        alphabet = [*map(chr, range(33, 127)), "\n", "é", "中"]
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=len(alphabet) + 30, initial_alphabet=alphabet)
    made.train_from_iterator(["The miller\n\n", "\n\n", "assistant\n\n", " Hm  ", ": The"] * 9, trainer)
    made.add_special_tokens(
        [tokenizers.AddedToken(each, rstrip=kind != "bytes" and each == "</s>") for each in MARKERS]
    )
    return made


@cache
def chat_of(source, kind="bytes"):
    ends = tuple(map(backend(kind).token_to_id, ["</s>", "<|im_end|>"]))
    template = Template(source, {"bos_token": "<s>", "eos_token": "</s>"}, ends)
    return ChatTemplate(template, Tokenizer(backend(kind), ends[0]).backend, lambda _: None)


words = st.sampled_from(["\n", " ", "The miller", "é", "中", "assistant", "<|im_end|>", "/quick", "{{ 1 }}"])
texts = st.lists(words, max_size=3).map("".join)
extras = st.sampled_from(["", "", "", "weight", "column", "inline", "empty"])


@st.composite
def conversations(draw):
    messages = [{"role": "system", "content": "Rule" + draw(texts)}] * draw(st.booleans())
    count = draw(st.integers(1, 6))
    for number in range(count):
        text, extra = f"{draw(texts)}Answer{number}{draw(texts)}", draw(extras)
        thought = {"inline": f"<think>Reason{number}</think>", "empty": "<think>\n\n</think>"}.get(extra, "")
        messages += exchange(f"{draw(texts)}Question{draw(texts)}", thought + text)
        if extra == "column":
            messages[-1]["reasoning_content"] = f"Reason{number}"
        elif extra == "weight" and number + 1 < count:
            messages[-1]["weight"] = 0
    return messages


def learned_answers(chat, messages):
    """Return the ids before each stretch that has a loss, and that stretch."""
    found = []
    for ids, learned in chat.training_ids([messages]):
        edges = np.flatnonzero(np.diff(learned, prepend=False, append=False)).reshape(-1, 2)
        found += [(ids[:start].tolist(), ids[start:end].tolist()) for start, end in edges]
    return found


def assert_trained_as_asked(chat, decoder, messages):
    found = learned_answers(chat, messages)
    answers = [at for at, each in enumerate(messages) if each["role"] == "assistant" and "weight" not in each]
    assert len(found) == len(answers)
    for at in answers:
        content, number = messages[at]["content"], (at - 1) // 2
        ((before, ids),) = [each for each in found if f"Answer{number}" in decoder.decode(each[1])]
        assert before == chat.prompt_ids(messages[:at])
        assert [token in chat.end_ids for token in ids] == [False] * (len(ids) - 1) + [True]
        said = decoder.decode(ids, skip_special_tokens=False)
        assert (
            content.rpartition("</think>")[2].strip() in said
            and "Question" not in said
            and "Rule" not in said
        )
        has_reasoning = "reasoning_content" in messages[at] or "Reason" in content
        assert said.count("Reason") == has_reasoning and said.find("Reason") < said.find("Answer")
        turn = decoder.decode(before + ids, skip_special_tokens=False).rpartition("Question")[2]
        assert turn.rfind("<think>") <= turn.rfind("</think>") < turn.find("Answer")


@pytest.mark.parametrize("kind", ["bytes", "spaces"])
@pytest.mark.parametrize("name", TEMPLATES)
@settings(max_examples=20, derandomize=True)
@given(messages=conversations())
def test_each_answer_is_learned_once_after_its_own_prompt(name, kind, messages):
    assert_trained_as_asked(chat_of(TEMPLATES[name], kind), backend(kind), messages)


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_template_makes_one_example_and_is_rendered_once(name, monkeypatch):
    from jinja2 import Template as Compiled

    chat = chat_of(ORDINARY[name])
    messages = [{"role": "system", "content": "Be brief. "}, *exchange(*["Who? ", "A fox.\n"] * 9)]
    chat.examples(messages[:5])
    calls, render = [], Compiled.render
    monkeypatch.setattr(
        Compiled, "render", lambda *given, **named: calls.append(1) or render(*given, **named)
    )
    assert len(chat.training_ids([messages])) == len(calls) == 1


@pytest.mark.parametrize(
    ("name", "answer", "learned"),
    [
        ("open thought", {"content": "42"}, "\n</think>\n\n42<|im_end|>"),
        ("open thought", {"content": "<think>Hm.</think>42"}, "Hm.</think>42<|im_end|>"),
        ("open thought", {"content": "Hm.</think>42"}, "Hm.</think>42<|im_end|>"),
        ("open thought of another name", {"content": "42"}, "</seed:think>42<|im_end|>"),
        ("no header", {"content": "<think>Hm.</think>42"}, "<think>Hm.</think>42</s>"),
        ("last thought", {"content": "42"}, "<think>\n\n</think>\n\n42<|im_end|>"),
        ("last thought", {"content": "<think>Hm.</think>42"}, "<think>\nHm.\n</think>\n\n42<|im_end|>"),
        ("chatml", {"content": "42", "reasoning_content": "Hm."}, "<think>\nHm.\n</think>\n\n42<|im_end|>"),
        ("chatml", {"content": "End it with </think>."}, "End it with </think>.<|im_end|>"),
        ("no end", {"content": "42"}, "42</s>"),
    ],
)
def test_reasoning_is_written_as_the_template_has_it(name, answer, learned):
    (example,) = chat_of(TEMPLATES[name]).examples([*exchange("Sum?"), {"role": "assistant"} | answer])
    assert example[1::2] == [learned]


def test_every_example_of_a_conversation_is_shown():
    messages = [{"role": "system", "content": "Rule"}, *exchange(*"abcd")]
    assert chat_of(TEMPLATES["late system"]).training_text(messages) == [
        "<s>[INST]Rule\n\na[/INST]",
        "b</s>",
        "\n[The next answer is an example of its own:]\n<s>[INST]a[/INST]b</s>[INST]Rule\n\nc[/INST]",
        "d</s>",
        "",
    ]


def encoded(source, conversations, tmp_path):
    backend("bytes").save(str(tmp_path / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": source}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    encoder = ConversationEncoder(Tokenizer.named(tmp_path))
    tokens, counts = encoder(list(map(as_document, conversations)))
    return np.split(tokens, np.cumsum(counts)[:-1]), encoder.report(Recorder(), any_taken=True)


def test_the_examples_of_a_conversation_stay_one_document_and_do_not_see_each_other(tmp_path):
    rows, warnings = encoded(TEMPLATES["open thought"], [exchange(*"abcdef"), exchange(*"ab")], tmp_path)
    assert [np.count_nonzero(row & STARTS_CONVERSATION) for row in rows] == [3, 1] and not warnings


def test_what_a_template_cannot_hold_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("overnight.data.tokenizer.examples._MOST_PROMPT_CHARACTERS", 5000)
    messages = [{"role": "system", "content": "Be brief."}, *exchange(*["x" * 500] * 20)]
    (row,), (late, system) = encoded(brackets(answer="m.content"), [messages], tmp_path)
    assert np.count_nonzero(row & STARTS_CONVERSATION) == 3 and late.startswith("Left out 7 answers")
    assert system.startswith("Left out the system prompt of 1 conversation")
