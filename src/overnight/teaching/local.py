"""A teacher on our engine. The examples are read once, each passage once a round, and the batch is kept full."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np

from overnight.data.tokenizer.examples import without_thought
from overnight.models.answering import PromptTooLong, Reply, require_chat
from overnight.models.device import return_freed_memory
from overnight.models.engine import MAX_ROWS, Engine
from overnight.models.generation import Sampling
from overnight.teaching.outline import QUESTION_MARKS
from overnight.teaching.teachers import Prompt, Replies, Teacher, is_past

_TEMPERATURE, _MIN_P = 0.9, 0.05
_AVOIDING = 8.0  # In logits. A word that nothing can replace is still written.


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
        if not prompt.starts:
            return [Reply(engine, prompt.messages, Sampling(prompt.max_tokens, 0), variables=variables)]
        rows: list[Reply] = []
        for start, words in zip_longest(prompt.starts, prompt.avoided, fillvalue=""):
            messages = [*prompt.messages, {"role": "assistant", "content": start}]
            sampling = Sampling(prompt.max_tokens, _TEMPERATURE, min_p=_MIN_P, seed=prompt.seed + len(rows))
            row = _Question(engine, messages, sampling, ("\n", *QUESTION_MARKS), variables)
            row.avoided = [token for word in words for token in _first_tokens(engine, word)]
            rows.append(row)
        return rows

    def _text(self, engine: Engine, asked: _Asked) -> str:
        """An answer that did not end is no answer. A question keeps the mark that stopped it."""
        if not asked.prompt.starts:
            return (
                without_thought("".join(asked.rows[0].pieces))
                if asked.rows[0].finish_reason == "stop"
                else ""
            )
        decode = engine.tokenizer.decode
        return "\n".join(
            start + decode(row.prompt_ids[-1:] + row.ids).removeprefix(decode(row.prompt_ids[-1:])).rstrip()
            for start, row in zip(asked.prompt.starts, asked.rows, strict=True)
        )


def _first_tokens(engine: Engine, word: str) -> list[int]:
    """Return the tokens that begin a word's usual forms. One of a letter or two begins too many other words."""
    forms = {word, word.title(), word.removesuffix("s"), f"{word}s"}
    firsts = (engine.tokenizer.backend.encode(f" {form}", add_special_tokens=False).ids[:1] for form in forms)
    return [ids[0] for ids in firsts if len(engine.tokenizer.decode(ids).strip()) > 2]
