import os
import subprocess

from support import COMMAND, overnight, overnight_json, posix_only

from overnight import load

GREEDY = ["--temperature", "0", "--max-tokens", "10"]


def test_several_samples_of_a_prompt_on_standard_input(trained_run):
    result = overnight_json(
        "sample", trained_run, "--samples", 3, "--seed", 5, "--max-tokens", 20, input="\ufeffZoë sold\r\n"
    )
    expected = load(trained_run).samples("Zoë sold", 3, seed=5, max_tokens=20)
    assert result["samples"] == [{"text": each.text, "ids": each.ids} for each in expected]
    assert (result["text"], result["ids"]) == (expected[0].text, expected[0].ids)


def test_standard_input_in_another_encoding_is_refused(trained_run, tmp_path):
    (tmp_path / "prompt").write_bytes("Zoë sold".encode("latin-1"))
    with (tmp_path / "prompt").open() as prompt:
        assert "not UTF-8" in overnight("sample", trained_run, stdin=prompt, status=2).stderr


@posix_only
def test_a_terminal_is_asked_for_prompts_until_it_ends(trained_run):
    ours, theirs = os.openpty()
    model = load(trained_run)
    command = [*COMMAND, "sample", trained_run, *GREEDY]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, encoding="utf-8") as process:
        os.write(ours, b"A fox\nThe cook\n\x04")
        output = process.communicate(timeout=120)[0]
    os.close(ours), os.close(theirs)
    assert process.returncode == 0
    assert output.splitlines() == [
        prompt + model.generate(prompt, temperature=0, max_tokens=10) for prompt in ("A fox", "The cook")
    ]
