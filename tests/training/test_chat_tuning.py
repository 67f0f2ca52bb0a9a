import json
import shutil
from pathlib import Path

import pytest
import torch
from conversation_support import FACTS, exchange, write_faq, write_messages
from data_support import prepare, refusal
from pretrained_support import add_start_token, save_model, tiny_model
from ranks_support import on_ranks
from safetensors.torch import load_file
from support import Recorder, metrics, posix_only, tiny_flags, tiny_settings

import overnight
from overnight.data.loader.packing import ConversationStream
from overnight.data.tokenizer import Tokenizer
from overnight.models.loading import build_model, load_model
from overnight.run import Run

OLD_RUN = Path(__file__).parents[1] / "formats/1/run"
QUICK = {"training.precision": "fp32", "training.compile": False}


@pytest.fixture(scope="module")
def faq(tmp_path_factory):
    return write_faq(tmp_path_factory.mktemp("faq") / "faq.csv")


def tune(source, base, out, settings=None, **options):
    return overnight.train(source, base=base, out=out, settings=QUICK | (settings or {}), **options)


def test_a_run_learns_to_answer_and_to_stop(faq, trained_run, tmp_path):
    reporter, settings = Recorder(), {"training.learning_rate": 0.01}
    result = tune(faq, trained_run, tmp_path / "run", settings, epochs=120, reporter=reporter)
    run, model = Run(result.run), overnight.load(result.run)
    replies = {question: model.chat(question, temperature=0) for question in FACTS}
    assert {question: reply.text for question, reply in replies.items()} == FACTS
    assert result.answers_recalled == result.answers_asked == len(FACTS)
    assert {reply.finish_reason for reply in replies.values()} == {"stop"}
    assert result.conversations == len(FACTS) and result.tokens == 120 * run.plan.epoch_tokens
    assert result.sources[0].epochs == 120
    assert run.settings.model.context == 256  # The base's 32 holds no conversation.
    question = result.sample.partition("\n")[0]
    assert result.sample == f"{question}\n→ {replies[question].text}" != result.sample_before
    assert result.sample_before.startswith(question) and any(
        "«By the river.<|im_end|>»" in each for each in reporter.infos
    )


def test_the_count_of_answers_given_back_is_what_chat_gives(trained_run, tmp_path):
    valid = write_messages(
        tmp_path / "valid.jsonl", [exchange("Where is the map of the miller?", "By the river.")]
    )
    pairs = [
        *FACTS.items(),
        (next(iter(FACTS)), "Sold at noon."),
    ]  # One question cannot have both its answers.
    faq = write_faq(tmp_path / "faq.csv", pairs)
    result = tune(
        faq, trained_run, tmp_path / "run", {"training.learning_rate": 0.01}, epochs=18, valid=valid
    )
    model = overnight.load(result.run)
    right = sum(model.chat(question, temperature=0).text == answer for question, answer in pairs)
    assert 0 < result.answers_recalled == right < result.answers_asked == len(pairs)
    scores = {row.metric: row.value for row in overnight.evaluate(result.run).results}
    assert scores["loss"] == pytest.approx(result.valid_loss, abs=1e-4)
    assert result.valid_bits_per_byte < result.valid_bits_per_byte_before


