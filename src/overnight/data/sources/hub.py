"""The Hugging Face Hub, through `huggingface_hub`: a data set's files at a commit, and a model's files."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

import huggingface_hub  # It loads its parts only when they are used.

from overnight.data.sources.answers import answer_path, current_answer, fixed_answer
from overnight.data.sources.source import SourceFile
from overnight.data.sources.web import is_offline, status_of, with_retries
from overnight.errors import OvernightError
from overnight.reporter import Reporter

_ADDRESS = re.compile(
    r"hf://datasets/(?P<repository>[\w.-]+/[\w.-]+)"
    r"(@(?P<revision>refs/(convert|pr)/\w+|[^/]+))?(/(?P<glob>.*))?"
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_HIDDEN = "*" * 64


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
        """Match `path` as a shell does, where `**` crosses folders. A folder stands for all that is in it."""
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
    """Return whether `pinned` may be what `name` resolved to."""
    if not (_ADDRESS.fullmatch(pinned) and _ADDRESS.fullmatch(name)):
        return False
    then, now = Address.parse(pinned), Address.parse(name)
    same_revision = then.revision == now.revision or not _COMMIT.fullmatch(now.revision)
    return same_revision and (then.repository, then.glob) == (now.repository, now.glob)


def list_dataset(address: Address, reporter: Reporter) -> Listing:
    """List the files. A branch is looked up each time, and a commit needs the network only once."""
    subject, commit = f"The data set {address}", address.revision

    def fetched(key: str, fetch: Callable[[], Any]) -> Any:
        return fixed_answer(key, lambda: with_retries(subject, fetch, reporter))

    key = f"{address.repository}@{commit}"
    if _COMMIT.fullmatch(commit):
        head = fetched(key, lambda: _fetch_info(address))
    else:
        head = current_answer(key, subject, lambda: _fetch_info(address), itemgetter("commit"), reporter)
        commit = head["commit"]
        fixed_answer(f"{address.repository}@{commit}", lambda: head)
    pinned = Address(address.repository, commit, address.glob)
    folder = re.split(r"[*?\[]", address.glob)[0].rpartition("/")[0]
    key = f"{address.repository}@{commit}/{folder}/"
    # A gated data set hides its checksums until the user has access, so such a listing is asked for again.
    if answer_path(key).exists() and _HIDDEN in answer_path(key).read_text("utf-8"):
        answer_path(key).unlink(missing_ok=True)
    tree = fetched(key, lambda: _fetch_tree(pinned, folder))
    files = {
        path: SourceFile(
            str(Address(address.repository, commit, path)),
            size,
            commit,
            f"{_endpoint()}/datasets/{address.repository}/resolve/{commit}/{quote(path)}",
            None if sha256 == _HIDDEN else sha256,
        )
        for path, size, sha256 in sorted(tree)
        if pinned.matches(path)
    }
    if not files:
        raise OvernightError(f"No file matches {address}.", "Check the path on the data set's page.")
    return Listing(pinned, head["licence"], files)


def download_file(file: SourceFile, folder: Path, on_progress: Callable[[float], None]) -> Path:
    """Download one file of a listing into `folder`."""
    from huggingface_hub.utils import tqdm

    class Progress(tqdm):
        furthest = 0  # Xet keeps two bars, of bytes received and of bytes written.

        def __init__(self, **_: Any) -> None:
            super().__init__(disable=True)

        def update(self, n: float | None = 1) -> None:
            self.n += n
            Progress.furthest = max(Progress.furthest, self.n)
            on_progress(Progress.furthest)

    address = Address.parse(file.name)
    return Path(
        huggingface_hub.hf_hub_download(
            address.repository,
            address.glob,
            repo_type="dataset",
            revision=address.revision,
            endpoint=(file.url or "").partition(f"/datasets/{address.repository}/resolve/")[0],
            local_dir=folder,
            tqdm_class=Progress,
        )
    )


def is_model_name(name: str) -> bool:
    """Tell whether a name has the form `[owner/]name[@revision]`, and so may be on the Hub."""
    repository = name.partition("@")[0]
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", repository)) and not repository.endswith(".json")


def model_file(name: str, filename: str) -> Path | None:
    """Return a file of the model `owner/name[@revision]`, if it has one, through the Hub's own cache."""
    from huggingface_hub import errors

    repository, _, revision = name.partition("@")
    if not is_model_name(name):
        raise OvernightError(
            f"The tokenizer {name} does not exist.",
            "Give bpe, char, a tokenizer.json, or a model on the Hub.",
        )

    def fetch() -> Path | None:
        kept = huggingface_hub.try_to_load_from_cache(repository, filename, revision=revision or None)
        if kept is not None and (_COMMIT.fullmatch(revision) or not isinstance(kept, str)):
            return Path(kept) if isinstance(kept, str) else None
        try:  # For a branch, the library asks the Hub, and offline takes what it has.
            return Path(
                huggingface_hub.hf_hub_download(
                    repository, filename, revision=revision or None, endpoint=_endpoint()
                )
            )
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.LocalEntryNotFoundError as error:
            # A mirror may answer with a bare 404, which the client takes for a fault of the network.
            if status_of(error.__cause__) != 404:
                raise
            return None

    return with_retries(f"The model {name}", fetch, Reporter())


def model_filenames(name: str, reporter: Reporter) -> list[str] | None:
    """List the files at the top of the model `owner/name@commit`. Offline, only an earlier answer is known."""
    repository, _, commit = name.partition("@")

    def fetch() -> list[str] | None:
        try:
            tree = huggingface_hub.HfApi(_endpoint()).list_repo_tree(repository, revision=commit)
            return [each.path for each in tree if isinstance(each, huggingface_hub.RepoFile)]
        except Exception as error:
            if not is_offline(error):
                raise
            return None

    return fixed_answer(f"model {name}", lambda: with_retries(f"The model {name}", fetch, reporter))


def model_url(name: str, filename: str) -> str:
    repository, _, revision = name.partition("@")
    return f"{_endpoint()}/{repository}/resolve/{quote(revision or 'main', safe='')}/{filename}"


def _endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def _fetch_info(address: Address) -> dict[str, Any]:
    api = huggingface_hub.HfApi(_endpoint())
    info = api.dataset_info(address.repository, revision=address.revision, timeout=30)
    licence = info.card_data and info.card_data.get("license")
    return {
        "commit": info.sha,
        "licence": ", ".join(licence) if isinstance(licence, list) else licence or None,
    }


def _fetch_tree(address: Address, folder: str) -> list[tuple[str, int, str | None]]:
    tree = huggingface_hub.HfApi(_endpoint()).list_repo_tree(
        address.repository, folder or None, recursive=True, revision=address.revision, repo_type="dataset"
    )
    files = (each for each in tree if isinstance(each, huggingface_hub.RepoFile))
    return [(file.path, file.size, file.lfs.sha256 if file.lfs else None) for file in files]
