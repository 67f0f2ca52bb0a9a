import dataclasses
import json
import math
import shutil

import pytest
import tokenizers
import torch
from conversation_support import write_faq
from data_support import refusal, write
from pretrained_support import save_model, tiny_model
from report_support import table_rows
from safetensors.torch import load_file, save_file
from support import Recorder, stories, tiny_settings, write_jsonl
from typer.testing import CliRunner

import overnight
from overnight.api import evaluation
from overnight.cli import app
from overnight.config import Settings
from overnight.data.cache import TokenCache
from overnight.data.documents import DocumentBatch, batches_of
from overnight.evaluation.results import read_saved
from overnight.evaluation.text import PackedText, TextScorer
from overnight.models.loading import load_model
from overnight.reporter import Task
from overnight.run import Run


@pytest.fixture
def run(trained_run, tmp_path):
    return shutil.copytree(trained_run, tmp_path / "run")


@pytest.fixture
def quiz(tmp_path):
    """Which ending has its words in order? The rows are in HellaSwag's form, and in a user's."""
    rows = []
    for number, story in enumerate(stories(30, seed=5)):
        words = story.partition(".")[0].split()
        endings = [" ".join(words[2:]), " ".join(words[:1:-1])][:: -1 if number % 2 else 1]
        start, source = " ".join(words[:2]), "wikihow~1" if number < 10 else "activitynet~1"
        fields = {"activity_label": "A", "ctx_a": start, "ctx_b": "", "ctx": start, "source_id": source}
        rows.append(json.dumps(fields | {"endings": endings, "label": number % 2}))
    return write(tmp_path / "quiz.jsonl", "\n".join(rows))


def saved_results(run):
    return read_saved(Run(run)).results


def values(rows):
    return {(row.task, row.metric): row.value for row in rows}


def test_a_trained_model_beats_a_random_one_by_more_than_chance(run, quiz, tmp_path):
    random = save_model(tiny_model(), tmp_path / "random", run)
    arguments = ["eval", str(run), str(random), "--task", f"hellaswag={quiz}", "--task", f"order={quiz}"]
    output = json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)
    rows = {(row["model"], row["task"], row["metric"]): row for row in output["results"]}
    good, bad = rows[str(run), "order", "acc"], rows[str(random), "order", "acc"]
    assert good["value"] == 1 and bad["value"] < 0.8 and (bad["n"], bad["chance"]) == (30, 0.5)
    assert bad["stderr"] == pytest.approx(math.sqrt(bad["value"] * (1 - bad["value"]) / 29))
    for metric in ("acc", "acc_token_norm", "harness_acc", "harness_acc_norm"):
        whole, *parts = (
            rows[str(random), "hellaswag", metric + end] for end in ("", "_wikihow", "_activitynet")
        )
        assert [part["n"] for part in parts] == [10, 20]
        assert sum(part["n"] * part["value"] for part in parts) == pytest.approx(30 * whole["value"])
    (pair,) = (each for each in output["comparisons"] if (each["task"], each["metric"]) == ("order", "acc"))
    assert pair["p_value"] == pytest.approx(2 * 0.5 ** round(30 * (1 - bad["value"])))

    table = CliRunner().invoke(app, [*arguments, "--text", str(write(tmp_path / "a.txt", "A fox."))]).stdout
    assert all(
        part in table
        for part in ("Guessing", "50.0%", "100.00% ± 0.00%", "more than chance", "bits per byte")
    )


def test_a_run_alone_is_scored_on_all_its_validation_text(run):
    rows = {row.metric: row for row in overnight.evaluate(run).results}
    cache = json.loads((run / "run.json").read_text())["plan"]["text"]["cache"]
    assert rows["bits_per_byte"].n == TokenCache.open(cache).manifest.valid_bytes > 2000
    assert {row.task for row in rows.values()} == {"text:held-out"}
    assert 0 < rows["loss"].stderr < rows["loss"].value / 10
    assert [row.value for row in overnight.evaluate(run, texts=cache).results] == [
        r.value for r in rows.values()
    ]


def test_eval_says_why_training_gave_another_score(run):
    def said(**options):
        overnight.evaluate(run, reporter=(told := Recorder()), **options)
        return " ".join(told.infos)

    assert "Training scored only 2 kB from its start" in said()
    assert "Training scored" not in said(limit=1)
    settings = Run(run).settings
    Run(run).write_settings(settings.replace(training=settings.training.replace(valid_bytes=10**6)))
    assert "Training scored" not in said()


