"""A file being read: its bytes decompressed, its text decoded, and what was left out of it."""

import bz2
import codecs
import gzip
import io
import lzma
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from overnight.data.formats import notes
from overnight.data.formats.kinds import TABLES, is_binary_document, kind_of, not_text, suffix_of
from overnight.data.parallel import Workers
from overnight.errors import OvernightError

MAX_RECORD = 100_000_000
_CHUNK_BYTES = 1 << 20
_HEAD_BYTES = 1024
_CONTROL = re.compile("[\0-\x08\x0b\x0e-\x1a\x1c-\x1f]")
_BINARY = {
    "a NumPy array": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x02-\x05][\x95}\]c(]",
    "a file of model weights": rb'GGUF|.{4}\0{4}\{"',
    "an HDF5 file": rb"\x89HDF",
    "an SQLite database": rb"SQLite format 3",
    "a Parquet file": rb"PAR1",
    "a picture": rb"\x89PNG|\xff\xd8\xff|GIF8|II\*\0|MM\0\*|RIFF.{4}WEBP",
    "sound or video": rb"ID3|OggS|fLaC|RIFF|.{4}ftyp|\x1aE\xdf\xa3",
    "an old Office file": rb"\xd0\xcf\x11\xe0",
    "an archive": rb"PK\x03\x04|7z\xbc\xaf|Rar!|.{257}ustar",
    "a program": rb"\x7fELF|MZ.\0|\xcf\xfa\xed\xfe",
}
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body|error)\b", re.I)
_FENCE = re.compile(rb"(\xef\xbb\xbf)?\s*```[\w ]*[\r\n]")


class _KeptOpen:
    """The wrapper shields a file from pyarrow, which closes it although it may have to be read again."""

    closed = False

    def __init__(self, raw: Any) -> None:
        self.read = raw.read

    def close(self) -> None:
        pass


