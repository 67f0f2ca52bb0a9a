"""The ZIP archives that Word files and e-books are. Members are only ever read into memory."""

import io
import posixpath
import zipfile
from typing import Any
from urllib.parse import unquote

from lxml import etree

from overnight.data.extraction.decoding import read_all
from overnight.data.extraction.faults import DAMAGED, LOCKED, NESTED, TOO_LARGE, Unreadable, require_small
from overnight.data.formats.kinds import is_compressed
from overnight.data.formats.opened import Opened

# No entity is expanded and no DTD is loaded, so nothing in a member can lead to another file or address.
_PARSER = etree.XMLParser(
    resolve_entities=False, load_dtd=False, no_network=True, remove_comments=True, remove_pis=True
)


class Archive:
    def __init__(self, file: Opened) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(read_all(file)) if is_compressed(file.name) else file.raw)
        self._members = {
            member.filename.replace("\\", "/").lower(): member for member in self._zip.infolist()
        }

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._members

    def check_size(self, names: list[str]) -> None:
        """Refuse these members before any is unpacked, if together they are over the limit."""
        require_small(sum(self._member(name).file_size for name in names))

    def read(self, name: str) -> bytes:
        self.check_size([name])
        with self._zip.open(member := self._member(name)) as stream:
            # Asking for the stated size bounds the work, even where that size is a lie.
            return stream.read(member.file_size + 1)

    def xml(self, name: str) -> Any:
        try:
            return etree.fromstring(self.read(name), _PARSER)
        except etree.XMLSyntaxError as error:
            if "HUGE" not in str(error):  # libxml2 names this option where a sound file is over its limits.
                raise
            raise Unreadable(NESTED if "depth" in str(error) else TOO_LARGE) from None

    def _member(self, name: str) -> zipfile.ZipInfo:
        if name not in self:
            raise Unreadable(DAMAGED, f"it lacks {name}")
        member = self._members[name.lower()]
        if member.flag_bits & 1:
            raise Unreadable(LOCKED)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Unreadable(DAMAGED, "its compression is not the format's")
        return member


def linked(origin: str, link: str) -> str:
    """Return the member that a link in the member `origin` names."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(origin), unquote(link))).lstrip("/")
