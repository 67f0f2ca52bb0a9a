"""The engine gives what the model's own forward pass gives, whatever else it is doing or has done."""

import gc
import json
import random
import shutil
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from data_support import refusal
from pretrained_support import save_model, tiny_model
from trainer_support import random_gpt

import overnight
from overnight.models import decoder as decoding
from overnight.models import engine as engines
from overnight.models.decoder import Decoder, Span
from overnight.models.device import Device
from overnight.models.engine import Engine
from overnight.models.generation import Continuation, Sampling, _choose, _penalised, generate_together
from overnight.models.loading import load_model

CPU = Device(torch.device("cpu"), "fp32")
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 16}


@pytest.fixture
def packing(monkeypatch):
    monkeypatch.setattr(decoding, "_FEWEST_PARAMETERS_TO_PACK", 0)
    if not decoding.can_pack(CPU, 0):
        pytest.skip("FBGEMM runs only on x86.")


@torch.no_grad()
def assert_decodes_alike(model, decoder, tolerance):
    """Two texts are read side by side, in parts of several lengths."""
    ids = torch.randint(97, (2, 40), generator=torch.Generator().manual_seed(0))
    expected, caches = model.logits(model.hidden(ids)), [decoder.new_cache(40) for _ in ids]
    for start, end in [(0, 9), (9, 10), (10, 39), (39, 40)]:
        found = decoder(
            [Span(row[:end].tolist(), start, end, cache) for row, cache in zip(ids, caches, strict=True)]
        )
        assert (found - expected[:, end - 1]).norm() < tolerance * expected[:, end - 1].norm()


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "rope_parameters": YARN}),
        ("mistral", {"sliding_window": None}),
        ("qwen2", {"tie_word_embeddings": True}),
        ("qwen3", {"head_dim": 16}),
        ("ours", {}),
        ("ours", {"recipe": "classic"}),
    ],
)
def test_the_decoder_agrees_with_the_model(kind, changes, trained_run, tmp_path, packing):
    if kind == "ours":
        model = random_gpt(model__context=64, **changes).eval()
    else:
        model = load_model(save_model(tiny_model(kind, **changes), tmp_path, trained_run)).model
    assert_decodes_alike(model, Decoder(model, CPU, packed=False), 1e-5)
    assert_decodes_alike(model, Decoder.of(model, CPU), 3e-3)
    assert_decodes_alike(model, Decoder(model, Device(CPU.where, "bf16"), packed=False), 0.1)  # As on a GPU.


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("gpt2", {}),
        ("mamba", {}),
        ("mistral", {"sliding_window": 12}),
        ("llama", {"hidden_act": "relu"}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}}),
    ],
)
def test_any_other_model_runs_through_its_own_forward_pass(kind, changes, trained_run, tmp_path):
    stock = tiny_model(kind, vocab_size=300, **changes)
    engine = Engine.load(save_model(stock, tmp_path, trained_run))
    prompts = [[5, 6, 7], [*range(9)], [*range(30)]]
    rows = [Continuation(engine, ids, Sampling(8, temperature=0), ends=()) for ids in prompts]
    generate_together(rows)
    assert engine._decoder is None
    for ids, row in zip(prompts, rows, strict=True):
        assert stock(torch.tensor([ids + row.ids])).logits[0, len(ids) - 1 : -1].argmax(1).tolist() == row.ids


@pytest.mark.parametrize(
    ("kind", "changes", "tuning"),
    [
        ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}, None),
        ("qwen2", {"tie_word_embeddings": True}, {"lora": 2}),
        ("qwen3", {"head_dim": 16, "tie_word_embeddings": True}, {}),
    ],
)
def test_a_plain_llama_is_decoded_without_transformers(
    kind, changes, tuning, corpus, trained_run, tmp_path, packing, monkeypatch
):
    name = save_model(tiny_model(kind, **changes).bfloat16(), tmp_path / "model", trained_run)
    if tuning is not None:
        brief = {"learning_rate": 0.05, "batch_tokens": 64, "valid_bytes": 100, "sample_tokens": 1}
        settings = {"training": brief}
        name = overnight.train(
            corpus, base=name, steps=2, out=tmp_path / "run", settings=settings, **tuning
        ).run
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "transformers", None)
        engine = Engine.load(name)
    assert engine.context == engine.exact.model.context
    assert_decodes_alike(engine.exact.model, engine._decoder, 3e-3)