@dataclass
class Opened:
    name: str
    raw: Any  # A seekable binary file.
    encoding: str = "utf-8"
    text_fields: Sequence[str] = ()
    workers: Workers | None = None  # Threads that a reader may use.
    findings: notes.Findings = field(default_factory=dict)
    # Each document is a conversation, or a preference pair. None: text, unless that loses much.
    conversations: bool | Literal["preferences"] | None = False
    assistant: str | None = None  # Whom to imitate in a messenger's log.
    keep_markup: bool = False
    as_markdown: bool = False  # Extracted text keeps its headings, lists and tables marked.
    tally: notes.Tally = field(default_factory=notes.Tally)

    @property
    def is_undecided(self) -> bool:
        """Tell whether nobody has said how to read the file, so that a reading that loses much is refused."""
        return self.conversations is None and not self.text_fields

    def note(self, note: notes.Note, example: str = "", count: int = 1) -> None:
        notes.add(self.findings, note, example, count)

    def warnings(self) -> str:
        said = notes.messages({self.name: self.findings})
        return " ".join(message for message, is_warning in said if is_warning)

    def start(self) -> bytes:
        self.raw.seek(0)
        start = self.raw.read(512)
        self.raw.seek(0)
        return start

    def decompressed(self) -> Any:
        start = self.start()
        if start.startswith(b"\x1f\x8b"):
            return gzip.open(self.raw)
        if re.match(rb"BZh\d(1AY&SY|\x17rE8P)", start):
            return bz2.open(self.raw)
        if start.startswith(b"\xfd7zXZ\0"):
            return lzma.open(self.raw)
        if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", start):
            import pyarrow

            return pyarrow.CompressedInputStream(_KeptOpen(self.raw), "zstd")
        return self.raw

    def chunks(self) -> Iterator[str]:
        """Yield the text without a byte-order mark, and with every kind of line end as a newline."""
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self.encoding)(), translate=True)
        stream, offset = self.decompressed(), 0
        while True:
            block = stream.read(_CHUNK_BYTES)
            if not offset and block.startswith(codecs.BOM_UTF8) and not self.encoding.startswith("utf-8"):
                raise OvernightError(
                    f"{self.name} begins with the byte-order mark of UTF-8, so it is not {self.encoding}.",
                    "--encoding holds for all files: save the others as UTF-8 too, and leave it out.",
                )
            if not offset:
                self._refuse_binary(block[:_HEAD_BYTES])
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeError as error:
                behind = (
                    len(error.object) - error.start if isinstance(error, UnicodeDecodeError) else len(block)
                )
                raise self._undecodable(f"the byte at offset {offset + len(block) - behind}") from None
            yield text if offset else text.removeprefix("\ufeff")
            if not block:
                return
            offset += len(block)

    def non_empty(self, texts: Iterable[bytes | None]) -> Iterator[bytes]:
        for text in texts:
            if text and not text.isspace():
                if len(text) > MAX_RECORD:
                    raise self.too_long("A record")
                yield text
            else:
                self.note(notes.EMPTY)

    def too_long(self, subject: str) -> OvernightError:
        return OvernightError(
            f"{subject} in {self.name} is over the limit of {MAX_RECORD // 10**6} MB.",
            "Split it, or save it as a plain text file, which may have any size.",
        )

    def _refuse_binary(self, head: bytes) -> None:
        """Latin-1 decodes any bytes, and UTF-16 nearly any, so decoding alone proves nothing."""
        is_token_file = suffix_of(self.name) in ("bin", "idx", "tok", "npy")
        if _reads_as_text(head, self.encoding, is_token_file):
            return
        wide = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
        what = next((what for what, signature in _BINARY.items() if re.match(signature, head, re.S)), None)
        fitting = [name for name in wide if _is_wide_text(head, name)]
        if not what and not is_token_file and fitting:
            marked = [name[:6] for name in reversed(wide) if head.startswith("\ufeff".encode(name))]
            raise self._undecodable(f"the zero bytes from offset {head.find(0)}", marked[:1] or fitting)
        if not what and is_token_file:
            what = "a binary file, probably of token ids such as nanoGPT's train.bin"
        raise OvernightError(
            f"{self.name} is {what or 'a binary file'}, not text.",
            "Give the text that it was made from: token ids mean nothing without their tokenizer."
            if is_token_file
            else "Export its text as plain text, CSV or JSON Lines, and give that.",
        )

    def _undecodable(
        self, what: str, likely: Sequence[str] = ("cp1252", "latin-1", "utf-16", "utf-8")
    ) -> OvernightError:
        others = [name for name in likely if codecs.lookup(name).name != codecs.lookup(self.encoding).name]
        if not self.encoding.startswith(("utf-8", "ascii")) or not others:
            remedy = f"Check which encoding it has ({' or '.join(others) or 'another'}, perhaps), or save it as UTF-8."
        else:
            remedy = f"If it is text, name its encoding with --encoding (such as {' or '.join(others)})."
        return OvernightError(
            f"{self.name} is not {self.encoding.upper()} text: see {what}.",
            f"{remedy} --encoding holds for all files: if the others differ, save this one as they are.",
        )


def _reads_as_text(head: bytes, encoding: str, is_suspect: bool) -> bool:
    """Text may have a few kinds of control character, as separators or colours."""
    try:
        text = head.decode(encoding, errors="replace")
    except UnicodeError:
        return True  # Decoding it in earnest says why.
    controls = _CONTROL.findall(text)
    return not controls or not (is_suspect or text.count("\0", 0, 512) > 1 or len(set(controls)) > 8)


def _is_wide_text(head: bytes, encoding: str) -> bool:
    text = head.decode(encoding, errors="replace")
    return bool(re.search("[ -~\n]", text)) and "\ufffd" not in text[:-1] and not _CONTROL.search(text)


def check_file_signature(name: str, start: bytes, *, may_be_markup: bool) -> None:
    """Refuse a file whose first bytes show a Git LFS pointer, a web page or a format that is not text."""
    if start.startswith(b"version https://git-lfs"):
        raise OvernightError(f"{name} is a Git LFS pointer, not the data.", "Fetch it with `git lfs pull`.")
    for suffix, signature in {"pdf": b"%PDF-", "zip": b"PK\x03\x04", "rtf": b"{\\rtf1"}.items():
        if start.startswith(signature) and not is_binary_document(name):
            raise not_text(name, suffix)
    if kind_of(name) in TABLES and _FENCE.match(start):
        raise OvernightError(
            f"{name} is inside a Markdown code fence.", "Remove the lines of ``` above and below the data."
        )
    if not may_be_markup and _WEB_PAGE.match(start):
        raise OvernightError(
            f"{name} is a web page, not the data: perhaps an error or a login page.",
            "Check the address in a browser, and fetch it again.",
        )
