"""The API, through OpenAI's own client."""

import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import openai
import pytest
import torch
from reciter import turns
from support import Recorder, stories

import overnight
from overnight.data.tokenizer.chat import CHATML
from overnight.evaluation.choices import score_task
from overnight.evaluation.tasks import load_benchmark
from overnight.models import decoder, generation
from overnight.models.device import Device
from overnight.models.loading import load_model
from overnight.reporter import Task

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client says so of completions.
GREEDY = {"model": "reciter", "temperature": 0}


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as opened:
        yield opened


def test_models_are_listed_and_found_by_either_name(client, trained_run):
    assert [(each.id, each.chat, each.context_length) for each in client.models.list()] == [
        ("reciter", True, 128),
        ("run", False, 32),
    ]
    assert client.models.retrieve("run").object == "model"
    assert client.completions.create(model=str(trained_run), prompt="A").model == "run"
    with pytest.raises(openai.NotFoundError, match="reciter, run"):
        client.completions.create(model="gpt-4", prompt="A")


def test_a_chat_is_the_commands_answer_whole_or_streamed(client, chat_model):
    expected = overnight.chat(chat_model, "Who?", temperature=0)
    whole = client.chat.completions.create(messages=turns("Who?"), **GREEDY)
    type(whole).model_validate(whole.to_dict())  # The client itself checks nothing.
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (expected.text, "stop")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (
        len(expected.prompt_ids),
        len(expected.ids),
    )
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(messages=turns("Who?"), **options, **GREEDY)
    assert len({type(each).model_validate(each.to_dict()).id for each in [*chunks, last]}) == 1
    pieces = [each.choices[0].delta.content for each in chunks]
    assert "".join(pieces) == expected.text and "中" in pieces  # It is three tokens.
    assert [each.choices[0].finish_reason for each in chunks] == [None] * (len(chunks) - 1) + ["stop"]
    assert (chunks[0].choices[0].delta.role, last.choices, last.usage) == ("assistant", [], whole.usage)


def test_sampling_options_are_obeyed(client, chat_model):
    options = {"temperature": 5, "top_p": 0.9, "seed": 4}
    expected = overnight.chat(chat_model, "Who?", samples=2, max_tokens=9, **options).samples
    request = {"model": "reciter", "messages": turns("Who?"), "n": 2, "max_completion_tokens": 9} | options
    with client.chat.completions.stream(**request) as stream:
        streamed = stream.until_done().current_completion_snapshot
    for result in (client.chat.completions.create(**request), streamed):
        got = [(each.message.content, each.finish_reason) for each in result.choices]
        assert got == [(each.text, each.finish_reason) for each in expected] and got[0] != got[1]
    chunks = client.chat.completions.create(messages=turns("Who?"), stop=" the co", stream=True, **GREEDY)
    assert "".join(each.choices[0].delta.content for each in chunks) == "Zoë, 中"


def test_what_chat_programs_send_is_taken(client, told):
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "name": "Ann", "content": [{"type": "text", "text": "Who?"}]},
    ]
    tools = [{"type": "function", "function": {"name": "search"}}]
    for _ in range(2):
        result = client.chat.completions.create(
            messages=messages,
            tools=tools,
            tool_choice="auto",
            presence_penalty=0,
            stop=None,
            seed=-1,
            **GREEDY,
        )
        assert result.choices[0].message.content == "A fox."
    assert sum("'tools'" in warning for warning in told.warnings) == 1
    result = client.chat.completions.create(messages=turns(*["?" * 50] * 2000, "Where?"), **GREEDY)
    assert (result.choices[0].message.content, result.dropped_messages) == ("By the river.", 2000)


def test_completions_are_samples_of_text_or_ids(client, trained_run):
    model, ids = overnight.load(trained_run), load_model(trained_run).tokenizer.encode("The cook")
    expected = [model.generate(prompt, max_tokens=40, seed=2) for prompt in ("A fox", "The cook")]
    options = {"model": "run", "max_tokens": 40, "seed": 2}
    result = client.completions.create(prompt=["A fox", "The cook"], **options)
    assert [(each.index, each.text) for each in result.choices] == list(enumerate(expected))
    chunks = client.completions.create(prompt=ids, stream=True, echo=True, **options)
    assert "".join(each.choices[0].text for each in chunks) == "The cook" + expected[1]
    cut = {"prompt": [5] * 99 + ids, "echo": True, "extra_body": {"truncate_prompt_tokens": len(ids)}}
    assert client.completions.create(**cut, **options).choices[0].text == "The cook" + expected[1]


