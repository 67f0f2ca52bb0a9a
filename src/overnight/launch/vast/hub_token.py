"""Whether the rented machine needs the user's Hub token, and whether it may have it."""

from pathlib import Path

import httpx

from overnight.config import Settings
from overnight.data.sources.hub import model_url
from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.setup.dataset import Dataset
from overnight.setup.mixture import Mixture
from overnight.setup.stages import chat_data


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
    corpora = [each.corpus for each in Mixture(settings, Reporter()).datasets if not each.prepared]
    corpora += [Dataset(chat_data(settings), Reporter()).corpus] if settings.chat.sources else []
    sources = [source for corpus in corpora for source in corpus.sources + corpus.valid]
    urls = {
        source.pinned: source.files[0].url or "" for source in sources if source.pinned.startswith("hf://")
    }
    for name, file in ((settings.data.tokenizer, "tokenizer.json"), (settings.base, "config.json")):
        if name and name not in ("bpe", "char") and not Path(name).is_absolute():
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