@pytest.mark.parametrize(
    "edit", [{"intermediate_size": 7}, {"num_hidden_layers": 3}, {"num_key_value_heads": 1}]
)
def test_a_config_that_misdescribes_its_weights_is_refused(edit, trained_run, tmp_path, packing):
    config = save_model(tiny_model(), tmp_path, trained_run) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | edit))
    assert str(tmp_path) in refusal(Engine.load, tmp_path)


def test_a_changed_gpt_is_noticed():
    model = random_gpt().eval()
    model.blocks[0].register_forward_hook(lambda _module, _inputs, x: x + 0.1 * x.cumsum(1))
    assert Decoder.of(model, CPU) is None


def test_a_packed_model_is_let_go_and_comes_back_exact_for_scores(
    trained_run, tmp_path, packing, monkeypatch
):
    folder, models = (
        save_model(tiny_model(rope_parameters=YARN).bfloat16(), tmp_path / "model", trained_run),
        [],
    )
    of = Decoder.of
    monkeypatch.setattr(
        Decoder, "of", lambda model, device: models.append(weakref.ref(model)) or of(model, device)
    )
    engine, stale = Engine.load(folder), overnight.load(folder)
    assert engine._decoder.packed and [model() for model in models] == [None, None]
    assert torch.equal(engine.exact.model.head_weight, load_model(folder).model.head_weight)
    assert engine.exact.model.head_weight.dtype == torch.float32
    shutil.rmtree(folder)
    save_model(tiny_model(num_hidden_layers=1), folder, trained_run)
    assert "has changed" in refusal(stale.score, "A fox")


@pytest.fixture
def spans(monkeypatch):
    """The lengths of the spans of each of the decoder's passes."""
    passes, call = [], Decoder.__call__
    monkeypatch.setattr(
        Decoder,
        "__call__",
        lambda self, spans: passes.append([s.end - s.start for s in spans]) or call(self, spans),
    )
    return passes


def test_a_later_turn_reads_only_what_is_new_and_joins_a_running_batch(chat_model, spans):
    engine = Engine.load(chat_model)
    first = Continuation(engine, [*range(50)], Sampling(5), ends=())
    "".join(first)
    running = iter(Continuation(engine, [7], Sampling(99, temperature=0), ends=()))
    next(running)
    spans.clear()
    "".join(Continuation(engine, [*first.prompt_ids, *first.ids, 1, 2], Sampling(2), ends=()))
    assert spans == [[1, 3], [1, 1]]


def test_no_text_reaches_another_and_the_caches_stay_bounded(trained_run, monkeypatch):
    """Prompts share their starts, rows come and hang up at random, and new caches are full of poison."""
    monkeypatch.setattr(engines, "PREFIX_TOKENS", 200)
    monkeypatch.setitem(engines._TOKENS_PER_STEP, "cpu", 24)
    caches, new_cache, loaded, choose = [], Decoder.new_cache, load_model(trained_run), random.Random(0)

    def poisoned(decoder, tokens):
        caches.append(weakref.ref(cache := new_cache(decoder, tokens)))
        with torch.inference_mode():
            return cache.fill_(torch.nan)

    monkeypatch.setattr(Decoder, "new_cache", poisoned)
    engine, rows, take = Engine.fastest(loaded), [], Continuation.take

    @torch.no_grad()
    def checked(row, logits):
        if choose.random() < 0.15:
            alone = loaded.model.logits(loaded.model.hidden(torch.tensor([row.window]))[0, -1])
            np.testing.assert_allclose(logits, alone[: len(logits)], atol=1e-3)
        take(row, logits)

    monkeypatch.setattr(Continuation, "take", checked)
    for seed in range(1000):
        ids = [*range(choose.randrange(28)), *choose.choices(range(3), k=choose.randint(1, 4))]
        rows.append(Continuation(engine, ids, Sampling(choose.randint(1, 6), seed=seed)))
        engine.add(rows[-1:])
        engine.cancel(choose.sample(rows[-5:], seed % 2))
        if seed % 3 == 0:
            engine.step()
        assert sum(each.cache.size(2) for each in engine._reader.kept) <= 200
    while engine.busy:
        engine.step()
    gc.collect()
    assert 400 < sum(row.has_ended() for row in rows) < 900 and not any(
        cache() is not None for cache in caches
    )


def test_rows_wait_while_the_cache_is_full_and_one_request_leaves_room_for_the_next(trained_run, spans):
    engine = Engine.load(trained_run)
    engine._cache_tokens = 4 * engine.context
    requests = [Continuation(engine, [5], Sampling(99), ends=()).siblings(9) for _ in range(4)]
    for rows in requests:
        engine.add(rows)
    engine.step()
    assert [sum(len(row.ids) for row in rows) for rows in requests] == [2, 1, 1, 0]