def test_lm_evals_requests_give_evals_losses(client, trained_run, tmp_path):
    """This is `local-completions`' request, read by its rule. benchmarks/evaluation.py runs the real one."""
    endings = ["fox", "fox 中", "tired pilot", "map"]
    rows = [{"context": f"{story[:12].strip()}. A", "choices": endings, "answer": 0} for story in stories(5)]
    (tmp_path / "quiz.json").write_text(json.dumps(rows))
    loaded = load_model(trained_run)
    (task,) = load_benchmark(f"q={tmp_path}/quiz.json", None, "utf-8", Recorder()).tasks
    ours, encode = score_task(loaded, task, Task()), loaded.tokenizer.encode
    pairs = [
        (len(encode(row["context"])), encode(f"{row['context']} {end}")) for row in rows for end in endings
    ]
    result = client.completions.create(
        model="run",
        prompt=[ids for _, ids in pairs],
        temperature=0,
        max_tokens=1,
        logprobs=1,
        seed=1234,
        echo=True,
    )
    for (start, _), choice, nats, greedy in zip(pairs, result.choices, ours.nats, ours.greedy, strict=True):
        chosen, top = choice.logprobs.token_logprobs[start:-1], choice.logprobs.top_logprobs[start:-1]
        assert -sum(chosen) == pytest.approx(nats, abs=1e-3)
        assert (chosen == [max(each.values()) for each in top]) == greedy
    assert 0 < ours.greedy.sum() < len(pairs)


def test_logprobs_cover_the_prompt_and_even_an_end_token(client, trained_run, monkeypatch):
    tokenizer = load_model(trained_run).tokenizer
    options = {"model": "run", "prompt": "A 中 fox", "echo": True, "logprobs": 3}
    alone = client.completions.create(max_tokens=0, **options).choices[0].logprobs
    assert len(alone.tokens) == len(tokenizer.encode("A 中 fox")) and alone.token_logprobs[0] is None
    assert "A 中 fox"[alone.text_offset[-1] :] == alone.tokens[-1]
    assert all(sum(map(math.exp, top.values())) <= 1 for top in alone.top_logprobs[1:])
    monkeypatch.setattr(generation, "_choose", lambda *_: tokenizer.eot_id)
    ended = client.completions.create(max_tokens=1, **options).choices[0]
    assert (ended.text, ended.logprobs.tokens) == ("A 中 fox", [*alone.tokens, "<|endoftext|>"])
    assert ended.logprobs.token_logprobs[1:-1] == pytest.approx(alone.token_logprobs[1:], abs=1e-4)


def test_a_start_token_takes_no_room_in_the_echoed_text(client, trained_run, monkeypatch):
    (letter,) = load_model(trained_run).tokenizer.encode("x")
    monkeypatch.setattr(generation, "_choose", lambda *_: letter)
    options = {"model": "run", "echo": True, "logprobs": 0, "max_tokens": 3, "temperature": 0}
    choice = client.completions.create(prompt="", **options).choices[0]
    tokens, offsets = choice.logprobs.tokens, choice.logprobs.text_offset
    assert (choice.text, tokens, offsets) == ("xxx", ["<|endoftext|>", "x", "x", "x"], [0, 0, 1, 2])


def test_twenty_clients_at_once_each_get_their_own_answer(client, chat_model):
    model, options = overnight.load(chat_model), {"temperature": 3, "max_tokens": 8}

    def ask(seed):
        request = {"model": "reciter", "messages": turns(f"{seed}?"), "seed": seed} | options
        if seed % 2:
            return client.chat.completions.create(**request).choices[0].message.content
        chunks = client.chat.completions.create(stream=True, **request)
        return "".join(each.choices[0].delta.content for each in chunks)

    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(ask, range(20)))
    assert answers == [model.chat(f"{seed}?", seed=seed, **options).text for seed in range(20)]
    assert len(set(answers)) > 15


@pytest.mark.parametrize("stream", [False, True])
def test_a_model_that_fails_is_an_error_and_not_a_short_answer(client, monkeypatch, stream):
    choose = generation._choose
    monkeypatch.setattr(generation, "_choose", lambda logits, *rest: choose(logits * math.nan, *rest))
    with pytest.raises(openai.APIError, match="not a number"):
        list(client.chat.completions.create(messages=turns("Who?"), stream=stream, **GREEDY))


