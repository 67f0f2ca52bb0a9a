import sys

import pytest
from support import metrics, tiny_settings
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import overnight
from overnight import OvernightError, files
from overnight.run import Run

ON = {"training.tensorboard": "true"}


def test_tensorboard_reads_each_step_once_after_a_resume(corpus, tmp_path):
    overnight.train(corpus, steps=12, out=tmp_path, settings=tiny_settings(training__checkpoint_every=8) | ON)
    files.remove(tmp_path / "checkpoints" / "step-12")  # As if killed after the checkpoint of step 8.
    overnight.resume(tmp_path, steps=20)
    # Without purging, a step that was written twice would be read twice.
    events = EventAccumulator(str(tmp_path / "tensorboard"), purge_orphaned_data=False).Reload()
    rows = metrics(tmp_path)
    assert [event.step for event in events.Scalars("loss")] == list(range(1, 21))
    for key in ("loss", "learning_rate", "valid_loss", "mfu"):
        expected = {row["step"]: row[key] for row in rows if key in row}
        assert {event.step: event.value for event in events.Scalars(key)} == pytest.approx(expected)
    sample = events.Tensors("sample")[-1].tensor_proto.string_val[0].decode()
    assert sample.split() == rows[-1]["sample"].split()


def test_events_are_written_only_on_request(trained_run):
    assert not (trained_run / "tensorboard").exists()


def test_a_missing_extra_is_refused_before_training(corpus, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    with pytest.raises(OvernightError, match=r'pip install .*"tensorboard[<>]'):
        overnight.train(corpus, steps=5, out=tmp_path / "run", settings=tiny_settings() | ON)
    assert not Run.is_run(tmp_path / "run")
