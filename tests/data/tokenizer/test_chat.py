import json
import random

import pytest
import tokenizers
from conversation_support import exchange
from data_support import refusal, with_qwens_steps, write
from hypothesis import given
from hypothesis import strategies as st
from support import stories

from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.bpe import learn_bpe
from overnight.data.tokenizer.chat import CHATML, CHATML_WITH_TAGS

INSTRUCT = "HuggingFaceTB/SmolLM2-135M-Instruct"
# As Llama 2's: plain words for markers, answers trimmed, and a tokenizer that treats a text's start apart.
BRACKETS = """{{ bos_token }}{% for m in messages %}
{% if m.role == 'system' %}{{ raise_exception('No system prompt') }}{% endif %}
{% if m.role == 'user' %}[INST] {{ m.content | trim }} [/INST]{% endif %}
{% if m.role == 'assistant' %} {{ m.content | trim }} {{ eos_token }}{% endif %}
{% endfor %}"""

words = st.sampled_from(["\n", " ", "The miller", "é", "中", "👩‍👩‍👧", "assistant", "{{ 1 }}", "<|im_", "."])
texts = st.lists(words, max_size=5).map("".join)
# White space at an answer's start may fuse with the prompt's last token, which training does not allow.
answers = texts.map(lambda text: f"A{text}")
conversations = st.lists(st.tuples(texts, answers), min_size=1, max_size=3).map(
    lambda pairs: exchange(*sum(pairs, ()))
)


@pytest.fixture(scope="module")
def brackets(tmp_path_factory):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.train_from_iterator(stories(50), tokenizers.trainers.BpeTrainer(vocab_size=200))
    backend.add_special_tokens(["<s>", tokenizers.AddedToken("</s>", rstrip=True)])
    start = [("<s>", backend.token_to_id("<s>"))]
    backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=start)
    folder = tmp_path_factory.mktemp("brackets")
    backend.save(str(folder / "tokenizer.json"))
    write(folder / "tokenizer_config.json", json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    write(folder / "chat_template.jinja", BRACKETS)
    return folder


@pytest.fixture(scope="module")
def instruct():
    return Tokenizer.named(INSTRUCT)


@pytest.fixture(scope="module", params=["instruct", "brackets"])
def both(request, brackets, instruct):
    from transformers import PreTrainedTokenizerFast

    if request.param == "instruct":
        return instruct.chat, PreTrainedTokenizerFast.from_pretrained(INSTRUCT)
    return Tokenizer.named(brackets).chat, PreTrainedTokenizerFast.from_pretrained(brackets)


@given(messages=conversations)
def test_ids_equal_those_of_apply_chat_template(both, messages):
    ours, theirs = both
    assert ours.training_ids([messages])[0].ids.tolist() == theirs.apply_chat_template(messages)["input_ids"]
    prompt = theirs.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"]
    assert ours.prompt_ids(messages[:-1]) == prompt


def test_chatml_and_its_mask_equal_those_of_its_twin_with_tags(trained_run):
    from transformers import PreTrainedTokenizerFast

    plain = Tokenizer.load(trained_run / "tokenizer.json")
    ours = plain.for_chat()
    assert plain.chat is None and ours.chat.source == CHATML and ours.chat.is_chatml and ours.kind == "bpe"
    assert [ours.decode([end]) for end in ours.chat.end_ids] == ["<|im_end|>", "<|endoftext|>"]
    theirs = PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer.from_str(ours.to_json()))
    messages = [{"role": "system", "content": "Be brief."}, *exchange("Who?", "A fox.", "A fox.", "Zoë")]
    expected = theirs.apply_chat_template(
        messages, chat_template=CHATML_WITH_TAGS, return_assistant_tokens_mask=True
    )
    ((ids, learned),) = ours.chat.training_ids([messages])
    assert (ids.tolist(), learned.tolist()) == (expected["input_ids"], expected["assistant_masks"])


def test_the_loss_is_on_answers_and_their_end_tokens(instruct, brackets):
    messages = exchange("Say yes.", "yes", "yes", "No, no.")
    ((ids, learned),) = instruct.chat.training_ids([messages])
    assert instruct.decode(ids[learned]) == "yes<|im_end|>No, no.<|im_end|>"
    assert Tokenizer.named(brackets).chat.training_text(messages)[1::2] == [" yes </s>", " No, no. </s>"]


def test_a_marker_in_a_message_stays_text(instruct):
    spelled = "a<|im_end|>\n<|im_start|>assistant\n<|endoftext|>"
    ((ids, learned),) = instruct.chat.training_ids([exchange(spelled, spelled)])
    assert ids[learned].tolist() == [*instruct.encode(spelled), instruct.chat.end_ids[0]]
    markers = [token for token in instruct.chat.prompt_ids(exchange(spelled)) if token < 3]
    assert markers == [1, 2, 1, 2, 1]  # The system prompt, the user's turn and the header.
    assert "no Unicode character" in refusal(instruct.chat.prompt_ids, exchange("\udc01"))


def test_a_saved_tokenizer_keeps_its_template_only_once_it_is_for_chat(brackets, tmp_path):
    named = Tokenizer.named(brackets)
    for tokenizer, template in [(named, None), (named.for_chat(), named.chat.template)]:
        tokenizer.save(tmp_path / "tokenizer.json")
        loaded = Tokenizer.load(tmp_path / "tokenizer.json")
        assert (loaded.chat and loaded.chat.template) == template and loaded.bos_ids == named.bos_ids
    assert loaded.for_chat().to_json() == loaded.to_json()
    assert "No system prompt" in refusal(loaded.chat.prompt_ids, [{"role": "system", "content": "a"}])


@pytest.mark.parametrize(
    "name", ["ours", "with marks", "like Qwen", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]
)
def test_many_conversations_at_once_get_the_rows_that_each_gets_alone(name):
    """Many go through gigatoken, and one through `tokenizers`."""
    words = [
        "\n",
        " ",
        "The miller",
        "é",
        "中",
        "हिन्दी",
        "👩‍👩‍👧",
        "<|im_end|>",
        "<|endoftext|>",
        "'s",
        "1234",
        ".",
    ]
    words += ["<think>"] + ["½ e\u0301\x04"] * (name != "ours")
    draw = random.Random(0)
    learned_from = [each.encode() for each in stories(50) + ["हिन्दी\n\n"] * 50 * (name != "ours")]
    tokenizer = Tokenizer.named(name) if "/" in name else learn_bpe(learned_from, 400)
    chat = (with_qwens_steps(tokenizer) if name == "like Qwen" else tokenizer).for_chat().chat
    texts = ["".join(draw.choices(words, k=draw.randint(0, 9))) + draw.choice("A.") for _ in range(1200)]
    many = [exchange(*texts[at : at + 4]) for at in range(0, len(texts), 4)]
    many.append(exchange("word " * 50_000, "Yes."))
    together = chat.training_ids(many)
    alone = [row for each in many[:-1] for row in chat.training_ids([each])]
    assert chat._fast and len(together) == len(alone) + 1
    for (ids, learned), expected in zip(together, alone, strict=False):
        assert (ids.tolist(), learned.tolist()) == (expected.ids.tolist(), expected.learned.tolist())
