"""The journal keeps each reply as it arrives, by a hash of its teacher and prompt. So changed text is asked anew."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from overnight.reporter import Task
from overnight.teaching.sieve import has_question
from overnight.teaching.teachers import Prompt, Teacher, is_past


class Journal:
    def __init__(self, path: Path) -> None:
        self._path, self.entries = path, dict[str, str]()
        for line in path.read_bytes().splitlines() if path.exists() else []:
            with suppress(ValueError, TypeError):  # A kill may have cut it short.
                key, text = json.loads(line)
                self.entries[key] = text

    def add(self, key: str, text: str) -> None:
        self.entries[key] = text
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([key, text]))  # The line break ends any line that was cut short.

    def replies(
        self, teacher: Teacher, prompts: Sequence[Prompt], deadline: float | None, progress: Task
    ) -> list[str | None]:
        """Return each prompt's reply, or None if it got none. The teacher is asked only for those that are new."""
        keys = {prompt: _key(teacher, prompt) for prompt in prompts}
        new = [prompt for prompt in prompts if keys[prompt] not in self.entries]
        progress.advance(len(prompts) - len(new))
        if new and not is_past(deadline):
            with closing(teacher.replies(new, deadline)) as replies:
                for prompt, reply in replies:
                    if has_question(reply):
                        self.add(keys[prompt], reply)
                    else:  # The next command asks again, since the teacher may have been mended.
                        self.entries[keys[prompt]] = reply
                    progress.advance()
        return [self.entries.get(keys[prompt]) for prompt in prompts]


def _key(teacher: Teacher, prompt: Prompt) -> str:
    return hashlib.sha256(ascii((teacher.name, prompt)).encode()).hexdigest()[:24]
