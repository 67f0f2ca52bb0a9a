"""An FAQ is learned by heart. Other conversations are examples, and more budget must not overfit them."""

import pytest
from conversation_support import FACTS, exchange, write_faq, write_messages
from data_support import prepare
from support import Recorder, public_data, stories

import overnight
from overnight.data.loader.faq import is_faq
from overnight.run import Run

QUICK = {"training.precision": "fp32", "training.compile": False}
SYSTEM = [{"role": "system", "content": stories(1)[0]}]
QUESTIONS = [exchange(*pair) for pair in FACTS.items()]


def examples(count, seed=0):
    return [exchange(f"Go on with this story. {text[:80]}", text[80:200]) for text in stories(count, seed)]


@pytest.mark.parametrize(
    ("conversations", "expected"),
    [
        (QUESTIONS, True),
        (QUESTIONS[:1], True),
        ([SYSTEM + each for each in QUESTIONS], True),
        ([exchange(question[9:-1], answer) for question, answer in FACTS.items()], True),
        ([exchange(f"{text[:90]}. Is that so?", "Yes.") for text in stories(9)], True),
        (QUESTIONS + examples(2), True),
        (QUESTIONS + examples(8), False),
        ([exchange(f"{text} Who did what?", "A fox.") for text in stories(9)], False),
        ([each + exchange("And then?", "Nothing.") for each in QUESTIONS], True),
        ([exchange(text[:30], "Oh.", "And then?", "Nothing.") for text in stories(9)], False),
        ([exchange(f"{text[:90]};", "Yes.") for text in stories(9)], True),
        ([SYSTEM + each for each in QUESTIONS[1:]] + QUESTIONS[:1], True),
    ],
)
def test_an_faq_is_told_by_its_prompts(conversations, expected, trained_run, tmp_path):
    path = write_messages(tmp_path / "rows.jsonl", conversations)
    assert is_faq(prepare(path, tokenizer=str(trained_run), vocab_size=None)) is expected


def test_statements_make_an_faq_in_a_spreadsheet(trained_run, tmp_path):
    pairs = [(text[:90], "Write to us.") for text in stories(9)]
    sheet, rows = write_faq(tmp_path / "a.csv", pairs), [exchange(*pair) for pair in pairs]
    caches = (
        prepare(path, tokenizer=str(trained_run), vocab_size=None)
        for path in (sheet, write_messages(tmp_path / "a.jsonl", rows))
    )
    assert list(map(is_faq, caches)) == [True, False]


def test_dolly_is_no_faq(trained_run):
    path = public_data("chat/dolly-15k.jsonl.gz")
    assert not is_faq(prepare(path, tokenizer=str(trained_run), vocab_size=None, documents=300))


def test_time_buys_examples_few_epochs_and_an_faq_many(trained_run, tmp_path):
    def epochs(conversations, settings=None):
        path = write_messages(tmp_path / "rows.jsonl", conversations)
        return round(overnight.plan(path, base=trained_run, time="1h", settings=settings).epochs)

    assert (epochs(QUESTIONS), epochs(examples(12))) == (16, 3)
    assert epochs(QUESTIONS, {"training.memorize": False}) == 3
    assert epochs(examples(12), {"training.memorize": True}) == 16


def test_plan_advises_examples_few_epochs_of_an_open_model(tmp_path):
    path = write_messages(tmp_path / "rows.jsonl", examples(12))
    assert "--epochs 3 " in overnight.plan(path, cost=4).best.command


def test_a_small_share_of_an_faq_decides_nothing_and_a_config_can_be_overruled(trained_run, tmp_path):
    sources = [write_messages(tmp_path / "rows.jsonl", examples(12)), write_faq(tmp_path / "faq.csv")]
    first = overnight.train(
        sources, base=trained_run, epochs=4, out=tmp_path / "a", settings=QUICK | {"data.weights": [19, 1]}
    )
    again = overnight.train(
        config=tmp_path / "a/config.yaml", out=tmp_path / "b", settings={"training.memorize": True}
    )
    usual, by_heart = (Run(each.run).settings.training for each in (first, again))
    assert usual.memorize is False and by_heart.learning_rate > 1.5 * usual.learning_rate


def test_many_epochs_of_examples_overfit_only_if_they_are_memorized(trained_run, tmp_path):
    train, valid = (write_messages(tmp_path / f"{seed}.jsonl", examples(6, seed)) for seed in (1, 2))

    def tune(name, **settings):
        settings |= QUICK | {"training.learning_rate": 0.01, "training.eval_every": 4}
        options = {"base": trained_run, "valid": valid, "epochs": 40, "settings": settings}
        result = overnight.train(train, **options, out=tmp_path / name, reporter=(told := Recorder()))
        assert any("(training.memorize=" in each for each in told.infos)
        return result

    usual, by_heart = tune("usual"), tune("by-heart", **{"training.memorize": True})
    assert Run(usual.run).settings.training.memorize is False
    assert usual.steps < by_heart.steps and usual.valid_loss < 0.9 * by_heart.valid_loss


def test_text_is_not_memorized(corpus, trained_run, tmp_path):
    with pytest.raises(overnight.OvernightError, match="memorize is for conversations, not for text"):
        overnight.train(
            corpus, base=trained_run, steps=1, out=tmp_path / "run", settings={"training.memorize": True}
        )
