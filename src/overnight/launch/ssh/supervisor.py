"""Run the training command, and leave word of how it ended: `supervisor.py ENDED SECONDS COMMAND...`.

A script that needs only the standard library, since it stays in memory all night.
"""

import signal
import subprocess
import sys
from pathlib import Path

_OUTCOMES = {0: "finished", -signal.SIGTERM: "stopped", 128 + signal.SIGTERM: "stopped"}


def main(ended: Path, stop_after: int, command: list[str]) -> None:
    outcome = "failed"
    try:
        trainer = subprocess.Popen(command)
        for number in (signal.SIGTERM, signal.SIGALRM):
            signal.signal(number, lambda *_: trainer.terminate())
        signal.alarm(stop_after)
        status = trainer.wait()
        if status not in _OUTCOMES and status < 0:
            print(f"error: Training was killed by {signal.Signals(-status).name}.", file=sys.stderr)
        outcome = _OUTCOMES.get(status, outcome)
    finally:
        draft = ended.with_suffix(".partial")
        try:
            draft.write_text(outcome)
        finally:
            draft.replace(ended)  # On a full disk it is empty, but it still says that training is over.


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
