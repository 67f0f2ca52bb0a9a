"""The model card says what a run was trained on, for how long, and how it scores."""

import dataclasses
import re
from pathlib import Path

import yaml

from overnight.config import Settings
from overnight.evaluation.results import read_saved
from overnight.export.local_paths import public_name
from overnight.models.stored import read_run_tokenizer
from overnight.run import Run
from overnight.setup.components import components_of, percent, repetitions, sources_of
from overnight.setup.describe import trained_weights
from overnight.units import duration_as_typed, format_amount, format_count, format_duration

_CONTINUE = """inputs = tokenizer("The", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=20)[0]))"""

_ANSWER = """messages = [{"role": "user", "content": "Hello"}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True, return_tensors="pt")
ids = model.generate(**inputs, max_new_tokens=100)[0, inputs["input_ids"].shape[1] :]
print(tokenizer.decode(ids, skip_special_tokens=True))"""

_TRAINED_ON = "(trained on)"


def model_card(run: Run, name: str, adapter: bool) -> str:
    settings, is_chat = run.settings, read_run_tokenizer(run).answers
    scores = _scores(run)
    header = {"library_name": "peft" if adapter else "transformers", "pipeline_tag": "text-generation"}
    if settings.base and not Path(settings.base).is_absolute():
        header["base_model"] = settings.base.partition("@")[0]
    sections = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# {_code(name)}",
        f"{'A LoRA adapter for a' if adapter else 'A'} language model, trained with overnight."
        f" It {'answers messages' if is_chat else 'continues text'},"
        " and may repeat its training text or state what is false.",
        "## Training",
        _table(["", ""], _training_facts(run)),
        *_mixture(run),
        "## Scores",
        _table(["Task", "Metric", "Value", "Standard error", "n"], scores),
        *[
            f"A score marked {_TRAINED_ON} is on training text: it shows what the model recalls, not how it does"
            " on new text."
        ]
        * any(row[0].endswith(_TRAINED_ON) for row in scores),
        "## Use",
        f"```python\n{_example(run, name, adapter, is_chat)}\n```",
    ]
    return "\n\n".join(sections) + "\n"


def _example(run: Run, name: str, adapter: bool, is_chat: bool) -> str:
    ends = adapter and is_chat  # peft leaves the base's end tokens in place.
    lines = [
        *["from peft import PeftModel"] * adapter,
        f"from transformers import AutoModelForCausalLM, AutoTokenizer{', GenerationConfig' * ends}",
        "",
        f"folder = {name!r}  # The path of this folder, or its name on the Hub.",
        "tokenizer = AutoTokenizer.from_pretrained(folder)",
    ]
    if adapter:
        lines += [
            _load_base(str(run.settings.base)),
            *["base.generation_config = GenerationConfig.from_pretrained(folder)"] * ends,
            "model = PeftModel.from_pretrained(base, folder)",
        ]
    else:
        lines.append("model = AutoModelForCausalLM.from_pretrained(folder)")
    prompt = _ANSWER if is_chat else _CONTINUE
    alphabet = read_run_tokenizer(run).alphabet
    if alphabet and not alphabet.issuperset(word := "Hello" if is_chat else "The"):
        prompt = prompt.replace(f'"{word}"', repr(max(sorted(alphabet), key=str.isalpha)))
    return "\n".join([*lines, prompt])


def _load_base(base: str) -> str:
    load = "base = AutoModelForCausalLM.from_pretrained"
    if Path(base).is_absolute():
        what = "the --hf export of the run" if Run.is_run(Path(base)) else "the model"
        return f"{load}({f'./{public_name(base)}'!r})  # The path of {what} that it started from."
    name, _, revision = base.partition("@")
    return f"{load}({name!r}{f', revision={revision!r}' * bool(revision)})"