def test_threads_share_one_model(trained_run):
    model = overnight.load(trained_run)

    def write(seed):
        return model.generate("The", max_tokens=40, seed=seed)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write, range(8))) == list(map(write, range(8)))


def test_a_thread_gets_its_text_while_another_is_in_a_long_step(trained_run):
    engine, stepping, answered = Engine.load(trained_run), threading.Event(), threading.Event()
    short, slow = (Continuation(engine, [5], Sampling(count), ends=()) for count in (1, 2))

    def take(logits):
        if not slow.ids:
            Continuation.take(slow, logits)
            return
        stepping.set()
        assert answered.wait(5)
        Continuation.take(slow, logits)

    slow.take = take
    with ThreadPoolExecutor(1) as pool:
        engine.add([short])
        other = pool.submit(generate_together, [slow])
        assert stepping.wait(60)
        engine.step()  # As a thread does that last looked at its row just before it ended.
        answered.set()
        assert short.has_ended() and other.result()


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
@pytest.mark.parametrize(
    ("prompt", "options"), [([10**6] * 3, {}), ([5], {"top_k": 2.5})], ids=["reading", "choosing"]
)
def test_a_row_that_fails_takes_no_other_with_it(kind, prompt, options, trained_run, tmp_path):
    engine = Engine.load(save_model(tiny_model(kind), tmp_path, trained_run))
    sound = Continuation(engine, [7, 8], Sampling(9, seed=0), ends=())
    alone, pieces = "".join(sound), iter(sound)
    first = next(pieces)
    with pytest.raises((IndexError, TypeError)):
        "".join(Continuation(engine, prompt, Sampling(**options)))
    assert first + "".join(pieces) == alone


def test_a_prompt_that_overflows_spoils_no_later_one_that_starts_alike(trained_run, tmp_path):
    stock = tiny_model(tie_word_embeddings=False)
    stock.get_input_embeddings().weight.data[99] = torch.inf
    engine = Engine.load(save_model(stock, tmp_path, trained_run))
    assert "not a number" in refusal("".join, Continuation(engine, [1, 2, 3, 99], Sampling()))
    assert generate_together([row := Continuation(engine, [1, 2, 3, 4], Sampling(1, temperature=0), ends=())])
    assert row.ids == [
        stock(torch.tensor([[1, 2, 3, 4]])).logits[0, -1, : engine.tokenizer.vocab_size].argmax()
    ]


def test_another_activation_is_not_taken_for_rounding(trained_run, tmp_path, packing):
    folder = save_model(tiny_model(hidden_act="mish").bfloat16(), tmp_path, trained_run)
    assert Engine.load(folder)._decoder is None


def test_weights_beyond_fp16_are_not_packed(trained_run, tmp_path, packing):
    """Token 99 alone wakes a feature whose weights are huge, so a trial on other tokens would pass."""
    stock = tiny_model(num_hidden_layers=1, tie_word_embeddings=False).requires_grad_(False)
    embedding, attention = stock.get_input_embeddings().weight, stock.model.layers[0].self_attn
    embedding[:, 0], embedding[99, 0] = 0, 1
    attention.v_proj.weight[:2, 0] = torch.tensor([1e5, 1e6])
    engine = Engine.load(save_model(stock, tmp_path, trained_run))
    (found,) = engine._decoder([Span([99], 0, 1, engine._decoder.new_cache(1))])
    torch.testing.assert_close(found, stock(torch.tensor([[99]])).logits[0, 0], atol=0.01, rtol=0)


def test_penalties_and_min_p_are_those_of_their_authors():
    import transformers

    logits, prompt, written = np.array([2.0, -1.0, 3.0, 0.5], np.float32), [0, 1], [2, 2, 1]
    theirs = transformers.RepetitionPenaltyLogitsProcessor(1.3)(
        torch.tensor([prompt + written]), torch.tensor(logits[None])
    )
    np.testing.assert_allclose(
        _penalised(logits, Sampling(repetition_penalty=1.3), prompt, written), theirs[0], 1e-6
    )
    openai = Sampling(frequency_penalty=0.5, presence_penalty=0.25)
    assert _penalised(logits, openai, prompt, written).tolist() == [2, -1.75, 1.75, 0.5]
    generator, sampling = np.random.default_rng(0), Sampling(temperature=1, top_p=1, min_p=0.3)
    assert {_choose(np.log([0.1, 0.6, 0.3]), sampling, generator) for _ in range(200)} == {1, 2}
