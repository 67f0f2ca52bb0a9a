import pytest
from pretrained_support import save_model, tiny_model
from report_support import written
from support import stories, write_jsonl

import overnight
from overnight.analysis import measure


def test_a_transformers_model_with_lora_and_replay(corpus, trained_run, tmp_path, monkeypatch, around_steps):
    trained_rows, splits, find = [], [], measure.find_splits
    monkeypatch.setattr(measure, "find_splits", lambda *given: splits.extend(find(*given)) or splits)
    general = write_jsonl(tmp_path / "general.jsonl", [each.upper() for each in stories(40, seed=3)])
    settings = {
        "base": str(save_model(tiny_model(vocab_size=300), tmp_path / "llama", trained_run)),
        "model.context": 32,
        "training.batch_tokens": 256,
        "training.valid_bytes": 500,
        "training.lora": 2,
        "training.replay": str(general),
        "training.replay_share": 0.5,
    }
    with around_steps(lambda step, _, inputs: trained_rows.extend(inputs.tolist()) or step()):
        result = overnight.train(corpus, steps=4, out=tmp_path / "run", settings=settings)
    analysis = overnight.analyze(tmp_path / "run", tokens=1024)
    # Every other sequence was replayed, so four steps saw two batches of the run's own text.
    assert [row for index in (0, 1) for row in splits[0].batch(index)[:, :-1].tolist()] == trained_rows[1::2]
    assert analysis.stretch_tokens == 512
    assert analysis.measurements[-1].loss == pytest.approx(result.valid_loss, rel=0.1)
    assert analysis.measurements[-1].noise_curvature != 0
    page = written(tmp_path / "run" / "report.html")
    assert f"{result.general_bits_per_byte_before:.3f}" in page and "Too few tokens" not in page
