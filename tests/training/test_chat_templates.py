"""A model that is tuned under an awkward template gives its answers back when it is asked."""

import json

import pytest
from conversation_support import exchange, write_messages
from pretrained_support import save_model, tiny_model

import overnight

OPEN_THOUGHT = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content.split('</think>')[-1] + '<|im_end|>' }}"
    "{% endfor %}{{ '<|im_start|>assistant\\n<think>\\n' if add_generation_prompt }}"
)
LATE_SYSTEM = (
    "{% for m in messages[1:] %}{{ messages[0].content if loop.last and m.role == 'user' }}"
    "{{ m.content + ('<|im_start|>' if m.role == 'user' else '<|im_end|>') }}{% endfor %}"
)


@pytest.mark.parametrize("template", [OPEN_THOUGHT, LATE_SYSTEM], ids=["open thought", "late system"])
def test_answers_and_reasoning_come_back(template, trained_run, tmp_path):
    base = save_model(tiny_model(vocab_size=300, max_position_embeddings=128), tmp_path / "base", trained_run)
    (base / "tokenizer_config.json").write_text(
        json.dumps({"eos_token": "<|im_end|>", "chat_template": template})
    )
    french = [
        {"role": "system", "content": "French"},
        *exchange("Yes?", "Oui.", "Sum?", "<think>Add.</think>42"),
    ]
    german = [{"role": "system", "content": "German"}, *exchange("Yes?", "Ja.")]
    source = write_messages(tmp_path / "chat.jsonl", [french, german])
    settings = {"training.learning_rate": 0.01, "training.batch_tokens": 256}
    model = overnight.load(
        overnight.train(source, base=base, steps=70, out=tmp_path / "run", settings=settings).run
    )
    oui, ja, total = (model.chat(each, temperature=0).text for each in (french[:2], german[:2], french[:4]))
    assert (oui, ja, total.removeprefix("<think>")) == ("Oui.", "Ja.", "Add.</think>42")
    assert "".join(model.stream_chat(french[:2], temperature=0)) == "Oui."
