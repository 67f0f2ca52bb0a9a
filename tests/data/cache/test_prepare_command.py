import gzip
import json
import subprocess

from data_support import parquet, prepare, write
from hub_stand_in import hub  # noqa: F401
from support import COMMAND, overnight, overnight_json, stories, write_jsonl

# ruff: noqa: F811


def test_two_processes_make_one_cache_and_a_third_names_its_damage(tmp_path):
    arguments = ["prepare", write_jsonl(tmp_path / "a.jsonl", stories(300)), "--out", tmp_path / "cache"]
    both = [subprocess.Popen([*COMMAND, *arguments, "--json"], stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(process.communicate()[0]) for process in both)
    assert first == second and first["documents"] == 300
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jsonl", "cache"]
    shard = tmp_path / "cache" / "train-00000.bin"
    shard.write_bytes(shard.read_bytes()[::-1])
    assert "train-00000.bin" in overnight(*arguments, status=2).stderr


def test_a_cut_file_exits_2_and_leaves_no_cache(tmp_path):
    cut = write(tmp_path / "a.txt.gz", gzip.compress(" ".join(stories(300)).encode())[:-100])
    assert "a.txt.gz" in overnight("prepare", cut, "--out", tmp_path / "cache", status=2).stderr
    assert list(tmp_path.iterdir()) == [cut]


def test_inspect_reads_its_text_as_prepare_does(tmp_path):
    cache = prepare(write_jsonl(tmp_path / "a.jsonl", [*stories(30), "déjà"]), tokenizer="char")
    table = write(tmp_path / "b.csv", "q;a\nwhy;déjà\n".encode("cp1252"))
    facts = overnight_json(
        "inspect", cache.path, "--text", table, "--encoding", "cp1252", "--text-field", "a"
    )
    assert facts["comparison"][0]["tokens"] == 4


def test_a_data_set_from_the_hub(hub):
    hub.add("acme/tales", {"train.parquet": parquet({"text": stories(300)})})
    assert "to download" in overnight("prepare", "hf://datasets/acme/tales", status=2).stderr
    assert overnight_json("prepare", "hf://datasets/acme/tales", "--documents", 100)["documents"] == 100