@pytest.mark.parametrize("foreign", [False, True])
def test_a_step_has_the_loss_of_its_conversations_each_alone(faq, trained_run, tmp_path, foreign):
    base = trained_run
    if foreign:
        base = save_model(tiny_model(max_position_embeddings=256), tmp_path / "base", trained_run)
        add_start_token(base, "<|padding|>", 298)
    settings = {
        "data.valid_size": 0,
        "training.learning_rate": 1e-12,
        "training.micro_batch": 1,
        "model.context": 160,
    }
    cache = prepare(faq, tokenizer=str(base), vocab_size=None, valid_size=0)
    rows = 160 * ConversationStream(cache, 160, 0).sequences_per_epoch
    run = tune(cache.path, base, tmp_path / "run", settings | {"training.batch_tokens": rows}, steps=1).run
    loaded, losses = load_model(run), []
    for ids, learned in loaded.tokenizer.chat.training_ids([exchange(*pair) for pair in FACTS.items()]):
        assert (ids[0] == 298) == foreign
        ids = torch.from_numpy(ids)
        logits = loaded.model.logits(loaded.model.hidden(ids[None, :-1]))[0]
        losses.append(torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")[learned[1:]])
    assert rows > 320 and metrics(run)[0]["loss"] == pytest.approx(torch.cat(losses).mean().item(), abs=2e-4)


def test_resuming_is_exact_with_replay_lora_and_a_lost_cache(
    faq, corpus, trained_run, tmp_path, stop_after, monkeypatch
):
    monkeypatch.setenv("OVERNIGHT_HOME", str(tmp_path / "home"))
    options = {"base": trained_run, "steps": 6, "replay": corpus, "lora": 2}
    options["settings"] = QUICK | {"training.replay_share": 0.3, "training.dropout": 0.1}
    whole = overnight.train(faq, out=tmp_path / "whole", **options)
    stop_after(3, faq, out=tmp_path / "broken", **options)
    shutil.rmtree(tmp_path / "home")
    assert overnight.resume(tmp_path / "broken").sample == whole.sample and whole.general_bits_per_byte
    weights = [load_file(tmp_path / name / "model.safetensors") for name in ("whole", "broken")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert overnight.resume(tmp_path / "broken", steps=8).steps == 8


def test_an_older_run_gains_the_markers_in_the_new_run(faq, tmp_path):
    base = shutil.copytree(OLD_RUN, tmp_path / "old")
    size = Tokenizer.load(base / "tokenizer.json").vocab_size
    first = tune(faq, base, tmp_path / "run", {"data.valid_size": "10%"}, steps=2, lora=2)
    second = tune(faq, first.run, tmp_path / "again", {"data.valid_size": "10%"}, steps=1)
    assert (base / "tokenizer.json").read_bytes() == (OLD_RUN / "tokenizer.json").read_bytes()
    assert second.valid_bits_per_byte_before == pytest.approx(first.valid_bits_per_byte, abs=1e-4)
    loaded = load_model(second.run)
    assert loaded.model.vocab_size == size + 2 and loaded.tokenizer.chat.end_ids[0] == size + 1


@pytest.mark.parametrize(("tied", "has_markers"), [(True, True), (False, True), (True, False)])
def test_lora_trains_the_markers_rows_and_no_others(faq, trained_run, tmp_path, tied, has_markers):
    import peft
    import transformers

    origin = trained_run if has_markers else OLD_RUN
    size = Tokenizer.load(origin / "tokenizer.json").vocab_size
    model = tiny_model(vocab_size=size, tie_word_embeddings=tied, max_position_embeddings=256)
    base = save_model(model, tmp_path / "base", origin)
    run = Run(tune(faq, base, tmp_path / "run", steps=2, lora=2).run)
    start, late, markers = (
        build_model(run, run.read_config(), for_training=False),
        load_model(run.path),
        run.base.marker_rows,
    )
    assert [late.tokenizer.decode([row]) for row in markers] == ["<|im_start|>", "<|im_end|>"]
    for table in ("get_input_embeddings", "get_output_embeddings"):
        before, after = (getattr(each.model, table)().weight for each in (start, late.model))
        assert (before != after).any(1).nonzero().flatten().tolist() == markers
    ids = torch.tensor([late.tokenizer.chat.prompt_ids(exchange("Who?"))])
    expected = late.model.logits(late.model.hidden(ids))
    if has_markers:
        overnight.export_model(run.path, hf=tmp_path / "hf", adapter=True)
        stock = peft.PeftModel.from_pretrained(model, tmp_path / "hf")
    else:
        assert "Leave out --adapter" in refusal(
            overnight.export_model, run.path, hf=tmp_path / "hf", adapter=True
        )
        overnight.export_model(run.path, hf=tmp_path / "hf")
        stock = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "hf")
    torch.testing.assert_close(stock(ids).logits, expected, atol=1e-4, rtol=0)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    assert (
        theirs.apply_chat_template(exchange("Who?"), add_generation_prompt=True)["input_ids"]
        == ids[0].tolist()
    )


def test_a_base_keeps_its_template_through_text_and_conversations(faq, corpus, trained_run, tmp_path):
    base = save_model(tiny_model(), tmp_path / "base", trained_run)
    source = "{% for m in messages %}{{ m.role[0] }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    (base / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": source, "eos_token": "<|endoftext|>"})
    )
    on_text = tune(corpus, base, tmp_path / "text", {"training.valid_bytes": 500}, steps=1, as_text=True).run
    run = tune(faq, on_text, tmp_path / "run", steps=1, lora=2).run
    assert load_model(run).tokenizer.chat.source == source and not Run(run).base.marker_rows


def test_a_new_model_is_warned_and_what_is_too_long_is_counted(tmp_path):
    long = "The miller sold a lantern. " * 40
    conversations = [
        exchange("Who?", long),
        exchange(long, "Zoë"),
        *(exchange(*pair) for pair in FACTS.items()),
    ]
    source, reporter = write_messages(tmp_path / "a.jsonl", conversations), Recorder()
    settings = tiny_settings(model__context=64, data__valid_size=0, training__valid_bytes=None)
    result = overnight.train(source, steps=2, out=tmp_path / "run", settings=settings, reporter=reporter)
    assert "1 cut at that length, and 1 dropped" in reporter.warnings[0] and "--from" in reporter.warnings[1]
    assert result.valid_loss is None and result.sample.startswith("Who?\n→")
    assert "not on conversations" in refusal(overnight.analyze, result.run)


def test_padding_does_not_count_towards_the_epochs_of_weighted_sources(faq, trained_run, tmp_path):
    other = write_messages(tmp_path / "other.jsonl", [exchange(f"Is {n} odd?", str(n % 2)) for n in range(9)])
    result = tune([faq, other], trained_run, tmp_path / "run", weights=[1, 1], epochs=2)
    assert max(source.epochs for source in result.sources) == 2


@posix_only
@pytest.mark.slow
def test_two_ranks_train_as_one_process_does(faq, corpus, trained_run, tmp_path):
    settings = QUICK | {"model.context": 64, "training.batch_tokens": 192, "training.device": "cpu"}
    alone = tune(faq, trained_run, tmp_path / "alone", settings, steps=3, lora=2)
    flags = [flag for key, value in settings.items() for flag in ("--set", f"{key}={value}")]
    tuning = ["train", faq, "--from", trained_run, "--steps", 3, "--lora", 2, *flags]
    on_ranks(
        2,
        [*tuning, "--set", "training.parallel=fsdp", "--out", tmp_path / "sharded"],
        [
            "train",
            corpus,
            "--chat",
            faq,
            "--steps",
            4,
            *tiny_flags(training__device="cpu"),
            "--out",
            tmp_path / "both",
        ],
    )
    sharded = Run(tmp_path / "sharded").result
    assert sharded.valid_loss == pytest.approx(alone.valid_loss, abs=1e-3) and sharded.sample == alone.sample
    assert [row["loss"] for row in metrics(sharded.run)] == pytest.approx(
        [row["loss"] for row in metrics(alone.run)], abs=1e-3
    )
    assert Run(tmp_path / "both").result.ranks == 2 and Run(tmp_path / "both").result.base_run
