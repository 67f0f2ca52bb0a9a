"""The user's Hub token and W&B key: whether a rented machine needs them, and whether it may have them."""

from pathlib import Path

import httpx

from overnight.addresses import is_address
from overnight.config import Settings
from overnight.data.sources.hub import model_url
from overnight.errors import OvernightError
from overnight.planning.stages import stage_requests
from overnight.reporter import Reporter
from overnight.setup.mixture import Mixture
from overnight.teaching.reading import resolve_documents
from overnight.training.loggers.wandb import WeightsAndBiases, api_key, shared_variables


def secrets_for(settings: Settings, reporter: Reporter) -> dict[str, str]:
    locked = [name for name, url in _hub_files(settings).items() if _needs_a_token(url)]
    if not locked:
        return {}
    from huggingface_hub import get_token

    token, subject = get_token(), f"{locked[0]} is gated or private"
    if token is None:
        raise OvernightError(f"{subject}, and there is no Hub token here.", "Run `hf auth login`.")
    question = f"{subject}. Send your Hub token to the rented machine, whose owner could read it?"
    if not (settings.vast.send_hub_token or reporter.confirm(question)):
        raise OvernightError(
            f"{subject}, so nothing was rented.",
            "Allow the token with --set vast.send_hub_token=true, or download the files and name those.",
        )
    return {"HF_TOKEN": token}


def _hub_files(settings: Settings) -> dict[str, str]:
    """One file of each thing that the machine will take from the Hub. The catalogue's are all open."""
    if teacher := settings.teaching.teacher:
        corpora = [resolve_documents(settings.data, Reporter())]
    else:
        mixtures = [Mixture(stage, Reporter()) for stage in stage_requests(settings).values()]
        corpora = [each.corpus for mixture in mixtures for each in mixture.unprepared]
    sources = [source for corpus in corpora for source in corpus.sources + corpus.valid]
    urls = {
        source.pinned: source.files[0].url or "" for source in sources if source.pinned.startswith("hf://")
    }
    for name, file in (
        (settings.data.tokenizer, "tokenizer.json"),
        (settings.base, "config.json"),
        (teacher, "config.json"),
    ):
        if name and name not in ("bpe", "char") and not (Path(name).is_absolute() or is_address(name)):
            urls[name] = model_url(name, file)
    return urls


def _needs_a_token(url: str) -> bool:
    try:
        response = httpx.head(url, follow_redirects=True, timeout=30)
        if response.status_code in (401, 403, 404):
            return True
        response.raise_for_status()  # A rate limit or a server's fault says nothing either way.
        return False
    except httpx.HTTPError as error:
        raise OvernightError(
            f"The Hub does not answer: {error}", "Check the network, and try again."
        ) from None


def wandb_environment(settings: Settings, reporter: Reporter) -> dict[str, str]:
    if "wandb" not in settings.training.loggers:
        return {}
    WeightsAndBiases.check()
    if key := api_key():
        if reporter.confirm(
            "Send your Weights & Biases key to the rented machine, whose owner could read it?"
        ):
            return shared_variables(settings) | {"WANDB_API_KEY": key}
        reporter.warn(
            "The machine will log offline. Upload the fetched RUN/wandb/offline-run-* with `wandb sync`."
        )
    return shared_variables(settings) | {"WANDB_MODE": "offline"}
