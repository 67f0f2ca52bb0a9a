import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from support import Recorder, metrics, posix_only, stories, tiny_settings, write_jsonl
from typer.testing import CliRunner

import overnight
from overnight import files
from overnight.cli import app
from overnight.data.disk import locked
from overnight.launch import places
from overnight.run import Run
from overnight.setup.stages import create_run
from overnight.training import checkpoints
from overnight.units import format_bytes

FORMATS = Path(__file__).parents[1] / "formats"
SETTINGS = tiny_settings(model__layers=1, training__checkpoint_every=3, training__valid_bytes=300)


def contents(*folders):
    found = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in found if path.name != ".lock"}


def optimizers(folder):
    return sorted(folder.rglob("optimizer.safetensors"))


def reason(result, path):
    return next(each.reason for each in result.kept if each.path == str(path))


@pytest.fixture(scope="module")
def trained_once(tmp_path_factory):
    """A text, a finished run and its home, with a copy from which each test gets them back at the same paths."""
    top = tmp_path_factory.mktemp("disk").resolve()
    (top / "live/work").mkdir(parents=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OVERNIGHT_HOME", str(top / "live/home"))
        text = write_jsonl(top / "live/work/stories.jsonl", stories(40))
        overnight.train(text, steps=6, out=top / "live/work/runs/a", settings=SETTINGS)
    shutil.copytree(top / "live", top / "copy")
    return top


@pytest.fixture
def work(trained_once, monkeypatch):
    shutil.rmtree(live := trained_once / "live")
    shutil.copytree(trained_once / "copy", live)
    monkeypatch.setenv("OVERNIGHT_HOME", str(live / "home"))
    monkeypatch.chdir(live / "work")
    return live / "work"


@pytest.fixture
def run(work):
    return work / "runs/a"


@pytest.fixture
def cache(run):
    return Path(Run(run).plan.text.cache)


def unfinished_copy(run, destination):
    """A run that was stopped on its way to a larger budget."""
    copy = Run(shutil.copytree(run, destination))
    with copy.locked():
        copy.write_settings(copy.settings.replace(budget=copy.settings.budget.replace(steps=9)))
    return copy


def test_list_gives_state_score_size_and_age(run, cache, work):
    unfinished_copy(run, work / "runs/b")
    (shutil.copytree(run, work / "runs/c") / "run.json").write_text("{")
    (work / "other").mkdir(), (work / "other/run.json").write_text('{"of": "another tool"}')
    size = sum(map(len, contents(run).values()))
    os.link(run / "model.safetensors", run / "again.safetensors")
    for name in ("run.json", "metrics.jsonl"):
        os.utime(run / name, (0, (run / name).stat().st_mtime - 3 * 86400))
    found = overnight.list()
    a, b, c = found.runs
    assert (a.state, b.state, c.state) == ("finished", "stopped", "damaged") and "run.json" in c.note
    assert (a.bytes, a.valid_bits_per_byte) == (size, Run(run).result.valid_bits_per_byte)
    assert b.valid_bits_per_byte == metrics(run)[-1]["valid_bits_per_byte"]
    assert [(row.path, row.state, len(row.runs)) for row in found.caches] == [(str(cache), "needed", 3)]
    assert found.bytes == sum(row.bytes for row in found.runs + found.caches)
    shown = CliRunner().invoke(app, ["list"]).stdout
    assert "3 days" in shown and f"{a.valid_bits_per_byte:.3f} bpb" in shown and "damaged" in shown


def test_stages_sweeps_and_older_folders_are_listed_unchanged_and_cleaned(work, tmp_path):
    stored = Path(shutil.copytree(FORMATS, tmp_path.resolve() / "formats"))
    before, names = contents(stored), set(stored.rglob("*"))
    rows = {Path(row.path).relative_to(stored).as_posix(): row for row in overnight.list(stored).runs}
    assert (contents(stored), set(stored.rglob("*"))) == (before, names)
    assert len(rows) == len([*stored.rglob("run.json"), *stored.rglob("sweep.json")])
    assert "damaged" not in {row.state for row in rows.values()}
    stage, sweep = rows["2/chat/pretrained"], rows["1-sweep/sweep"]
    assert (stage.kind, stage.part_of, sweep.kind) == ("stage", str(stored / "2/chat"), "sweep")
    trials = [row.valid_bits_per_byte for row in rows.values() if row.part_of == sweep.path]
    assert len(trials) == 2 and sweep.valid_bits_per_byte == min(trials)

    assert overnight.clean(stored, yes=True).bytes_freed
    after = contents(stored)
    assert {path.name for path in before if before[path] != after.get(path)} == {"optimizer.safetensors"}
    assert not optimizers(stored / "2/chat")
    assert len(optimizers(stored / "1-chat-stopped")) == len(optimizers(FORMATS / "1-chat-stopped"))


def test_nothing_is_removed_without_a_yes(run, cache, work):
    before = contents(work, files.home())
    shown = CliRunner().invoke(app, ["clean"], input="\n").stdout
    assert "extended exactly" in shown and str(cache) in shown and "Nothing was removed" in shown
    found = json.loads(CliRunner().invoke(app, ["clean", "--json"]).stdout)
    assert found["bytes_freed"] == 0 and len(found["removable"]) == 2
    assert contents(work, files.home()) == before
    assert "Freed" in CliRunner().invoke(app, ["clean"], input="y\n").stdout and not cache.exists()


def test_a_cleaned_run_does_all_that_it_did(run, cache, work):
    mine = [
        run / "notes.txt",
        run / "checkpoints/step-6/mine.txt",
        run / "checkpoints/step-6-old/optimizer.safetensors",
    ]
    for path in mine:
        path.parent.mkdir(exist_ok=True), path.write_text("mine")
    before = contents(work, files.home())
    said = overnight.load(run).generate("A", max_tokens=9, temperature=0)
    scores = overnight.evaluate(run, limit=2).results
    result = overnight.clean(yes=True)
    gone = {path for path in before if not path.exists()}
    assert {path for path in gone if path.parent != cache} == {
        run / f"checkpoints/step-{step}/optimizer.safetensors" for step in (3, 6)
    }
    assert (run / "checkpoints/step-6/model.safetensors").samefile(model := run / "model.safetensors")
    assert all(path.read_bytes() == before[path] for path in run.rglob("*.safetensors"))
    assert not cache.exists() and result.bytes_freed == sum(len(before[path]) for path in [*gone, model])
    assert overnight.clean(yes=True).removed == []

    assert overnight.load(run).generate("A", max_tokens=9, temperature=0) == said
    assert overnight.write_report(run).report and overnight.export_model(run, gguf="a.gguf").bytes
    assert overnight.resume(run).steps == 6
    assert overnight.evaluate(run, limit=2).results == scores
    told, last = Recorder(), metrics(run)[-1]["loss"]
    assert overnight.resume(run, steps=12, reporter=told).steps == 12
    assert [
        warning for warning in told.warnings if "new optimizer" in warning or "damaged" in warning
    ] == told.warnings[-1:]
    assert model.read_bytes() != before[model]
    assert metrics(run)[6]["loss"] < last + 0.1 and metrics(run)[-1]["loss"] < last


def test_damage_to_a_cleaned_model_is_still_noticed(run):
    overnight.clean(yes=True)
    with (run / "model.safetensors").open("r+b") as file:
        file.seek(-4, os.SEEK_END), file.write(b"oops")
    with pytest.raises(overnight.OvernightError, match="is damaged"):
        overnight.load(run)
    assert overnight.resume(run).steps == 6 and overnight.load(run)


@pytest.mark.parametrize("why", ["no links", "other bytes"])
def test_a_copy_that_cannot_be_linked_stays_and_is_not_counted(why, run, monkeypatch):
    if why == "no links":
        monkeypatch.setattr(Path, "hardlink_to", Mock(side_effect=PermissionError))
    else:
        (run / "checkpoints/step-6/model.safetensors").write_bytes(b"other")
    before = contents(run)
    freed = overnight.clean(yes=True).removed[0].bytes
    assert freed == sum(map(len, before.values())) - overnight.list().runs[0].bytes
    assert "could not be linked" in reason(overnight.clean(yes=True), run)
    assert all(before[path] == text for path, text in contents(run).items() if text)


@pytest.mark.parametrize("reads", ["a cache", "duplicates", "text that has changed"])
def test_a_moved_run_keeps_what_it_could_not_get_back(reads, work, cache, stop_after, tmp_path):
    other = write_jsonl(work / "more.jsonl", stories(30, seed=1))
    sources, options = {
        "a cache": ([cache, other], {"weights": [1, 1]}),
        "duplicates": (["stories.jsonl", other], {"weights": [1, 1], "dedup": True}),
    }.get(reads, (other, {}))
    stop_after(2, sources, steps=4, out="runs/b", settings=SETTINGS, **options)
    moved = Run(shutil.move("runs/b", tmp_path / "far"))
    other.unlink()
    needed = [Path(text.cache) for text in moved.texts]
    result = overnight.clean(yes=True)
    assert all("Name it" in reason(result, each) for each in needed)
    assert overnight.resume(moved.path).steps == 4
    shutil.rmtree(moved.path)
    overnight.clean(yes=True)
    assert needed[0].exists() == (reads == "text that has changed")


def test_an_optimizer_that_is_only_lost_is_still_damage(run):
    (run / "checkpoints/step-6/optimizer.safetensors").unlink()
    assert checkpoints.last_sound_checkpoint(Run(run), Recorder()).name == "step-3"


def test_a_run_whose_model_is_damaged_keeps_its_optimizer(run):
    (run / "model.safetensors").write_bytes(b"")
    assert "model is damaged" in reason(overnight.clean(yes=True), run) and len(optimizers(run)) == 2


@pytest.mark.parametrize("how", ["stopped", "live", "on a host", "being prepared", "damaged"])
def test_what_a_run_in_another_folder_needs_stays(how, run, cache, tmp_path):
    path = tmp_path.resolve() / "far"
    other = create_run(path, Run(run).settings) if how == "being prepared" else unfinished_copy(run, path)
    if how in ("live", "on a host"):
        other.write_settings(Run(run).settings)
    if how == "on a host":
        places.record(other, places.named("ssh://localhost"))
    if how == "damaged":
        other.config_path.write_text("[")
    before = contents(path, cache)
    with (other if how == "live" else Run(tmp_path / "none")).locked():
        for paths in ([], [run], [cache], [path]):
            assert str(path) in reason(overnight.clean(paths, yes=True), cache)
    assert contents(path, cache) == before and not optimizers(run)


def test_caches_stay_while_text_is_being_prepared(cache):
    with locked(cache.with_name("next"), Recorder()):
        assert "being prepared" in reason(overnight.clean(yes=True), cache)


def test_a_run_that_starts_while_the_question_waits_loses_nothing(run, cache):
    class Slow(Recorder):
        def confirm(self, question):
            Run(run).write_settings(unfinished_copy(run, run.with_name("b")).settings)
            return True

    result = overnight.clean(reporter=Slow())
    assert (result.removed, len(optimizers(run)), cache.exists()) == ([], 2, True)


@pytest.mark.parametrize("change", [Path.unlink, lambda text: write_jsonl(text, stories(41))])
def test_a_cache_that_cannot_be_made_again_goes_only_by_name(change, cache, work, run):
    change(work / "stories.jsonl")
    for paths in ([], [run], [files.home()]):
        assert "Name it" in reason(overnight.clean(paths, yes=True), cache)
    (removed,) = overnight.clean(cache, yes=True).removed
    assert "cannot be made again" in removed.consequence and str(run) in removed.consequence
    assert not cache.exists()


def test_a_tuned_run_keeps_what_it_replays_and_is_extended_without_its_base(run, work):
    text = write_jsonl(work / "more.jsonl", stories(30, seed=1))
    overnight.train(text, base=run, replay="stories.jsonl", steps=2, out="tuned")
    shutil.rmtree(run)
    own, replayed = (Path(each.cache) for each in Run("tuned").texts)
    assert "replays it" in reason(overnight.clean(yes=True), replayed) and not own.exists()
    assert overnight.resume("tuned", steps=3).steps == 3


def test_other_caches_than_those_asked_about_stay(run, work):
    text = write_jsonl(work / "more.jsonl", stories(9, seed=1))
    own, automatic = (Path(overnight.prepare(text, out=out, tokenizer="char").cache) for out in ("own", None))
    overnight.clean(run, yes=True)
    assert automatic.exists()
    assert "--out" in reason(overnight.clean(yes=True), own) and own.exists() and not automatic.exists()


def test_a_named_cache_takes_its_extracted_text_and_no_file_of_the_user(work):
    (work / "pages").mkdir()
    for number, story in enumerate(stories(2, seed=2)):
        page = f"<html><body><article><p>Quetzal{number} is the password. {story}</p></article></body></html>"
        (work / f"pages/{number}.html").write_text(page, "utf-8")

    def holding(word):
        return [path for path, text in contents(files.home()).items() if word in text]

    both, _, second = (
        Path(overnight.prepare(source, tokenizer="char", settings={"data.valid_size": 0}).cache)
        for source in ("pages", "pages/0.html", "pages/1.html")
    )
    mine = [second / "notes.txt", second / "train-99999.bin", files.home() / "extracted/mine.txt"]
    for path in mine:
        path.write_text("mine")
    assert holding(b"Quetzal1")
    overnight.clean(second, yes=True)
    assert not holding(b"Quetzal1") and holding(b"Quetzal0") and both.exists()
    assert sorted(holding(b"mine")) == sorted(mine)
    assert overnight.prepare("pages/1.html", tokenizer="char", settings={"data.valid_size": 0}).documents == 1


@posix_only
@pytest.mark.parametrize(
    "linked", ["", "checkpoints", "checkpoints/step-6", "checkpoints/step-6/optimizer.safetensors"]
)
def test_no_link_is_followed(linked, run, cache, tmp_path):
    for number, path in enumerate([run / linked, cache]):
        path.symlink_to(shutil.move(path, tmp_path / f"moved-{number}"))
    before = contents(tmp_path)
    overnight.clean(yes=True), overnight.clean([run, cache], yes=True)
    assert contents(tmp_path) == before and (run / linked).is_symlink()


def test_a_kill_at_any_point_leaves_all_openable_and_the_next_clean_finishes(work, trained_once, monkeypatch):
    run, unlink = work / "runs/a", Path.unlink
    for last in itertools.count():
        shutil.copytree(trained_once / "copy", work.parent, dirs_exist_ok=True)
        left = iter(range(last))

        def dying(path, left=left, **options):
            if not path.name.endswith(".lock") and next(left, None) is None:
                raise SystemExit
            unlink(path, **options)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "unlink", dying)
            try:
                overnight.clean(yes=True)
                break
            except SystemExit:
                pass
        assert all(map(checkpoints.is_sound, (run / "checkpoints").iterdir()))
        assert [row.state for row in overnight.list().runs] == ["finished"]
        if last == 3:
            assert overnight.evaluate(run, limit=1).results
        overnight.clean(yes=True)
        assert not optimizers(run) and not list((files.home() / "caches").iterdir())
    assert last == 6


