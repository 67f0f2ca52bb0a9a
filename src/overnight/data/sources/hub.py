"""The Hugging Face Hub: which files a data set has, at which commit, and a model's tokenizer files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

from overnight.data.sources.download import download, remembered
from overnight.data.sources.source import SourceFile
from overnight.data.sources.web import LOG_IN, Transient, with_retries
from overnight.errors import OvernightError
from overnight.reporter import Reporter

_ADDRESS = re.compile(
    r"hf://datasets/(?P<repository>[\w.-]+/[\w.-]+)"
    r"(@(?P<revision>refs/(convert|pr)/\w+|[^/]+))?(/(?P<glob>.*))?"
)
_COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class Address:
    repository: str
    revision: str = "main"
    glob: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _ADDRESS.fullmatch(text)):
            raise OvernightError(
                f"{text} is not the address of a data set.",
                "Write hf://datasets/owner/name[@revision][/glob].",
            )
        return cls(
            found["repository"], unquote(found["revision"] or "main"), (found["glob"] or "").strip("/")
        )

    def __str__(self) -> str:
        return f"hf://datasets/{self.repository}@{self.revision}/{self.glob}".rstrip("/")

    def matches(self, path: str) -> bool:
        """As in a shell, and `**` crosses folders. A folder stands for all that is in it."""
        wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
        parts = re.split(r"(\*\*/|\*\*|\*|\?|\[!?[\w-]+\])", self.glob or "**")
        pattern = "".join(
            wildcards.get(part, part.replace("!", "^")) if number % 2 else re.escape(part)
            for number, part in enumerate(parts)
        )
        return path == self.glob or bool(re.fullmatch(f"{pattern}(/.*)?", path))


@dataclass(frozen=True)
class Listing:
    address: Address  # At a commit.
    licence: str | None
    files: dict[str, SourceFile]  # By their paths in the repository, in order.


def pins(pinned: str, name: str) -> bool:
    """Whether `pinned` may be what `name` resolved to."""
    if not (_ADDRESS.fullmatch(pinned) and _ADDRESS.fullmatch(name)):
        return False
    then, now = Address.parse(pinned), Address.parse(name)
    same_revision = then.revision == now.revision or not _COMMIT.fullmatch(now.revision)
    return same_revision and (then.repository, then.glob) == (now.repository, now.glob)


def list_dataset(address: Address, reporter: Reporter) -> Listing:
    """The Hub is asked once. After that the same address gives the same commit, without the network."""
    commit = address.revision
    head, is_fresh = remembered(f"{address.repository}@{commit}", lambda: _ask_head(address))
    if not _COMMIT.fullmatch(commit):
        commit = head["commit"]
        remembered(f"{address.repository}@{commit}", lambda: head)
        if not is_fresh:
            reporter.info(
                f"Using {address.repository} at {commit[:12]}, as before. Name a newer commit after an @."
            )
    pinned = Address(address.repository, commit, address.glob)
    folder = re.split(r"[*?\[]", address.glob)[0].rpartition("/")[0]
    tree, _ = remembered(f"{address.repository}@{commit}/{folder}/", lambda: _ask_tree(pinned, folder))
    files = {
        path: SourceFile(
            str(Address(address.repository, commit, path)),
            size,
            commit,
            f"{_endpoint()}/datasets/{address.repository}/resolve/{commit}/{quote(path)}",
            sha256,
        )
        for path, size, sha256 in sorted(tree)
        if pinned.matches(path)
    }
    if not files:
        raise OvernightError(f"No file matches {address}.", "Check the path on the data set's page.")
    return Listing(pinned, head["licence"], files)


def dataset_file(repository: str, revision: str, path: str, reporter: Reporter) -> Path:
    """One whole file of a data set, checked, and downloaded only once."""
    return download(list_dataset(Address(repository, revision, path), reporter).files[path], reporter)


def model_file(name: str, filename: str) -> Path | None:
    """A small file of the model `owner/name[@revision]`, if it has one, through the Hub's own cache."""
    import huggingface_hub
    from huggingface_hub import errors

    repository, _, revision = name.partition("@")
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", repository) or repository.endswith(".json"):
        raise OvernightError(
            f"The tokenizer {name} does not exist.",
            "Give bpe, char, a tokenizer.json, or a model on the Hub.",
        )
    with _explained(f"The model {name}"):
        kept = huggingface_hub.try_to_load_from_cache(repository, filename, revision=revision or None)
        if kept is not None:
            return Path(kept) if isinstance(kept, str) else None
        try:
            return Path(
                huggingface_hub.hf_hub_download(
                    repository, filename, revision=revision or None, endpoint=_endpoint()
                )
            )
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.LocalEntryNotFoundError as error:
            # A mirror may answer with a bare 404, which the client takes for a fault of the network.
            if getattr(getattr(error.__cause__, "response", None), "status_code", None) != 404:
                raise
            return None


def model_url(name: str, filename: str) -> str:
    repository, _, revision = name.partition("@")
    return f"{_endpoint()}/{repository}/resolve/{quote(revision or 'main', safe='')}/{filename}"


def _endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def _ask_head(address: Address) -> dict[str, Any]:
    from huggingface_hub import HfApi

    def ask() -> Any:
        with _explained(f"The data set {address}"):
            return HfApi(_endpoint()).dataset_info(address.repository, revision=address.revision, timeout=30)

    info = with_retries(ask)
    licence = info.card_data and info.card_data.get("license")
    return {
        "commit": info.sha,
        "licence": ", ".join(licence) if isinstance(licence, list) else licence or None,
    }


def _ask_tree(address: Address, folder: str) -> list[tuple[str, int, str | None]]:
    from huggingface_hub import HfApi
    from huggingface_hub.hf_api import RepoFile

    def ask() -> list[tuple[str, int, str | None]]:
        with _explained(f"The data set {address}"):
            tree = HfApi(_endpoint()).list_repo_tree(
                address.repository,
                folder or None,
                recursive=True,
                revision=address.revision,
                repo_type="dataset",
            )
            files = (each for each in tree if isinstance(each, RepoFile))
            return [(file.path, file.size, file.lfs.sha256 if file.lfs else None) for file in files]

    return with_retries(ask)


@contextmanager
def _explained(subject: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise OvernightError(f"{subject} is gated.", LOG_IN) from None
    except errors.OfflineModeIsEnabled:
        raise OvernightError(
            f"{subject} is not on this machine.", "Unset HF_HUB_OFFLINE to fetch it."
        ) from None
    except Exception as error:  # The client's errors differ between versions, with its HTTP library.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (400, 401, 403, 404):
            raise OvernightError(
                f"{subject} was not found on the Hub, or is private (HTTP {status}).",
                f"Check its name. {LOG_IN}",
            ) from None
        problem = f"HTTP {status}" if status else str(error).partition("\n")[0]
        raise Transient(
            f"{subject} cannot be fetched: {problem}", "Check the network, and try again."
        ) from None