def test_the_latest_scores_are_kept_until_the_model_changes(run, quiz):
    first = overnight.evaluate(run).results
    page = (run / "report.html").read_text()
    overnight.evaluate(run, tasks=f"hellaswag={quiz}")
    # These rows are all WikiHow's, so the figures for ActivityNet must go.
    latest = overnight.evaluate(run, tasks=f"hellaswag={quiz}", limit=7).results
    assert saved_results(run) == first + latest and latest[0].n == 7
    assert json.loads((run / "eval.json").read_text())["results"][0] == dataclasses.asdict(first[0])
    assert (run / "report.html").read_text() != page
    weights = {name: tensor * math.nan for name, tensor in load_file(run / "model.safetensors").items()}
    save_file(weights, run / "model.safetensors")
    assert saved_results(run) == []
    shutil.rmtree(run / "checkpoints")  # With them, the weights would be known as damaged.
    assert "not a number" in refusal(overnight.evaluate, run, tasks=f"order={quiz}")


def test_the_report_shows_a_model_that_was_scored_beside_the_run(run, quiz, tmp_path):
    other, text = save_model(tiny_model(), tmp_path / "other", run), write(tmp_path / "a.txt", "A fox.")
    rows = overnight.evaluate([run, other], tasks=f"order={quiz}", texts=text).results
    ours, theirs = (values(row for row in rows if row.model == str(model)) for model in (run, other))
    assert values(saved_results(run)) == ours
    shown = table_rows(run / "report.html")
    assert shown[f"a.txt, 6 bytes: {other}"] == [
        f"{theirs['text:a.txt', metric]:.3f}" for metric in ("bits_per_byte", "bits_per_character", "loss")
    ]
    assert shown["order acc"][1].startswith(f"{theirs['order', 'acc']:.2%}")
    overnight.evaluate(run, texts=write(text, "Other words."))
    assert [name for name in table_rows(run / "report.html") if "a.txt" in name] == ["a.txt, 12 bytes: run"]


def test_finished_tasks_outlast_an_interruption(run, quiz, monkeypatch):
    tasks = []

    def sit_until_the_third(*arguments, score_task=evaluation.score_task):
        tasks.append(arguments)
        if len(tasks) == 3:
            raise KeyboardInterrupt
        return score_task(*arguments)

    monkeypatch.setattr(evaluation, "score_task", sit_until_the_third)
    with pytest.raises(KeyboardInterrupt):
        overnight.evaluate(run, tasks=[f"order={quiz}", f"hellaswag={quiz}"])
    assert {row.task for row in saved_results(run)} == {"order"}


def test_a_name_stays_text_and_a_row_stays_whole_in_a_pipe(run, quiz):
    name = "[red]\x1b\x9b" + "q" * 250
    table = CliRunner().invoke(app, ["eval", str(run), "--task", f"{name}={quiz}", "--limit", "2"]).stdout
    assert table.splitlines()[1].split()[:2] == ["[red]␛\ufffd" + "q" * 250, "acc"]


def test_a_run_may_be_named_from_the_home_folder(run, monkeypatch):
    monkeypatch.setenv("HOME", str(run.parent))
    assert overnight.evaluate("~/run", limit=1).results == saved_results(run) != []


def test_streamed_text_scores_as_in_training_and_is_not_read_ahead(run):
    model, documents = load_model(run), stories(150)
    packed, progress = PackedText(documents, model.tokenizer), Task()

    def batches():
        for document in documents:
            head, space, tail = document.partition(" ")
            yield from (
                DocumentBatch([head.encode()], ends=False),
                DocumentBatch([(space + tail).encode()], part=1),
            )
        assert progress.done > packed.bytes / 2

    score = TextScorer(model).read(batches(), progress)
    assert dataclasses.astuple(score) == pytest.approx(
        dataclasses.astuple(packed.score(packed.nats(model))), 1e-6
    )


def test_each_window_begins_with_the_start_token_that_a_model_expects(run, tmp_path):
    stock = tiny_model()
    backend = tokenizers.Tokenizer.from_file(str(save_model(stock, tmp_path, run) / "tokenizer.json"))
    backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 7)])
    backend.save(str(tmp_path / "tokenizer.json"))
    model, text = load_model(tmp_path), "q" * 100
    ids = model.tokenizer.encode(text)
    first, second = torch.tensor([[7, *ids[:63]]]), torch.tensor([[7, *ids[62:]]])
    labels = second.clone().index_fill(1, torch.tensor([1]), -100)
    expected = stock(first, labels=first).loss * 63 + stock(second, labels=labels).loss * 37
    assert TextScorer(model).read(batches_of([text.encode()]), Task()).nats == pytest.approx(
        expected.item(), 1e-5
    )


