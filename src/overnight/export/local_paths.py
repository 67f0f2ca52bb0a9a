"""An export gets published, so it names no folder of this machine, or of the one that its base came from."""

import json
import re
from pathlib import Path
from typing import Any

from overnight.files import escaped
from overnight.run import read_record

_ABSOLUTE = r"(?:file://|~)?(?:/[^/\n]+){2,}/?|(?:[A-Za-z]:|\\)[\\/][^\n]+"
_IN_CARD = re.compile(rf"""^\s*(?:- |[\w-]+: )+['"]?({_ABSOLUTE})$""", re.MULTILINE)
# These hold a model's words, which may look like paths.
_WORDS = re.compile(r"(.*_)?(tokens?|template|strings)|added_tokens_decoder")


def public_name(source: str) -> str:
    """Drop local folders and an address's secrets from a source's name."""
    if Path(source).is_absolute() or re.fullmatch(_ABSOLUTE, source):
        return escaped(re.split(r"[\\/]", source.rstrip("\\/"))[-1])
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", source) if source.startswith("http") else source


def remove_local_paths(folder: Path) -> None:
    """Clean the files that were copied from a base, where other programs have noted what they loaded."""
    for path in [*folder.glob("*config.json"), *folder.glob("special_tokens_map.json")]:
        values = read_record(path, dict)
        if (public := _without_paths(values)) != values:
            path.write_text(json.dumps(public, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    if (card := folder / "README.md").exists():
        text = card.read_text("utf-8", errors="surrogateescape")
        header = text.partition("\n---")[0] if text.startswith("---") else ""
        for name in sorted({each.rstrip("'\" ") for each in _IN_CARD.findall(header)}, key=len, reverse=True):
            text = text.replace(name, public_name(name))
            card.write_text(text, "utf-8", errors="surrogateescape")


def _without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: each if _WORDS.fullmatch(key) else _without_paths(each)
            for key, each in value.items()
            if _WORDS.fullmatch(key) or not _is_path(each)
        }
    return (
        [_without_paths(each) for each in value if not _is_path(each)] if isinstance(value, list) else value
    )


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(rf"{_ABSOLUTE}|/\w[^/\n]*", value))
