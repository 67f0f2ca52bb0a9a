import json

import pyarrow as pa
import pytest
from data_support import parquet, prepare, read, refusal, training_documents, write
from support import Recorder, stories

TRAIN, HELD_OUT, UNUSED = stories(40), stories(6, seed=1), stories(6, seed=2)


def save(path, texts):
    if path.suffix == ".arrow":
        table = pa.table({"text": texts})
        path.parent.mkdir(parents=True)
        with pa.ipc.new_stream(str(path), table.schema) as writer:
            writer.write_table(table)
    elif path.suffix == ".parquet":
        write(path, parquet({"text": texts}))
    elif path.suffix == ".jsonl":
        write(path, "".join(json.dumps({"text": text}) + "\n" for text in texts))
    else:
        write(path, "<|endoftext|>".join(texts))


def data_set(folder, names):
    for name, texts in zip(names.split(), (TRAIN, HELD_OUT, UNUSED), strict=False):
        save(folder / name, texts)
    return folder


@pytest.mark.parametrize(
    "names",
    [
        "train/data-00000-of-00001.arrow test/data-00000-of-00001.arrow",
        "train/data.arrow validation/data.arrow test/data.arrow",
        "train/data.arrow test/data.arrow unsupervised/data.arrow",
        "train/data.arrow mine/data.arrow",
        "data/train-00000-of-00002-0a1b2c3d4e.parquet data/test-00000-of-00001-9f8e7d6c5b.parquet",
        "train_sft-00000.parquet test_sft-00000.parquet",
        "train.jsonl validation_matched.jsonl test_matched.jsonl",
        "train/00.jsonl val.jsonl test.jsonl",
        "wiki.train.raw wiki.valid.raw wiki.test.raw",
        "Tales-Train.txt Tales-Dev.txt",
        "training_data.jsonl eval_data.jsonl",
        "en/train/pos/1.txt en/test/pos/7.txt",
        "train_test_split/train.jsonl train_test_split/test.jsonl",
    ],
)
def test_train_trains_and_the_next_split_validates(names, tmp_path):
    reporter = Recorder()
    cache = prepare(data_set(tmp_path, names), reporter=reporter)
    assert sorted(training_documents(cache)) == sorted(TRAIN)
    assert list(cache.validation_documents()) == HELD_OUT
    assert names.split()[1] in reporter.infos[0]
    assert read(tmp_path / "**" / "*", reporter=reporter) == TRAIN
    assert all(name in reporter.warnings[0] for name in names.split()[2:])


@pytest.mark.parametrize(
    "names",
    [
        "train.py test.py",
        "training.md evaluation.md",
        "train-journey.txt test-match.txt",
        "train-times.jsonl test-results.jsonl",
        "constraint.txt contest.txt",
        "validation.jsonl test.jsonl",
        "en/data.arrow fr/data.arrow",
        "essays.txt the-train.txt the-test.txt",
    ],
)
def test_other_names_are_no_splits(names, tmp_path):
    text = "".join(read(data_set(tmp_path, names)))
    assert all(each in text for each in TRAIN + HELD_OUT)


def test_a_small_data_set_among_other_text_does_not_stand_for_it(tmp_path):
    reporter = Recorder()
    cache = prepare(data_set(tmp_path, "essays.txt train.jsonl test.jsonl"))
    read(tmp_path, reporter=reporter)
    assert sorted([*training_documents(cache), *cache.validation_documents()]) == sorted(TRAIN + HELD_OUT)
    assert "Left out 1 file of a held-out split" in reporter.warnings[0]


def test_the_settings_choose_other_validation_text_and_never_train_on_the_split(tmp_path):
    folder = data_set(tmp_path / "set", "train.jsonl test.jsonl")
    save(other := tmp_path / "other.jsonl", UNUSED)
    for settings, valid in [
        ({"valid": other}, UNUSED),
        ({"valid": folder}, HELD_OUT),
        ({"valid_size": 0}, []),
    ]:
        cache = prepare(folder, **settings)
        assert sorted(training_documents(cache)) == sorted(TRAIN)
        assert list(cache.validation_documents()) == valid
    assert set(prepare(folder, valid_size="10%").validation_documents()) < set(TRAIN)
    assert read(folder / "train.jsonl", folder / "test.jsonl") == TRAIN + HELD_OUT


def test_a_changed_validation_split_makes_another_cache(tmp_path):
    folder = data_set(tmp_path / "set", "train.jsonl test.jsonl")
    prepare(folder), prepare(folder, out=tmp_path / "cache")
    save(folder / "test.jsonl", UNUSED)
    assert list(prepare(folder).validation_documents()) == UNUSED
    assert "test.jsonl has changed" in refusal(prepare, folder, out=tmp_path / "cache")
