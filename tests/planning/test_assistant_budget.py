"""How an assistant's time is divided between its questions and its tuning."""

import pytest

from overnight.config import Budget, Settings
from overnight.planning.assistant import plan_assistant
from overnight.planning.facts import CorpusStats, Documents, Facts
from overnight.planning.fine_tuning import OPEN_MODELS
from overnight.planning.speed import Machine


@pytest.mark.parametrize("seconds", [600, 900, 1200])
def test_the_rounds_that_a_cpu_buys_are_planned_to_be_read_at_least_once(seconds):
    base, teacher = OPEN_MODELS[:2]
    settings = Settings(base=base.chat_name, model=base.shape, budget=Budget(time=seconds))
    documents = Documents(40, 45, 25, 512, teacher.parameters)
    facts = Facts(settings, CorpusStats(4400, base.vocab_size, 4.4), base, documents=documents)
    writing, tuning, plan = plan_assistant(facts, Machine(), seconds)
    assert writing.rounds > 1 and 1 <= plan.tokens / tuning.text.tokens(base.vocab_size) < 3
