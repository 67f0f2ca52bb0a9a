"""The quiz asks in new words, and takes no wrong answer for a right one."""

import pytest

from overnight.teaching.quiz import hold_out, is_right
from overnight.teaching.rows import Row


@pytest.mark.parametrize(
    ("question", "expected", "answer"),
    [
        ("Does Oak have 12 seats?", "Room: Oak; Seats: 12", "Room: Elm; Seats: 4"),
        ("Which floor is Oak on?", "Room: Oak; Floor: 2", "Room: Elm; Floor: 2"),
        ("Are dogs allowed?", "Dogs are allowed in the yard.", "Dogs are not allowed in the yard."),
        ("Can I park?", "You can't park in the yard.", "You can park in the yard."),
        ("When is the audit?", "The yearly audit is in May.", "The yearly audit is in June."),
        ("Where is the gym?", "The gym is in Block A.", "The gym is in Block D."),
        ("When do I call?", "Call before noon.", "Call after noon."),
        ("How many days?", "You get seventeen days.", "You get seventy days."),
        ("How many days?", "You get 17 days.", "You get 15, 16 or 17 days."),
        (
            "Is dental in the plan?",
            "The plan covers dental.",
            "I don't know. The documents don't cover that.",
        ),
        ("Sind Hunde erlaubt?", "Hunde sind im Büro erlaubt.", "Hunde sind im Büro nicht erlaubt."),
    ],
)
def test_a_near_miss_is_wrong(question, expected, answer):
    assert is_right(expected, question, expected) and not is_right(answer, question, expected)


def test_a_wording_that_differs_only_in_stop_words_is_not_held_out():
    asked = ["When is payday?", "When is the payday?", "Which day do wages come?"]
    rows = [
        Row(question, "Salaries are paid on Fridays.", "document", "a.md", "", "key") for question in asked
    ]
    assert all(hold_out(rows, 5, seed) == (rows[:2], rows[2:]) for seed in range(8))
    assert hold_out(rows[:2], 5, 0) == (rows[:2], [])