def _training_facts(run: Run) -> list[list[str]]:
    settings, plan, base, result = run.read_config(), run.plan, run.base, run.result
    model, training = settings.model, settings.training
    assert plan is not None
    layers = format_amount(model.layers, "layer")
    facts = [["Model", f"{plan.parameters:,} parameters, {layers}, width {model.width}"]]
    if base and settings.base:
        facts += [
            ["Started from", _code(public_name(settings.base))],
            ["Licence of that model", _code(base.licence) if base.licence else "not recorded"],
            ["Fine-tuning", f"LoRA of rank {training.lora}" if training.lora else trained_weights(settings)],
            *[["Loss", f"DPO, with beta {training.dpo_beta}"]] * bool(training.dpo_beta),
        ]
    else:
        facts.append(["Recipe", f"{settings.recipe}: {settings.resolve_recipe().description}"])
    parts = components_of(settings)
    for part, text in zip(parts, run.texts, strict=True):
        label = ("Data" if part.weight else "Replayed data") + (
            f" ({percent(part.share)})" if len(parts) > 1 else ""
        )
        facts += _text_facts(label, part.data.sources, text.licences)
    budget = _budget(settings) + ("" if run.finished else ", of which this model has had only a part")
    facts += [["Budget", budget], ["Sequence length", f"{model.context:,} tokens"]]
    if training.bigram_tokens:
        facts.append(
            ["Bigram initialisation", f"the bigrams of up to {format_count(training.bigram_tokens)} tokens"]
        )
    if result:
        spent = f"{format_count(result.tokens)} tokens in {format_duration(result.seconds)}"
        facts.append(["Spent", f"{spent}, on {_code(plan.hardware)}"])
    return facts


def _mixture(run: Run) -> list[str]:
    if not run.result or len(run.texts) < 2:
        return []
    sources = [
        dataclasses.replace(source, source=", ".join(_code(public_name(name)) for name in part.data.sources))
        for part, source in zip(components_of(run.settings), sources_of(run, run.result.tokens), strict=True)
    ]
    rows = [
        [
            each.source,
            percent(each.share),
            f"{each.tokens:,}",
            f"{each.epochs:.3g}",
            "" if each.valid_bits_per_byte is None else f"{each.valid_bits_per_byte:.4f}",
        ]
        for each in sources
    ]
    table = _table(["Source", "Share", "Tokens", "Epochs", "Validation bits per byte"], rows)
    return [table, *(warning for warning, _ in repetitions(sources))]


def _text_facts(label: str, sources: list[str], licences: list[str]) -> list[list[str]]:
    return [
        [label, ", ".join(_code(public_name(source)) for source in sources)],
        [
            "Licence of that data",
            ", ".join(map(_code, licences)) or "not recorded: ask whoever owns the text",
        ],
    ]


def _budget(settings: Settings) -> str:
    budget = settings.budget
    if budget.cost is not None:
        return f"${budget.cost:g}"
    if budget.time is not None:
        return duration_as_typed(budget.time)
    return next(f"{amount:,} {unit}" for unit, amount in budget if amount is not None)


def _scores(run: Run) -> list[list[str]]:
    rows = []
    if result := run.result:
        pairs = f"{'training' if result.valid_loss is None else 'held-out'} pairs"
        figures = [
            (pairs, "preference accuracy", result.preference_accuracy),
            (pairs, "preference accuracy before training", result.preference_accuracy_before),
            (pairs, "reward accuracy", result.reward_accuracy),
            (
                "validation text",
                "DPO loss" if result.preference_pairs else "loss, nats per token",
                result.valid_loss,
            ),
            ("validation text", "bits per byte", result.valid_bits_per_byte),
            ("validation text", "bits per byte before training", result.valid_bits_per_byte_before),
            ("general text", "bits per byte", result.general_bits_per_byte),
            ("general text", "bits per byte before training", result.general_bits_per_byte_before),
        ]
        rows += [
            [task, metric, f"{value:.4f}", "", ""] for task, metric, value in figures if value is not None
        ]
    saved = read_saved(run)
    for row in saved.results:
        task = re.sub(r"[:=].*[/\\]", ":", row.task)  # Without a text's folders.
        error = "" if row.stderr is None else f"{row.stderr:.4f}"
        label = f"{_code(task)} {_TRAINED_ON}" if row.task in saved.trained_on else _code(task)
        rows.append([label, _code(row.metric), f"{row.value:.4f}", error, f"{row.n:,}"])
    return rows


def _code(text: str) -> str:
    """Quote text as a Markdown code span. Bars are escaped, since a table splits at them even there."""
    return "`" + " ".join(text.replace("`", "'").replace("|", "\\|").split()) + "`"


def _table(headings: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return "None yet."
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])
