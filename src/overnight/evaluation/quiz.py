"""An assistant is asked the questions that were held out of its training, before and after."""

from collections.abc import Sequence
from contextlib import suppress

from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.examples import without_thought
from overnight.models.answering import PromptTooLong, Reply
from overnight.models.engine import Engine
from overnight.models.generation import Sampling, generate_together
from overnight.run.records import QuizQuestion, WrongAnswer
from overnight.teaching.quiz import is_right

_SPARE_TOKENS = 16


def quiz_tokens(quiz: Sequence[QuizQuestion], tokenizer: Tokenizer) -> int:
    """Return the scored tokens that take as long as the quiz. Generating one takes about twice as long."""
    return sum(
        2 * (_SPARE_TOKENS + len(tokenizer.backend.encode(each.question + each.answer))) for each in quiz
    )


def wrong_answers(engine: Engine, quiz: Sequence[QuizQuestion]) -> list[WrongAnswer]:
    """Each answer is greedy, and may be somewhat longer than the true one."""
    replies = {}
    for each in quiz:
        room = _SPARE_TOKENS + 3 * len(engine.tokenizer.backend.encode(each.answer)) // 2
        asked = [{"role": "user", "content": each.question}]
        with suppress(PromptTooLong):
            replies[each] = Reply(engine, asked, Sampling(room, 0), variables={"enable_thinking": False})
    given = dict(zip(replies, map(without_thought, generate_together(list(replies.values()))), strict=True))
    return [
        WrongAnswer(each.question, each.answer, given.get(each, "").strip())
        for each in quiz
        if not is_right(given.get(each, ""), each.question, each.answer)
    ]
