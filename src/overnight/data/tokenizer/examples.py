"""A conversation as examples to train on: what precedes each answer is exactly the prompt that asks for it.

Answers share an example while each prompt goes on from the answer before. Many templates break that: they end a
prompt with an open thought, drop earlier thoughts, or move the system prompt to the last question.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from overnight.errors import OvernightError

# Each has a `role` and a `content`. An answer may have `reasoning_content`, and is not learned if its `weight` is 0.
Messages = Sequence[Mapping[str, Any]]
Example = list[str]  # The loss is on the second part, the fourth and so on. The last part has none.

# No text holds a lone surrogate, so these can stand for a text on its way through the template.
TEXT, _THOUGHT = "\udc01", "\udc02"
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
_OPEN_THOUGHT, _THOUGHT_END = re.compile(rf"<({_TAG})>\s*\Z"), re.compile(rf"</{_TAG}>")
_WRITTEN_THOUGHT = re.compile(rf"(\s*<{_TAG}>\s*)?(.*?)(</{_TAG}>\s*)(.*)", re.DOTALL)
_EMPTY_THOUGHT = re.compile(rf"<{_TAG}>\s*</{_TAG}>\s*")
# Prompts that repeat their history grow with the square of its length. The last of these fill any usual context.
_MOST_PROMPT_CHARACTERS = 4_000_000
_TRIMS: tuple[Callable[[str], str], ...] = (str, str.strip, lambda text: text.lstrip("\n"))


class TemplateRefusal(OvernightError):
    """The template does not take these messages: some allow no system prompt, or only turns that alternate."""


class _Frame(NamedTuple):
    """The fixed text that an ordinary template puts around questions and answers, and how it trims them."""

    before_question: str
    header: str
    lead: str
    ending: str
    last_ending: str
    rest: str
    trim_question: Callable[[str], str]
    trim_answer: Callable[[str], str]


class Arranger:
    """An arranger lays conversations out in one template's words.

    `ends` spell the tokens that end an answer, and `cues` are the words that the template looks for in messages.
    """

    def __init__(
        self,
        render: Callable[[Messages, bool], str],
        escape: Callable[[str], str],
        ends: Sequence[str],
        cues: Collection[str],
    ) -> None:
        self._render, self._escape, self._ends, self._cues = render, escape, ends, cues
        spelled = "|".join(map(re.escape, ends)) or "(?!)"
        self._end, self._next_end = re.compile(spelled), re.compile(rf"\s*(?:{spelled})")
        self._frame, self._role = cache(self._find_frame), cache(escape)

    def examples(self, messages: Messages) -> list[Example]:
        answers = [at for at, message in enumerate(messages) if is_learned(message)]
        if not answers:
            raise TemplateRefusal("The conversation has no answer to learn.")
        messages = messages[: answers[-1] + 1]
        first = int(messages[0]["role"] == "system")
        frame = (
            self._frame(bool(first), len(messages) > first + 2) if self._is_plain(messages, first) else None
        )
        return (frame and self._framed(messages, first, frame)) or self._one_by_one(messages)

    def lead(self, history: Messages) -> str:
        """Return what a model learns to write before an answer that has no reasoning, such as an empty thought."""
        shown = self.shown(history)
        return self._completion(shown, self._render(shown, True), {"content": ""})[0]

    def shown(self, messages: Messages) -> list[dict[str, str]]:
        """Return the messages as a prompt holds them."""
        return [
            {"role": self._role(each["role"]), "content": self._escape(each["content"])} for each in messages
        ]

    def _one_by_one(self, messages: Messages) -> list[Example]:
        shown, examples = self.shown(messages), list[Example]()
        so_far = last_ending = ""  # Together, they are the last example to the end of its last answer.
        room = _MOST_PROMPT_CHARACTERS
        for at in (at for at, message in enumerate(messages) if is_learned(message)):
            prompt = self._render(shown[:at], True)
            if (room := room - len(prompt)) < 0 and examples:
                break
            answer, ending, rest = self._completion(shown[:at], prompt, messages[at])
            if examples and (joint := self._joint(examples[-1][-2], so_far, last_ending, prompt)):
                examples[-1][-2:] = [*joint, answer + ending, rest]
            else:
                examples.append([prompt, answer + ending, rest])
            so_far, last_ending = prompt + answer, ending
        return examples

    def _joint(self, learned: str, so_far: str, ending: str, prompt: str) -> tuple[str, str] | None:
        """If `prompt` goes on from an answer, return that answer with its ending there, and what follows."""
        if not prompt.startswith(so_far):
            return None
        following = prompt[len(so_far) :]
        # Some templates end the last answer with one end token, and the earlier ones with another.
        if following.startswith(ending):
            return learned, following[len(ending) :]
        other = self._next_end.match(following)
        return (learned.removesuffix(ending) + other[0], following[other.end() :]) if other else None

    def _completion(self, history: Messages, prompt: str, message: Mapping[str, Any]) -> tuple[str, str, str]:
        """Return what the model should write after `prompt`, its ending, and what the template adds to that."""
        opened = _OPEN_THOUGHT.search(prompt[-64:])
        opening, thought, closing, content = _thought_apart(message, bool(opened))
        # The template never sees the answer's own words, since many would cut its reasoning out.
        text = content.strip()
        stand_in = {"role": "assistant", "content": content.replace(text, TEXT, 1) if text else TEXT}
        reasoning = dict.fromkeys(_REASONING_FIELDS, _THOUGHT) if thought else {}
        lead, after = self._around(history, prompt, stand_in | reasoning)
        if _THOUGHT in lead and self._end.search(lead):  # Generating would stop at the end of the thought.
            lead, after = self._around(history, prompt, stand_in)
        if opened and (_THOUGHT if thought else f"</{opened[1]}>") not in lead:
            empty = "\n</think>\n\n" if prompt.endswith("\n") else "</think>"
            lead = _THOUGHT + _THOUGHT_END.sub(f"</{opened[1]}>", closing if thought else empty)
        elif _THOUGHT not in lead and (thought or not _THOUGHT_END.search(lead)):
            # The template has no place for reasoning, so that is written as part of the answer.
            lead = _EMPTY_THOUGHT.sub("", lead) + opening + _THOUGHT + closing
        answer = lead.replace(_THOUGHT, self._escape(thought)) + self._escape(text)
        if end := self._end.search(after):
            return answer, after[: end.end()], after[end.end() :]
        return answer, "".join(self._ends[:1]), after  # Without an end token, the model would never stop.

    def _around(self, history: Messages, prompt: str, stand_in: Mapping[str, str]) -> tuple[str, str]:
        """Return what the template writes between `prompt` and an answer's text, and after that text."""
        before, found, after = self._render([*history, stand_in], False).rpartition(TEXT)
        if not found:
            raise TemplateRefusal("The chat template leaves out the assistant's answers.")
        if not before.startswith(
            prompt
        ):  # They may differ only further back, so compare what follows a question.
            question = [{"role": "user", "content": TEXT}]
            header = self._render(question, True).rpartition(TEXT)[2]
            before = self._render([*question, stand_in], False).rpartition(TEXT)[0].rpartition(TEXT)[2]
            return (
                before[len(header) :] if prompt.endswith(header) and before.startswith(header) else ""
            ), after
        return before[len(prompt) :], after

    # Rendering every prompt is slow. An ordinary template needs only the last, which holds all the others.

    def _is_plain(self, messages: Messages, first: int) -> bool:
        """Tell whether turns alternate, and hold nothing that a template treats apart."""
        for at, message in enumerate(messages, -first):
            content = message["content"]
            if (
                at >= 0 and message["role"] != ("user", "assistant")[at % 2]
            ) or "reasoning_content" in message:
                return False
            if _THOUGHT_END.search(content) or (self._cues and any(cue in content for cue in self._cues)):
                return False
        return True

    def _framed(self, messages: Messages, first: int, frame: _Frame) -> list[Example] | None:
        """Return the one example, if the last prompt is indeed what the frame makes of these messages."""
        shown, parts, unlearned = self.shown(messages), list[str](), ""
        for at in range(first + 1, len(shown), 2):
            unlearned += frame.trim_question(shown[at - 1]["content"]) + frame.header
            ending = frame.ending if at + 1 < len(shown) else frame.last_ending
            answer = frame.lead + frame.trim_answer(shown[at]["content"]) + ending
            if is_learned(messages[at]):
                parts += [unlearned, answer]
                unlearned = frame.before_question
            else:
                unlearned += answer + frame.before_question
        prompt, turns = self._render(shown[:-1], True), "".join(parts[:-1])
        if not prompt.endswith(turns):
            return None
        return [[prompt[: len(prompt) - len(turns)] + parts[0], *parts[1:], frame.rest]]

    def _find_frame(self, has_system: bool, has_history: bool) -> _Frame | None:
        """Return the frame that gives what `_one_by_one` gives for conversations of this kind, if one does."""

        def trial(turns: int, text: str) -> Messages:
            roles = ["system"] * has_system + ["user", "assistant"] * turns
            return [{"role": role, "content": text.format(number)} for number, role in enumerate(roles)]

        plain = Arranger(self._render, str, self._ends, self._cues)  # Escaping refuses a stand-in.
        lengths = (2, 3, 5) if has_history else (1,)
        trials = [trial(turns, text) for turns in lengths for text in ("a{}", "\n a\n\n{} \n")]
        try:
            (parts,) = plain._one_by_one(trial(lengths[0], TEXT))
            expected = list(map(plain._one_by_one, trials))
        except (TemplateRefusal, ValueError):
            return None
        before_question, header = parts[-3].partition(TEXT)[0], parts[-3].rpartition(TEXT)[2]
        (lead, _, ending), last_ending = parts[1].partition(TEXT), parts[-2].partition(TEXT)[2]
        for trims in product(_TRIMS, repeat=2):
            frame = _Frame(before_question, header, lead, ending, last_ending, parts[-1], *trims)
            if [plain._framed(each, int(has_system), frame) for each in trials] == expected:
                return frame
        return None


def is_learned(message: Mapping[str, Any]) -> bool:
    return message["role"] == "assistant" and message.get("weight") != 0


def without_thought(answer: str) -> str:
    return _THOUGHT_END.split(answer)[-1]


def _thought_apart(message: Mapping[str, Any], is_opened: bool) -> tuple[str, str, str, str]:
    """Return an answer's opening tag, reasoning, closing tag and text. After a prompt's tag, it needs no other."""
    content, given = message["content"], message.get("reasoning_content", "").strip()
    written = _WRITTEN_THOUGHT.fullmatch(content) if _THOUGHT_END.search(content) else None
    if not (written and (written[1] or (is_opened and not given))):
        return ("<think>\n", given, "\n</think>\n\n", content) if given else ("", "", "", content)
    thought = written[2].rstrip()
    both = "\n\n".join(
        dict.fromkeys(filter(None, [given, thought]))
    )  # A column may repeat what the answer holds.
    return written[1] or "", both, written[2][len(thought) :] + written[3], written[4]
