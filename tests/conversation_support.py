"""Small files of conversations, in the words of `support.stories`."""

import csv
import json

FACTS = {
    f"Where is {thing} of {who}?": f"{place}."
    for (who, thing), place in zip(
        [
            (who, thing)
            for who in ("Zoë", "the cook", "a fox")
            for thing in ("the map", "the boat", "the key", "a table")
        ],
        ["By the river", "In the tower", "Under the bridge", "Sold at noon"] * 3,
        strict=True,
    )
}


def exchange(*texts):
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]


def write_faq(path, pairs=None):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("question", "answer"), *(pairs or FACTS.items())])
    return path


def write_messages(path, conversations):
    path.write_text(
        "".join(json.dumps({"messages": each}) + "\n" for each in conversations), encoding="utf-8"
    )
    return path