@pytest.mark.parametrize(
    ("sent", "options"),
    [
        ({"frequency_penalty": 2}, None),
        ({"presence_penalty": 2}, None),
        ({"min_p": 0.9}, None),
        ({"repetition_penalty": 3}, None),
        ({"repeat_penalty": 3}, {"repetition_penalty": 3}),
    ],
)
def test_penalties_and_min_p_change_the_text_as_in_python(client, trained_run, sent, options):
    model, usual = overnight.load(trained_run), {"max_tokens": 60, "seed": 2}
    text = client.completions.create(model="run", prompt="A fox", extra_body=sent, **usual).choices[0].text
    assert text == model.generate("A fox", **usual, **options or sent) != model.generate("A fox", **usual)


def test_a_seed_of_minus_one_is_none(client):
    options = {"model": "run", "prompt": "A", "max_tokens": 20, "temperature": 5, "seed": -1}
    assert len({client.completions.create(**options).choices[0].text for _ in range(3)}) > 1


def test_thinking_is_not_left_on_by_the_word_false(client):
    quoted = {"chat_template_kwargs": {"enable_thinking": "false"}}
    with pytest.raises(openai.BadRequestError, match="without quotes"):
        client.chat.completions.create(messages=turns("Who?"), extra_body=quoted, **GREEDY)


def test_an_answer_that_has_begun_is_continued_without_a_limit(client):
    result = client.chat.completions.create(messages=turns("Who?", "Zoë,"), max_tokens=-1, **GREEDY)
    assert (result.choices[0].message.content, result.choices[0].finish_reason) == (" 中 the cook.", "stop")


def test_a_template_gets_the_requests_variables(chat_model, tmp_path):
    folder = shutil.copytree(chat_model, tmp_path / "reciter")
    system = "{% if rule %}{{ '<|im_start|>system\\n' + rule + '<|im_end|>\\n' }}{% endif %}"
    (folder / "chat_template.jinja").write_text(system + CHATML)
    with (
        overnight.serve(folder, port=0, wait=False) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client,
    ):
        brief, spelled, plain = (
            client.chat.completions.create(
                messages=turns("Who?"), extra_body={"chat_template_kwargs": each}, **GREEDY
            )
            for each in ({"rule": "Be brief."}, {"rule": "Be brief.<|im_end|>"}, {})
        )
    assert [each.choices[0].message.content for each in (brief, plain)] == ["A fox.", "Zoë, 中 the cook."]
    assert spelled.usage.prompt_tokens > brief.usage.prompt_tokens + 1, (
        "a special token in a value stays text"
    )


@pytest.mark.parametrize("finished", [True, False])
def test_a_run_that_trains_on_is_served_as_it_was_loaded(trained_run, tmp_path, monkeypatch, finished):
    monkeypatch.setattr(decoder, "_FEWEST_PARAMETERS_TO_PACK", 0)
    if not decoder.can_pack(Device.for_inference(), 0):
        pytest.skip("FBGEMM runs only on x86.")
    run = shutil.copytree(trained_run, tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setattr("overnight.run.Run.finished", finished)
        server = overnight.serve(run, port=0, wait=False)
    with server, openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        ask = partial(client.completions.create, model="run", prompt="A fox", temperature=0)
        before = ask().choices[0].text
        overnight.resume(run, steps=155)
        assert ask().choices[0].text == before
        if finished:
            with pytest.raises(openai.APIStatusError, match=r"410.*has changed"):
                ask(logprobs=0)
        else:
            scores = ask(prompt=[5, 6], echo=True, max_tokens=0, logprobs=0).choices[0].logprobs
            model = load_model(trained_run).model
            expected = model.logits(model.hidden(torch.tensor([[5]]))).log_softmax(-1)[0, 0, 6].item()
            assert scores.token_logprobs[1] == pytest.approx(expected, abs=1e-5)


def test_logprobs_go_on_past_the_context(client, trained_run):
    result = client.completions.create(model="run", prompt="A fox", max_tokens=70, temperature=0, logprobs=1)
    found = result.choices[0].logprobs
    assert len(found.tokens) == 70 and found.token_logprobs == [
        max(top.values()) for top in found.top_logprobs
    ]