def test_characters_that_a_model_lacks_are_paid_for_and_counted(run, tmp_path):
    char = tmp_path / "char"
    other = write_jsonl(tmp_path / "other.jsonl", stories(100, seed=1))
    overnight.train(other, steps=3, tokenizer="char", out=char, settings=tiny_settings(data__vocab_size=None))
    texts = [write(tmp_path / "a" / "t.txt", "A fox."), write(tmp_path / "b" / "t.txt", "A 狐fox!.")]
    task = write(tmp_path / "q.csv", "context,A,B,answer\nA 狐,fox!,fox,B\n")
    rows = overnight.evaluate(char, texts=texts, tasks=f"q={task}", reporter=(reporter := Recorder())).results
    plain, odd = (values(rows)[f"text:{path}", "bits_per_byte"] for path in texts)
    assert odd * 10 == pytest.approx(plain * 6 + 4 * 8)
    assert values(rows)["q", "acc"] == 1
    assert ["2 characters, such as '狐', '!'" in warning for warning in reporter.warnings] == [True, True]

    both = values(overnight.evaluate([char, run], reporter=reporter).results)
    assert "different texts" in reporter.warnings[-1] and len(both) == 6
    assert values(saved_results(run))["text:held-out", "loss"] == both[f"text:held-out of {run}", "loss"]


def test_a_limit_takes_the_first_documents_of_a_text(run, tmp_path):
    path = write(tmp_path / "a.csv", "title,story\nx,Zoë\ny,Zoë\nz,A fox\n")
    rows = overnight.evaluate(run, texts=path, text_field="story", limit=2).results
    assert [(row.task, row.n) for row in rows[1:]] == [("text:a.csv", 6), ("text:a.csv", 8)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": "helaswag"}, "Did you mean hellaswag?"),
        ({"tasks": "piqa=absent.jsonl"}, "does not exist"),
        ({"tasks": "piqa="}, "not understood"),
        ({"texts": "absent.txt"}, "does not exist"),
        ({"texts": "fineweb-edu"}, "--limit"),
        ({"limit": 0}, "--limit"),
        ({"text_field": "body"}, "--text-field"),
        ({"encoding": "latin-1"}, "--encoding"),
        ({"tasks": "quiz=quiz.parquet", "encoding": "latin-1"}, "--encoding"),
    ],
)
def test_a_mistake_is_refused(options, message, trained_run):
    assert message in refusal(overnight.evaluate, trained_run, **options)


def test_options_for_files_are_refused_with_a_cache(trained_run):
    cache = Run(trained_run).plan.text.cache
    assert "--text-field" in refusal(overnight.evaluate, trained_run, texts=cache, text_field="body")
    assert "--encoding" in refusal(overnight.evaluate, trained_run, texts=cache, encoding="latin-1")


def test_every_model_is_checked_before_the_first_is_scored(run, tmp_path):
    unbegun = Run.create(tmp_path / "unbegun", Settings()).path
    encoder = write(tmp_path / "t5" / "config.json", '{"model_type": "t5"}').parent
    faulty = [(unbegun, "no model yet"), (encoder, "not a causal")]
    for lost, message in [
        ("tokenizer.json", "no tokenizer.json"),
        ("model.safetensors", "lacks its weights"),
    ]:
        folder = save_model(tiny_model(), tmp_path / lost.partition(".")[0], run)
        (folder / lost).unlink()
        faulty.append((folder, message))
    for last, message in faulty:
        assert message in refusal(overnight.evaluate, [run, last], texts=write(tmp_path / "a.txt", "A fox."))
    assert saved_results(run) == []


def test_a_model_that_is_no_run_needs_something_to_score(trained_run, tmp_path):
    assert "--text SOURCE" in refusal(overnight.evaluate, save_model(tiny_model(), tmp_path, trained_run))


def test_a_lone_score_stands_in_its_own_models_column(trained_run, chat_model, tmp_path):
    words = ["--text", write_faq(tmp_path / "faq.csv"), "--text", write(tmp_path / "a.txt", "A fox.")]
    for models in ([trained_run, chat_model], [chat_model, trained_run]):
        lines = CliRunner().invoke(app, list(map(str, ["eval", *models, *words]))).stdout.splitlines()
        heading, row = (next(line for line in lines if start in line) for start in ("Lower is", "faq.csv"))
        cells = {model: row[heading.index(str(model)) :].split()[0] for model in models}
        assert cells[trained_run] == "-" and float(cells[chat_model]) > 0
