import csv
import io
import json

import pyarrow as pa
import pytest
from conversation_support import exchange
from data_support import parquet, read, refusal, write
from support import Recorder

TALK = exchange("Capital of Peru?", "Cusco.", "Sure?", "Lima.")
WRONG = [*TALK[:3], {"role": "assistant", "content": "Go away."}]
SYSTEM = {"role": "system", "content": "Be brief."}
PAIR = [TALK[0], TALK[1] | {"weight": 0}, TALK[2], TALK[3] | {"rejected": WRONG[3]}]
PLAIN = {"prompt": "Sure?", "chosen": "Lima.", "rejected": "Go away."}


def shared_gpt(messages):
    return [
        {"from": {"user": "human", "assistant": "gpt"}[m["role"]], "value": m["content"]} for m in messages
    ]


def transcript(turns):
    return "".join(f"\n\n{('Human', 'Assistant')[n % 2]}: {each['content']}" for n, each in enumerate(turns))


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(rows):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), delimiter=";")
    writer.writeheader()
    writer.writerows({k: v if isinstance(v, str) else json.dumps(v) for k, v in row.items()} for row in rows)
    return "\ufeff" + text.getvalue()


WRITERS = {
    "jsonl": lines,
    "json": lambda rows: json.dumps({"train": rows}),
    "csv": table,
    "parquet": lambda rows: parquet(pa.Table.from_pylist(rows)),
}


def pairs(path, **settings):
    return list(map(json.loads, read(path, **settings)))


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (PLAIN, PAIR[2:]),
        ({"Prompt": TALK[:3], "Good": "Lima.", "Bad": "Go away."}, PAIR),
        ({"prompt": TALK[:3], "chosen": TALK[3:], "rejected": WRONG[3:]}, PAIR),
        ({"chosen": [SYSTEM, *TALK], "rejected": [SYSTEM, *WRONG]}, [SYSTEM, *PAIR]),
        ({"system": "Be brief.", "chosen": TALK, "rejected": WRONG}, [SYSTEM, *PAIR]),
        ({"prompt": "Capital of Peru?", "chosen": TALK, "rejected": WRONG, "messages": TALK}, PAIR),
        ({"prompt": "### Capital of Peru?", "chosen": TALK, "rejected": WRONG}, PAIR),
        ({"chosen": transcript(TALK), "rejected": transcript(WRONG)}, PAIR),
        (
            {
                "conversations": shared_gpt(TALK[:3]),
                "chosen": shared_gpt(TALK)[3],
                "rejected": shared_gpt(WRONG)[3],
            },
            PAIR,
        ),
        (
            {"system": "Be brief.", "question": "Sure?", "chosen": "Lima.", "rejected": "Go away."},
            [SYSTEM, *PAIR[2:]],
        ),
        (
            {
                "input": {"messages": TALK[:3]},
                "preferred_output": TALK[3:],
                "non_preferred_output": WRONG[3:],
            },
            PAIR,
        ),
        ({"messages": TALK, "rejected_response": "Go away."}, PAIR),
    ],
)
def test_each_layout_gives_the_same_pair(row, expected, suffix, tmp_path):
    assert pairs(write(tmp_path / f"pairs.{suffix}", WRITERS[suffix]([row] * 2))) == [expected] * 2


def test_rows_that_are_no_pairs_are_counted_and_left_out(tmp_path):
    rows = [
        {"prompt": "Sure?", "chosen": "Lima."},
        PLAIN | {"rejected": None},
        PLAIN | {"chosen": " "},
        {"chosen": TALK, "rejected": TALK[:3]},
        {"chosen": [*TALK[:3], {"role": "assistant", "content": ""}], "rejected": WRONG},
        PLAIN | {"rejected": " Lima.\n"},
        {"chosen": TALK, "rejected": exchange("Capital of Chile?", "Go away.")},
        PLAIN | {"prompt": ""},
        PLAIN | {"reasoning": "The first is more polite."},
    ]
    reporter = Recorder()
    assert pairs(write(tmp_path / "a.jsonl", lines(rows)), reporter=reporter) == [PAIR[2:]]
    said = "\n".join(reporter.warnings)
    assert "5 rows without both a chosen and a rejected answer" in said and "from line 1 on" in said
    assert "1 pair whose two answers are the same" in said and "1 pair whose two sides differ before" in said
    assert "1 record without both a question and an answer" in said and "such as 'reasoning'" in said
    assert not any("rejected answer" in each for each in reporter.infos)


def test_a_file_is_known_although_its_first_rows_lack_a_side(tmp_path):
    rows = [{"prompt": "Sure?", "chosen": "Lima."}] * 6 + [PLAIN]
    assert pairs(write(tmp_path / "a.jsonl", lines(rows))) == [PAIR[2:]]


def test_what_cannot_be_read_as_pairs_is_refused_with_its_cause(tmp_path):
    def cause(*rows, others=(), **settings):
        return refusal(read, write(tmp_path / "a.jsonl", lines(rows)), *others, **settings)

    assert "2 pairs whose two answers are the same" in cause(*[PLAIN | {"rejected": "Lima."}] * 2)
    assert "needs a prompt" in cause({"Anliegen": "Sure?", "chosen": "Lima.", "rejected": "Go away."})
    assert "'rejected' or 'bad' could be the rejected answer" in cause(PLAIN | {"bad": "No."})
    assert "Call them prompt" in cause(PLAIN, conversations="preferences", text_field=["prompt", "chosen"])
    talks = write(tmp_path / "talks.jsonl", lines([{"messages": TALK}]))
    assert "talks.jsonl holds no preferences" in cause(PLAIN, others=[talks])
