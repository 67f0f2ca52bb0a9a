"""Korean has spaces between its words, and yet a line may end after any syllable."""

import re
from collections.abc import Iterable

# It ends a line on which no space was drawn after the last syllable, until the lines have been joined.
OPEN_END = "\ufdd0"

_OPEN = re.compile(f"([가-힣]*){OPEN_END}(?: (?=([가-힣]+)))?")
# No word begins with these particles and endings.
_ENDING = re.compile("[을를는은의에가고며다요]|에[서는게도]|으로|습?니다|[었았했였]다|부터|까지|들[이은을의]")
_FINISHED = re.compile(".[을를는은의에고며면]$|.(에서|으로|부터|까지)$")


def line_end(line: str) -> str:
    """Return the mark for a line that ends in a syllable, as it is drawn."""
    return OPEN_END if "가" <= line.rstrip("\r")[-1] <= "힣" else ""


def close_split_words(text: str, lines: Iterable[str]) -> str:
    """Remove the space from each word that a line's end split. `text` was joined from these `lines`."""
    if OPEN_END not in text:
        return text
    # Some files draw the space at a line's end, and so say where a word ends.
    draws_spaces = 10 * sum("가" <= line[-1] <= "힣" for line in lines) > text.count(OPEN_END)
    words = set(re.findall("[가-힣]+", _OPEN.sub(" ", text)))
    stems = {word[:length] for word in words for length in range(2, len(word) + 1)}

    def is_split(head: str, tail: str) -> bool:
        return bool(_ENDING.fullmatch(tail)) or (head + tail[0] in stems and head not in words)

    # Other files are set to keep words whole, and then show no split one.
    pairs = [pair for pair in _OPEN.findall(text) if pair[1]]
    splits_words = 10 * sum(is_split(*pair) for pair in pairs) > len(pairs)

    def mended(found: re.Match[str]) -> str:
        head, tail = found.groups()
        if not tail or draws_spaces or is_split(head, tail):
            return head
        return head if splits_words and not (head in words or _FINISHED.search(head)) else f"{head} "

    return _OPEN.sub(mended, text)
