"""A teacher on our engine. The examples are read once, each passage once a round, and the batch is kept full."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from overnight.models.answering import PromptTooLong, Reply, require_chat
from overnight.models.device import return_freed_memory
from overnight.models.engine import MAX_ROWS, Engine
from overnight.models.generation import Sampling
from overnight.teaching.outline import QUESTION_MARKS
from overnight.teaching.teachers import Prompt, Replies, Teacher, is_past

_TEMPERATURE, _MIN_P = 0.85, 0.08
_AVOIDING = 8.0  # In logits. A word that nothing can replace is still written.
_PIECE_LETTERS = 5


class _Question(Reply):
    avoided: list[int]

    def take(self, logits: np.ndarray) -> None:
        logits = logits.copy()
        logits[self.avoided] -= _AVOIDING
        super().take(logits)


@dataclass
class _Asked:
    prompt: Prompt
    rows: list[Reply]
    added: int = 1


class LocalTeacher(Teacher):
    def __init__(self, name: str) -> None:
        path = Path(name).expanduser()
        super().__init__(str(path.resolve()) if path.exists() else name)
        self._engine: Engine | None = None

    def close(self) -> None:
        self._engine = None
        return_freed_memory()

    def replies(self, prompts: Iterable[Prompt], deadline: float | None) -> Replies:
        engine = self._engine = self._engine or Engine.load(self.name)
        require_chat(engine.tokenizer, self.name)
        waiting, running, is_primed = iter(prompts), deque[_Asked](), False
        try:
            while not is_past(deadline):
                # A row can copy only what another has read. So the first goes alone, and the others follow it.
                for asked in running:
                    if asked.rows[0].ids or asked.rows[0].has_ended():
                        for row in asked.rows[asked.added :]:
                            engine.add([row])
                        asked.added, is_primed = len(asked.rows), True
                room = MAX_ROWS - sum(not row.has_ended() for asked in running for row in asked.rows)
                if room > 0 and (is_primed or not running) and (prompt := next(waiting, None)):
                    try:
                        running.append(_Asked(prompt, self._rows(engine, prompt)))
                        engine.add(running[-1].rows[:1])
                    except PromptTooLong:
                        self.failures["too long for its context"] += 1
                    continue
                if not running:
                    return
                engine.step()
                for asked in [each for each in running if all(row.has_ended() for row in each.rows)]:
                    running.remove(asked)
                    yield asked.prompt, self._text(engine, asked)
        finally:
            engine.cancel([row for asked in running for row in asked.rows])

    def _rows(self, engine: Engine, prompt: Prompt) -> list[Reply]:
        variables = {"enable_thinking": False}
        rows: list[Reply] = []
        # A row writes one line, so it is shown one of each example's. Every row has to attend to all of them.
        shown = [
            each | {"content": each["content"].partition("\n")[0]} if each["role"] == "assistant" else each
            for each in prompt.messages
        ]
        for start, words in prompt.lines:
            messages = [*shown, {"role": "assistant", "content": start}]
            sampling = Sampling(prompt.line_tokens, _TEMPERATURE, min_p=_MIN_P, seed=prompt.seed + len(rows))
            row = _Question(engine, messages, sampling, ("\n", *QUESTION_MARKS), variables)
            row.avoided = [token for word in words for token in _first_tokens(engine, word)]
            rows.append(row)
        return rows

    def _text(self, engine: Engine, asked: _Asked) -> str:
        """A question keeps the mark that stopped it."""
        decode = engine.tokenizer.decode
        return "\n".join(
            start + decode(row.prompt_ids[-1:] + row.ids).removeprefix(decode(row.prompt_ids[-1:])).rstrip()
            for (start, _), row in zip(asked.prompt.lines, asked.rows, strict=True)
        )


def _first_tokens(engine: Engine, word: str) -> list[int]:
    """Return the tokens that begin a word's usual forms. Kept from a short piece of one, a model misspells it."""
    forms = {word, word.title(), word.removesuffix("s"), f"{word}s"}
    encoded = (engine.tokenizer.backend.encode(f" {form}", add_special_tokens=False).ids for form in forms)
    return [
        ids[0] for ids in encoded if len(ids) == 1 or len(engine.tokenizer.decode(ids[:1])) > _PIECE_LETTERS
    ]
