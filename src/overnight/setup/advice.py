"""What a run's folder, or a sweep's, says about the quality to expect."""

import math
from pathlib import Path

from overnight.comparison.folder import SweepFolder
from overnight.comparison.groups import Comparison
from overnight.config import DataSettings, Settings, Use, names_for
from overnight.data.cache import TokenCache, is_cache
from overnight.data.cache.history import unread_files
from overnight.errors import OvernightError
from overnight.planning.constants import EPOCHS_AS_GOOD_AS_FRESH
from overnight.planning.facts import bytes_per_token
from overnight.planning.fine_tuning import FineTuningAdvice, advise_fine_tuning
from overnight.planning.forecast import Forecast
from overnight.planning.hardware import recognise_gpu
from overnight.planning.quality import Expectation, by_law
from overnight.planning.scaling import NoLaw
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.components import components_of
from overnight.setup.mixture import Mixture


def fine_tuning_advice(run: Run) -> FineTuningAdvice | None:
    """Read only the run's folder, so that `train` and a report made anywhere agree."""
    plan, config = run.require_plan(), run.read_config()
    text = plan.text
    text_bytes = plan.epoch_tokens * bytes_per_token(plan.vocab_size)
    if not plan.mixture_epoch and (
        config.data.max_bytes or text.tokens >= (text.requested_tokens or math.inf)
    ):
        # The cache may hold only a part of the sources.
        if not text.source_bytes:
            return None
        text_bytes = max(text_bytes, text.source_bytes)
    gpu = recognise_gpu(plan.hardware)
    return advise_fine_tuning(config, text_bytes, plan.expected_tokens, gpu.hardware(1) if gpu else None)


def expectation_from_sweep(path: Path, made: Forecast) -> Expectation:
    """Predict a plan by a sweep's law. A sweep of another text or base is refused."""
    runs = SweepFolder(path).runs()
    if not runs:
        raise OvernightError(f"No run of {path} has trained yet.", "Let the sweep finish first.")
    _refuse_other_text(path, runs[0], made.facts.settings)
    comparison = Comparison.of_sweep(path)
    try:
        law = comparison.scaling_law()
    except NoLaw as error:
        return Expectation(None, f"the sweep has no scaling law. {error}".removesuffix("."))
    plans = [run.require_plan() for run in runs]
    most = max(plan.expected_tokens / plan.epoch_tokens for plan in plans)
    if made.epochs > max(EPOCHS_AS_GOOD_AS_FRESH, 1.25 * most):
        return Expectation(None, f"this repeats the text far more than the sweep's {most:.2g} epochs")
    size, config = made.size, made.plan.config
    per_token = 6 * size.parameters if size.is_hf else config.model.flops_per_token()
    return by_law(law, made.plan, size.parameters, per_token * made.plan.tokens)


def _refuse_other_text(path: Path, run: Run, settings: Settings) -> None:
    theirs, remedy = run.settings, "Plan what the sweep trained, or leave out --sweep."
    mixture = Mixture(settings, Reporter())
    caches = [opened.prepared for opened in mixture.own]
    ours = mixture.stored(list(filter(None, caches))) if all(caches) else mixture.settings.data
    compared = names_for(Use.READING, "data") - {"valid"}
    for name in filter(compared.__contains__, DataSettings.model_fields):
        if (value := getattr(theirs.data, name)) != getattr(ours, name):
            shown = " ".join(map(str, value)) if isinstance(value, list) else value
            raise OvernightError(f"{path} is a sweep of another text: its data.{name} is {shown}.", remedy)
    if theirs.base != settings.base:
        raise OvernightError(f"The runs of {path} start from {theirs.base or 'scratch'}.", remedy)
    for component, text in zip(components_of(Settings(data=ours)), run.texts, strict=False):
        if is_cache(text.cache) and (
            changed := unread_files(TokenCache.open(text.cache), component.data.sources)
        ):
            raise OvernightError(f"{changed[0]} has changed since the sweep read its text.", remedy)
