"""`questions`."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from overnight.api.options import command, listed
from overnight.config import DataSettings
from overnight.config.requests import QuestionsRequest
from overnight.data.formats.kinds import is_compressed, kind_of
from overnight.errors import OvernightError
from overnight.files import file_sha256, write_text
from overnight.teaching.journal import Journal
from overnight.teaching.opening import check_teacher, open_teacher
from overnight.teaching.reading import read_passages, resolve_documents
from overnight.teaching.rows import rows_text
from overnight.teaching.writing import ROUNDS, write_rows


@dataclass(frozen=True)
class QuestionsResult:
    path: str
    passages: int
    conversations: int
    kinds: dict[str, int]
    """The conversations of each kind: `document`, `original`, `fallback`, `declined` and `general`."""


@command(QuestionsRequest)
def questions(request: QuestionsRequest) -> QuestionsResult:
    out, reporter = Path(request.out).expanduser(), request.reporter
    if kind_of(out.name) != "json" or is_compressed(out.name) or out.is_dir():
        raise OvernightError(
            f"--out is a file of JSON Lines, and {out} is none.", "Give a name that ends in .jsonl"
        )
    journal = out.with_name(f".{out.name}.journal")
    _refuse_to_overwrite(out, journal)
    check_teacher(str(request.teacher), request.teacher_model)
    settings = DataSettings(
        sources=listed(request.sources),
        encoding=request.encoding or "utf-8",
        text_field=request.text_field,
        conversations=request.conversations or None,
    )
    passages = read_passages(resolve_documents(settings, reporter), reporter)
    with open_teacher(str(request.teacher), request.teacher_model, reporter) as teacher:
        rows = write_rows(passages, teacher, journal, reporter, rounds=request.rounds or ROUNDS)
    text = rows_text(rows)
    _refuse_to_overwrite(out, journal)  # Writing the questions may have taken hours.
    Journal(journal).add(hashlib.sha256(text.encode()).hexdigest(), out.name)
    write_text(out, text)
    return QuestionsResult(str(out), len(passages), len(rows), dict(Counter(row.kind for row in rows)))


def _refuse_to_overwrite(out: Path, journal: Path) -> None:
    """The journal has the checksum of each file that was written from it."""
    if out.exists() and out.stat().st_size and file_sha256(out) not in Journal(journal).entries:
        raise OvernightError(
            f"{out} has been edited, or was not written by this command.", "Give another --out, or delete it."
        )
