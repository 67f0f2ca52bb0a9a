import pytest
from data_support import refusal
from hypothesis import given
from hypothesis import strategies as st
from reciter import CONTEXT, turns

import overnight
from overnight.models.answering import Reply
from overnight.models.engine import Engine
from overnight.models.generation import Continuation, Sampling, _until, generate_together
from overnight.models.loading import load_model


@pytest.fixture(scope="module")
def model(chat_model):
    return overnight.load(chat_model)


@pytest.fixture(scope="module")
def template(chat_model):
    return load_model(chat_model).tokenizer.chat


def test_an_answer_ends_by_itself_and_heeds_what_came_before(chat_model, model, template):
    answer = overnight.chat(chat_model, "Who?", temperature=0)
    assert (answer.text, answer.finish_reason) == ("Zoë, 中 the cook.", "stop")
    assert answer.prompt_ids == template.prompt_ids(turns("Who?")) and not set(answer.ids) & set(
        template.end_ids
    )
    assert model.chat("Who?", system="Be brief.", temperature=0).text == "A fox."
    assert model.chat("Where?", temperature=0).text == "By the river."
    assert "".join(model.stream_chat(turns("Who?", answer.text, "Where?"), temperature=0)) == "In the tower."
    short = model.chat("Who?", temperature=0, max_tokens=2)
    assert (short.ids, short.finish_reason) == (answer.ids[:2], "length")


def test_an_answer_ends_with_the_context(model, template):
    question = next(
        "?" * n for n in range(CONTEXT) if len(template.prompt_ids(turns("?" * n))) == CONTEXT - 3
    )
    answers = model.chat(question, temperature=50, top_p=1, seed=0, samples=3).samples
    assert {(len(each.ids), each.finish_reason) for each in answers} == {(3, "length")}
    assert len({each.text for each in answers}) == 3
    assert f"takes {CONTEXT} tokens" in refusal(model.chat, question + "???")


@given(st.lists(st.integers(0, 12), min_size=1, max_size=19), st.sampled_from([1, 30, 500]))
def test_as_many_whole_turns_stay_as_leave_room_for_the_answer(model, template, lengths, max_tokens):
    messages = turns(*["?" * length for length in lengths[: len(lengths) - 1 | 1]], system="Hi")
    reply = model.stream_chat(messages, max_tokens=max_tokens)
    prompts = [template.prompt_ids(messages[:1] + messages[start:]) for start in range(1, len(messages), 2)]
    room = CONTEXT - min(max_tokens, CONTEXT // 4)
    assert reply.prompt_ids == next((each for each in prompts if len(each) <= room), prompts[-1])
    assert reply.prompt_ids == template.prompt_ids(messages[:1] + messages[1 + reply.dropped_messages :])


def test_a_long_answer_displaces_whole_turns_and_never_its_question(chat_model, template):
    loaded, read = load_model(chat_model), []
    engine = Engine(loaded)
    messages = turns(*["?" * 9] * 5, system="Hi")
    rows = [
        Reply(engine, each, Sampling(999, temperature=0)) for each in (messages, messages[3:], messages[5:])
    ]
    for row in rows:
        row._ends = ()
    loaded.model.model.model.embed_tokens.register_forward_pre_hook(
        lambda _, ids: read.append(ids[0][0].tolist())
    )
    text, reply = "".join(rows[0]), rows[0]
    prompts = [template.prompt_ids(messages[:1] + messages[start:]) for start in (1, 3, 5)]
    first, *again = [ids for ids in read if len(ids) > 1]
    assert first == reply.prompt_ids != prompts[-1] and again
    assert all(any(ids == each + reply.ids[: len(ids) - len(each)] for each in prompts) for ids in again)
    assert len(prompts[-1]) + len(reply.ids) == CONTEXT
    assert generate_together(rows) == [text, "".join(rows[1]), "".join(rows[2])]


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        (" ", "is empty"),
        ([], "no messages"),
        (["Hello"], "none of the roles"),
        ([{"role": "user"}], "is not text"),
        ([{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}], "is not text"),
        ("half \ud83d", "no Unicode character"),
        (turns("Who?", system="Another"), "two system prompts"),
    ],
)
def test_bad_messages_are_refused(model, messages, cause):
    assert cause in refusal(lambda: model.chat(messages, system="Be brief."))


def test_a_base_model_is_told_how_to_become_a_chat_model(trained_run):
    assert f"overnight train dolly --from {trained_run} " in refusal(overnight.chat, trained_run, "Hello")


letters = st.text("ab中", min_size=1, max_size=4)


@given(st.lists(letters, min_size=1, max_size=2), st.lists(letters, max_size=6))
def test_no_part_of_a_stop_string_is_streamed(stop, pieces):
    starts = ("".join(pieces[:count]) for count in range(len(pieces) + 1))
    text = next((text for text in starts if any(each in text for each in stop)), "".join(pieces))
    assert (
        "".join(_until(stop, pieces))
        == text[: min((text + each).index(each) if each in text else len(text) for each in stop)]
    )


@pytest.mark.parametrize("build", [Engine, Engine.fastest])
def test_prompts_of_different_lengths_get_together_what_they_get_alone(trained_run, build):
    engine = build(load_model(trained_run))
    prompts = ["A", "The cook sold", "Zoë found the map by the river. A fox", "The miller " * 20]
    rows = [
        Continuation(engine, prompt, Sampling(tokens, seed=1), stop=stop)
        for prompt in prompts
        for tokens, stop in [(0, ()), (50, ()), (50, [" the", "."])]
    ]
    alone = [("".join(row), row.ids, row.finish_reason) for row in rows]
    assert [
        (text, row.ids, row.finish_reason) for text, row in zip(generate_together(rows), rows, strict=True)
    ] == alone
    for whole, (cut, ids, reason) in zip(alone[1::3], alone[2::3], strict=True):
        assert (
            cut == whole[0].split(".")[0].split(" the")[0] and reason == "stop" and len(ids) < len(whole[1])
        )
