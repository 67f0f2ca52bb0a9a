"""Jupyter notebooks: their prose, and their code in Markdown's fences."""

import json
import re
from collections.abc import Iterator

from overnight.data.extraction.decoding import decode, read_all
from overnight.data.extraction.faults import DAMAGED, Unreadable
from overnight.data.formats import notes
from overnight.data.formats.opened import Opened
from overnight.data.formats.text import without_front_matter

_INLINE_IMAGE = re.compile(
    r"""!\[[^\[\]]*\]\((?:data|attachment):[^()]*\)|<img\s[^<>]*src=["']data:[^<>]*>"""
)


def read(file: Opened) -> Iterator[str]:
    notebook = json.loads(decode(read_all(file), None, "utf-8"))
    if not isinstance(notebook, dict) or not {"cells", "worksheets"} & notebook.keys():
        raise Unreadable(DAMAGED, "it has no cells")
    metadata = notebook.get("metadata", {})
    language = metadata.get("kernelspec", {}).get("language") or metadata.get("language_info", {}).get("name")
    texts: list[str] = []
    for sheet in notebook.get("worksheets", [notebook]):  # Before nbformat 4, cells lay in worksheets.
        for cell in sheet["cells"]:
            file.note(notes.OUTPUTS, count=len(cell.get("outputs") or []))
            text = "".join(cell.get("source") or cell.get("input") or "").replace("\r\n", "\n")
            if cell["cell_type"] != "code":
                text = _INLINE_IMAGE.sub("", text if texts else without_front_matter(text, file))
            if text := text.strip("\n").rstrip():
                texts.append(f"```{language or ''}\n{text}\n```" if cell["cell_type"] == "code" else text)
    yield "\n\n".join(texts)