def test_train_says_what_the_run_takes(run):
    shown = CliRunner().invoke(app, ["resume", "runs/a"]).stdout
    total, spare = sum(map(len, contents(run).values())), sum(path.stat().st_size for path in optimizers(run))
    spare += (run / "model.safetensors").stat().st_size
    assert (
        f"takes {format_bytes(total)}. To free {format_bytes(spare)}" in shown
        and "overnight clean runs/a" in shown
    )


def test_downloads_go_only_by_name_and_not_while_a_run_may_read_them(run, tmp_path):
    top = files.private_folder(files.home() / "downloads")
    ours, mine = [top / f"{'a' * 24}-x.txt", top / f"{'b' * 24}-y.parquet.blocks/0"], top / "mine.txt"
    for path in (*ours, mine):
        path.parent.mkdir(exist_ok=True), path.write_text("text")
    for paths in ([], [files.home()]):
        assert "Name it" in reason(overnight.clean(paths, yes=True), top)
    waiting = create_run(tmp_path / "waiting", Run(run).settings)
    assert "may need it" in reason(overnight.clean(top, yes=True), top) and len(contents(top)) == 3
    waiting.discard()
    assert overnight.clean(top, yes=True).bytes_freed == 8 and [*contents(top)] == [mine]


def test_a_wrong_path_is_refused_before_anything_goes(run):
    for wrong, cause in [
        ("nowhere", "does not exist"),
        ("", "does not exist"),
        (run / "run.json", "not a folder"),
    ]:
        with pytest.raises(overnight.OvernightError, match=cause):
            overnight.clean([run, wrong], yes=True)
    assert len(optimizers(run)) == 2


def test_the_builtin_list_is_not_hidden_and_torch_is_not_loaded(work):
    program = (
        "import sys, overnight; overnight.list()._repr_html_(); assert overnight.clean(yes=True).bytes_freed;"
        "assert 'list' not in overnight.__all__ and 'list' in dir(overnight) and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
