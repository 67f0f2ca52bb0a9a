"""Rewrite the tables of settings.md and python.md from the declarations: `python docs/generate.py`."""

import inspect
import re
from pathlib import Path

import overnight
from overnight.config import SETTINGS
from overnight.config.requests import FLAGGED

_GENERATED = re.compile(r"(?s)(?<=<!-- generated -->\n).*(?=<!-- end -->)")


def settings_table() -> list[str]:
    rows = ["| Key and flag | Default | Meaning |", "|---|---|---|"]
    for key, each in SETTINGS.items():
        names = ", ".join(f"`{name}`" for name in [key, *each.flags])
        default = each.auto or ("" if each.default in (None, [], "") else str(each.default).lower())
        rows.append(f"| {names} | {default} | {each.help.removesuffix('.')} |")
    return rows


def functions_table() -> list[str]:
    rows = ["| Function | Does |", "|---|---|"]
    for name in filter(str.islower, dir(overnight)):
        function = getattr(overnight, name)
        parameters = inspect.signature(function).parameters
        hidden = {"reporter", *(FLAGGED if "settings" in parameters else ())}
        words = [
            f"{each.name}=" if each.kind is each.KEYWORD_ONLY else each.name
            for each in parameters.values()
            if each.kind is not each.KEYWORD_ONLY or each.name not in hidden
        ]
        if (hidden - {"reporter", "sources"}) & parameters.keys():
            words.append("...")
        summary = re.split(r"[.:]\s", function.__doc__)[0]
        rows.append(f"| `{name}({', '.join(words)})` | {summary} |")
    return rows


def pages() -> dict[Path, str]:
    """Return each page as it should be."""
    docs = Path(__file__).parent
    tables = {docs / "settings.md": settings_table(), docs / "python.md": functions_table()}
    return {
        path: "\n".join(["", *rows, "", ""]).join(_GENERATED.split(path.read_text("utf-8")))
        for path, rows in tables.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
