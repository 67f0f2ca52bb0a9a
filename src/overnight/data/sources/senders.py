"""Whose mail a source holds, and whether `data.sender` names any of them."""

from collections import Counter
from collections.abc import Collection, Iterable

from overnight.errors import OvernightError, shell_command

_MOST_SHOWN = 5


class Senders:
    def __init__(self, chosen: list[str] | None) -> None:
        self._chosen = chosen or []
        self._by_file: dict[str, list[tuple[str, str, int]]] = {}

    def record(self, file_name: str, senders: list[tuple[str, str, int]]) -> None:
        """Record each address and name in a file that has been read, with the characters of its mail."""
        self._by_file[file_name] = senders

    def warnings(self, file_names: Collection[str]) -> list[str]:
        if not (shares := self._shares(file_names)):
            return []
        if absent := self._absent(self._by_file):
            return [f"No mail that was read is from {' or '.join(absent)}. {_described(shares)}"]
        if self._chosen or len(shares) == 1:
            return []
        return [f"{_described(shares)} All of it is learned. To take one sender's alone, {_advice(shares)}"]

    def refuse_none_chosen(self, file_names: list[str]) -> None:
        """Refuse the chosen senders, if all this mail has been read and none of it is theirs."""
        is_read = all(name in self._by_file for name in file_names)
        shares = self._shares(file_names) if self._chosen and is_read else None
        if shares and self._absent(file_names) == self._chosen:
            raise OvernightError(
                f"No mail is from {' or '.join(self._chosen)}. {_described(shares)}",
                f"Give a whole address or name: for example, {_advice(shares)}",
            )

    def _absent(self, file_names: Iterable[str]) -> list[str]:
        known = {each for name in file_names for sender in self._by_file[name] for each in sender[:2]}
        return [sender for sender in self._chosen if sender not in known]

    def _shares(self, file_names: Iterable[str]) -> Counter[str]:
        shares: Counter[str] = Counter()
        for name in file_names:
            for address, _, count in self._by_file.get(name, []):
                shares[address] += count
        return +shares


def _described(shares: Counter[str]) -> str:
    shown = shares.most_common(_MOST_SHOWN)
    if others := len(shares) - len(shown):
        shown.append((f"{others:,} more", shares.total() - sum(count for _, count in shown)))
    each = (f"{address or 'no sender'} {count / shares.total():.0%}" for address, count in shown)
    return f"The mail's text is from {', '.join(each)}."


def _advice(shares: Counter[str]) -> str:
    address = next((address for address, _ in shares.most_common() if address), "ADDRESS")
    return f"add {shell_command('--sender', address)}"
