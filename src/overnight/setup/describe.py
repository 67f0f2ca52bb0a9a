"""The lines that say, before the first step, what will be trained and how."""

from pathlib import Path

from overnight.config import OPTIMIZERS, RunConfig
from overnight.data.cache import TokenCache
from overnight.data.cache.contents import summarize
from overnight.models.base import is_hf
from overnight.planning.hardware import Hardware
from overnight.planning.layout import Layout
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.advice import fine_tuning_advice
from overnight.setup.components import components_of, describe_source, expected_sources, repetitions
from overnight.training.datasets import dataset_class
from overnight.units import format_amount, format_count


def describe(run: Run, config: RunConfig, reporter: Reporter) -> None:
    plan = run.require_plan()
    cache, model, training = TokenCache.open(plan.text.cache), config.model, config.training
    epochs = plan.expected_tokens / plan.epoch_tokens
    sources = expected_sources(components_of(config), [text.size for text in run.texts], plan.expected_tokens)
    advice = fine_tuning_advice(run)
    lines = {
        "Run": str(run.path),
        "Text": f"{format_count(cache.train_tokens)} tokens; vocabulary {cache.vocab_size:,}"
        f" ({cache.tokenizer.kind}), {cache.bytes_per_token:.2f} bytes per token",
        "Read": summarize(cache.manifest.contents),
        "Mixture": f"\n{'':<10}".join(map(describe_source, sources)) if len(sources) > 1 else "",
        "Model": f"{model_name(run, config)}; {format_count(plan.parameters)} parameters:"
        f" {format_amount(model.layers, 'layer')}, width {model.width},"
        f" {format_amount(model.heads, 'head')}, context {model.context}",
        "Training": f"{'about ' if config.budget.time else ''}{format_count(plan.expected_tokens)} tokens"
        f" ({epochs:.3g} epochs), batch {training.batch_tokens:,}, learning rate {training.learning_rate:g}"
        + (f", dropout {training.dropout:g}" if training.dropout else "")
        + (f", BPE dropout {training.bpe_dropout:g}" if training.bpe_dropout else ""),
        "With": _techniques(config, plan.mixture_epoch or cache.first_group_tokens),
        "From": _fine_tuning(config),
        "Better": advice and f"{advice.reason}: {advice.command}",
    }
    if plan.mixture_epoch:  # The first source's figures would pass for those of all.
        lines |= {"Text": f"vocabulary {cache.vocab_size:,} ({cache.tokenizer.kind})", "Read": ""}
    reporter.info("\n".join(f"{label:<10}{line}" for label, line in lines.items() if line))
    for each in sources:
        if each.share and each.tokens < model.context:
            reporter.warn(f"{each.source} has so small a share that it gets less than one sequence.")
    repeated = repetitions(sources)
    for warning in repeated:
        reporter.warn(" ".join(warning))
    dataset = dataset_class(config.data)
    dataset.describe([TokenCache.open(text.cache) for text in run.own_texts], config, reporter)
    if caution := dataset.repetition_warning(config, epochs, bool(repeated)):
        reporter.warn(caution)
    optimizer = OPTIMIZERS[training.optimizer]
    all_without_adamw = training.lora or (training.bigram_tokens and not model.norm_weights)
    if optimizer.like_muon and all_without_adamw and training.betas != optimizer.betas:
        reporter.warn("training.betas has no effect, since AdamW updates none of this run's parameters.")


def model_name(run: Run, config: RunConfig) -> str:
    """Name a recipe with what it is, and a `transformers` base by its own name."""
    recipe = config.resolve_recipe()
    if config.base and is_hf(run):
        name = Path(config.base).name if Path(config.base).is_absolute() else config.base.partition("@")[0]
        return f"{name}, {OPTIMIZERS[recipe.optimizer].label}"
    return recipe.description


def _techniques(config: RunConfig, countable: int) -> str:
    parts = []
    if counted := min(config.training.bigram_tokens, countable):
        parts.append(f"bigram initialisation from {format_count(counted)} tokens")
    if config.training.softmax_samples:
        parts.append(f"a sampled softmax with {config.training.softmax_samples:,} negatives")
    return "; ".join(parts)


def trained_weights(config: RunConfig) -> str:
    layers = config.training.trained_layers
    return f"the weights of the last {format_amount(layers, 'block')}" if layers else "all weights"


def _fine_tuning(config: RunConfig) -> str:
    if config.base is None:
        return ""
    training = config.training
    parts = [f"LoRA of rank {training.lora}" if training.lora else f"{trained_weights(config)} train"]
    if training.dpo_beta:
        parts.append(f"DPO with beta {training.dpo_beta:g}")
    if training.base_bits == 8:
        parts.append("8-bit base")
    if training.optimizer_bits == 8:
        parts.append("8-bit AdamW")
    return f"{config.base}: {', '.join(parts)}"


def describe_device(
    config: RunConfig, hardware: Hardware, layout: Layout, compiled: bool, reporter: Reporter
) -> None:
    """Say what really runs, which is known only after the trainer has warmed up."""
    parts = [hardware.label, hardware.precision, "compiled" if compiled else "not compiled"]
    if layout.sharded:
        parts.append("FSDP2")
    if layout.activation_checkpointing:
        parts.append("activation checkpointing")
    reporter.info(f"Device    {', '.join(parts)}, micro-batch {layout.micro_batch}")
    if config.training.parallel == "fsdp" and not layout.sharded:
        reporter.warn("FSDP has nothing to shard over in one process. Give --procs 2 or more.")
