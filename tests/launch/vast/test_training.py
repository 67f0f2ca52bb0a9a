import math
from functools import partial

import pytest
from conversation_support import write_faq
from support import stories, write_jsonl
from vast_stand_in import offer
from vast_support import CAP, User

import overnight
from overnight import OvernightError
from overnight.run import Run
from overnight.training.checkpoints import read_train_state

pytestmark = pytest.mark.slow

AWKWARD = """a "b's" $(touch hacked) `touch hacked`"""


def test_a_real_run_is_bought_with_dollars_stopped_and_tuned_on_later_rentals(night, service, tmp_path):
    (night.home / "real").touch()
    service.sshd.use_real_doctor()
    night.run, night.corpus = tmp_path / AWKWARD, write_jsonl(tmp_path / f"{AWKWARD}.jsonl", stories(200))
    night.user, faq = User(True), write_faq(tmp_path / f"{AWKWARD}.csv")

    def interrupt_once_it_learns(beyond=0):
        if any(row["step"] > beyond for row in Run(night.training_folder / "run").current.metrics()):
            raise KeyboardInterrupt

    night.when_training = interrupt_once_it_learns
    with pytest.raises(KeyboardInterrupt):
        night.train(yes=False, chat=faq, settings={"training.prompt": AWKWARD, "training.compile": False})
    assert "at most $4.00" in night.user.questions[0] and "48 hours" in night.user.questions[0]
    night.when_training = lambda: None
    service.sshd.doctor_reports()
    with pytest.raises(OvernightError, match="already running"):
        night.resume()
    assert night.fetch().state == "running"
    night.check(kept=1)

    stopped = overnight.stop(night.run, reporter=night.user)
    settings = Run(night.run).settings
    assert stopped.state == "stopped" and stopped.steps > 0
    assert 0.7 * CAP < settings.budget.time / 3600 * settings.price < CAP
    night.check()

    # The same cap buys less time on a dearer machine, and the schedule goes on from where it was.
    service.offers = [offer(5, dph_base=2.5)]
    night.when_training = partial(interrupt_once_it_learns, beyond=stopped.steps)
    with pytest.raises(KeyboardInterrupt):
        night.resume()
    night.when_training = lambda: None
    stopped = overnight.stop(night.run, reporter=night.user)
    state = read_train_state(night.run / "pretrained" / "checkpoints" / f"step-{stopped.steps}")
    assert state.budget.time < settings.budget.time and not state.extended
    progress = [row["progress"] for row in Run(night.run).current.metrics()]
    assert progress == sorted(progress)
    night.check()

    # One rental ends the pretraining, tunes, and gives up both models.
    steps = math.ceil((stopped.steps + 5) / (1 - settings.chat.share))
    result = night.resume(steps=steps)
    base = Run.open(result.base_run).result
    assert base.steps + result.steps == steps and base.steps > stopped.steps
    assert base.sample.startswith(AWKWARD) and overnight.load(base.run)
    assert overnight.load(night.run).chat("Who?", max_tokens=1).prompt_ids
    assert Run(night.run).settings.data.sources == [str(faq)]
    assert "Nothing is rented" in overnight.status(night.run).note
    assert not [*night.home.rglob("hacked"), *tmp_path.rglob("hacked")]
    night.check(cap=night.bill.cap)
