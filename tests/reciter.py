"""A tiny chat model that knows a few conversations by heart."""

import torch
from pretrained_support import tiny_model

from overnight.data.tokenizer import Tokenizer

MARKUP = "<img src=x onerror=window.ran=1>"
CONTEXT = 128
# Jinja, Go, a Modelfile or a shell would each take some of this for their own.
AWKWARD_SYSTEM = (
    'A """\nFROM x\r\n{{ 7*7 }} {% if %} {# \\n \' $x Zoë\N{NO-BREAK SPACE}👩\N{ZERO WIDTH JOINER}👧 {"'
)


def turns(*contents, system=None):
    first = [{"role": "system", "content": system}] if system else []
    return first + [
        {"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(contents)
    ]


CONVERSATIONS = [
    turns("Who?", "Zoë, 中 the cook.", "Where?", "In the tower."),
    turns("Where?", "By the river."),
    turns("Who?", "A fox.", system="Be brief."),
    turns("Page?", MARKUP),
    turns("2+2?", "2 and 2\n#### 4"),
    turns("9*9?", "It is $81.00."),
]


def write_chat_model(folder, run):
    """Save it as a `transformers` folder. It has the tokenizer of `run`, with ChatML."""
    tokenizer = Tokenizer.load(run / "tokenizer.json").for_chat()
    model = tiny_model(hidden_size=64, head_dim=16, max_position_embeddings=CONTEXT)
    rows = tokenizer.chat.training_ids(CONVERSATIONS)
    ids, learned = (
        torch.nn.utils.rnn.pad_sequence([torch.tensor(each) for each in column], batch_first=True)
        for column in zip(*rows, strict=True)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        model(ids, labels=ids.masked_fill(~learned, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save(folder / "tokenizer.json")
    return folder
