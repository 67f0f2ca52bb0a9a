"""A `Tail` follows a file of lines that grows, and that is sometimes cut back."""

from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path


@dataclass(frozen=True)
class Tail:
    """A reader's place, with the line before it, since a file that was cut back grows again."""

    offset: int = 0
    last_line: bytes = b""

    def read(self, path: Path, about: int = -1) -> tuple[list[bytes], "Tail", bool]:
        """Return the next whole lines (`about` that many bytes), the place after them, and whether it rewound.

        It rewinds to the start of the file if the lines that were read before are no longer all there.
        """
        try:
            with path.open("rb") as file:
                file.seek(self.offset - len(self.last_line))
                rewound = file.read(len(self.last_line)) != self.last_line
                start = Tail() if rewound else self
                file.seek(start.offset)
                # A line without its end is being written, or was cut short by a crash.
                lines = list(takewhile(lambda line: line.endswith(b"\n"), file.readlines(about)))
        except FileNotFoundError:
            return [], Tail(), self.offset > 0
        return lines, Tail(start.offset + sum(map(len, lines)), lines[-1]) if lines else start, rewound
