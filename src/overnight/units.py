"""Durations, counts and sizes as people write them: `8h`, `2B`, `1.5 GB`."""

import re
from decimal import Decimal

_NUMBER = r"(?:\d{1,99}(?:\.\d{0,18})?|\.\d{1,18})"
_SECONDS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
}
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_LARGEST_COUNT = 2**63 - 1  # numpy and torch count in 64 bits.


def parse_duration(text: str) -> float:
    """Return the seconds in `90s`, `30m`, `1.5h` or `1h30m`. A bare number is refused: it could be any of these."""
    part = rf"({_NUMBER}) ?([a-z]+) ?"
    plain = " ".join(text.lower().split())
    parts = re.findall(part, plain)
    if not re.fullmatch(f"(?:{part})+", plain) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration; give a number and a unit, such as 90s, 30m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def parse_count(text: str) -> int:
    """Return the whole number in `2000`, `32,768`, `1e6`, `500k` or `1.5B`."""
    plain = text.strip().lower().replace("_", "")
    if re.fullmatch(r"\d{1,3}(,\d{3})+", plain):
        plain = plain.replace(",", "")
    match = re.fullmatch(rf"(-?{_NUMBER}(?:e\+?\d{{1,3}})?)\s*([kmbgt]?)", plain)
    # Much of the world writes thirty-two thousand as 32.000.
    unclear = re.fullmatch(r"\d+\.\d{3}", plain)
    if match is None or unclear or (count := Decimal(match[1]) * _MULTIPLES[match[2]]) != int(count):
        raise ValueError(f"{text!r} is not a whole number, such as 2000, 500k, 30M or 2B")
    if abs(count) > _LARGEST_COUNT:
        raise ValueError(f"{text!r} is too large: the largest number is about {_LARGEST_COUNT:.0e}")
    return int(count)


def parse_bytes(text: str) -> int:
    """Bytes in `4000`, `500k`, `2MB` or `1.5 GiB`."""
    match = re.fullmatch(r"(.*?) *(?:([kmgt])(i?))?(?:b|bytes?)?", text.strip().lower())
    try:
        if match and match[3]:
            return round(float(Decimal(match[1])) * 1024 ** ("kmgt".index(match[2]) + 1))
        return parse_count(match[1] + (match[2] or "") if match else text)
    except (ValueError, ArithmeticError):
        raise ValueError(f"{text!r} is not a size, such as 500k or 2MB") from None


def format_duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def duration_as_typed(seconds: float) -> str:
    """Return the duration as one would give it to `--time`: exact, and without parts that are zero."""
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    parts = zip((*divmod(minutes, 60), milliseconds / 1000), "hms", strict=True)
    return "".join(f"{amount:g}{unit}" for amount, unit in parts if amount) or "0s"


def format_count(count: float) -> str:
    return _with_prefix(count, ["", "k", "M", "B", "T"])


def format_amount(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_epochs(epochs: float) -> str:
    number = f"{epochs:,.0f}" if epochs >= 100 else f"{epochs:.3g}"
    return f"{number} epoch{'s' * (number != '1')}"


def format_bytes(size: float) -> str:
    return _with_prefix(size, [" bytes", " kB", " MB", " GB", " TB"])


def format_dollars(dollars: float) -> str:
    return f"${dollars:,.{0 if dollars >= 999.5 else 3 if 0 < dollars < 0.1 else 2}f}"


def _with_prefix(value: float, names: list[str]) -> str:
    for name in names[:-1]:
        if value < 999.5:
            return f"{value:.3g}{name}"
        value /= 1000
    return f"{value:,.1f}{names[-1]}"
