import pytest
from support import Recorder, stories, tiny_settings, write_jsonl

import overnight


@pytest.mark.parametrize("valid_size", ["10%", 0])
def test_an_early_end_is_promised_only_with_validation_text(valid_size, tmp_path):
    said, settings = Recorder(), tiny_settings(data__valid_size=valid_size, training__valid_bytes=None)
    text = write_jsonl(tmp_path / "text.jsonl", stories(20))
    overnight.train(text, epochs=5, settings=settings, out=tmp_path / "run", reporter=said)
    (warning,) = (each for each in said.warnings if "covers this text" in each)
    assert ("ends early" in warning) == bool(valid_size)
