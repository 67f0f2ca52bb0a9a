"""Loss curves that a change of structure must leave as they are. A change of method replaces its curve."""

import json
from pathlib import Path

import pytest
from conversation_support import write_faq
from support import metrics, tiny_settings

import overnight

# A stored cache, so that a change to the tokenizer or the readers moves no curve.
CACHE = Path(__file__).parents[1] / "formats/1/cache"
CURVES = Path(__file__).with_name("reference_curves.json")
PLAIN_HEAD_AND_RATES = {"training__residual_lr_ratio": 1, "training__soft_tying": False}
FIRST_RELEASE = PLAIN_HEAD_AND_RATES | {
    "model__embedding_norm": False,
    "model__smear": False,
    "model__attention_scale": 1,
    "training__normuon": False,
    "training__head_weight_decay": 0,
    "training__z_loss": 0,
}
BIGRAMS = {"training__bigram_tokens": 4000, "training__softmax_samples": 64}
CASES = {
    "portable": FIRST_RELEASE | {"training__dropout": 0.1, "training__micro_batch": 3},
    "classic": {"recipe": "classic", "model__kv_heads": 1},
    "bigram initialisation and sampled softmax": FIRST_RELEASE | BIGRAMS,
    "lora": {"training__lora": 4, "training__learning_rate": 0.01},
    "the default recipe": {},
    "the default recipe of a long run": PLAIN_HEAD_AND_RATES,
    "chat tuning": {},
    "portable with smear and NorMuon": PLAIN_HEAD_AND_RATES
    | {"training__warmup_steps": 3, "training__micro_batch": 3},
}


def curve(case, folder):
    def train(name, **changes):
        settings = tiny_settings(data__vocab_size=None, training__device="cpu", **changes)
        return overnight.train(CACHE, steps=20, out=folder / name, settings=settings)

    if case == "chat tuning":
        valid = write_faq(folder / "valid.csv", [("Where is the map of the miller?", "By the river.")])
        settings = {"training": {"device": "cpu", "precision": "fp32", "learning_rate": 0.003}}
        options = {"base": train("base").run, "valid": valid, "steps": 20, "settings": settings}
        result = overnight.train(write_faq(folder / "faq.csv"), out=folder / "run", **options)
    else:
        base = {"base": train("base", **FIRST_RELEASE).run} if case == "lora" else {}
        result = train("run", **CASES[case], **base)
    rows = metrics(result.run)
    return {
        "loss": [row["loss"] for row in rows],
        "learning_rate": [round(row["learning_rate"], 7) for row in rows],
        "grad_norm": [row["grad_norm"] for row in rows if "grad_norm" in row],
        "valid_loss": round(result.valid_loss, 5),
    }


@pytest.mark.parametrize("case", CASES)
def test_training_follows_the_reference_curve(case, tmp_path):
    found = curve(case, tmp_path)
    for name, expected in json.loads(CURVES.read_text())[case].items():
        assert found[name] == pytest.approx(expected, rel=1e-3), name
