"""After each fault, `Night.check` holds: inside the cap, nothing forgotten, no finished model lost."""

import shutil
from contextlib import nullcontext

import pytest
from vast_stand_in import KEY, offer
from vast_support import CAP, HOURS

import overnight
from overnight import OvernightError, files
from overnight.launch import places
from overnight.launch.ssh import fetching
from overnight.launch.ssh.host import Host
from overnight.launch.ssh.place import Ssh
from overnight.run import Run

pytestmark = pytest.mark.slow

ONLY_THE_MODEL = {"vast.checkpoints": False}


def creates(service):
    return [path for method, path, *_ in service.requests if "/asks/" in path]


def test_nothing_is_rented_for_a_source_that_would_never_be_read(service, corpus, tmp_path):
    small = {"tokens": 2000, "settings": {"data.shard_tokens": 1000}}
    with pytest.raises(OvernightError, match="c4 would never be read"):
        overnight.train([corpus, "c4"], on="vast", yes=True, out=tmp_path / "run", **small)
    assert not creates(service)


def test_a_row_of_bad_offers_and_hosts_gives_way_inside_one_cap(night, service):
    service.offers = [
        offer(1, GONE=404),
        offer(2, GONE=410),
        offer(3, BOOT=10**9),
        offer(4, machine_id=103),
        offer(5, BOOTS_TO="exited"),
        offer(6, PROXY_ONLY=True, BOOT=900),
    ]
    result = night.train(ONLY_THE_MODEL)
    assert (result.steps, result.run) == (150, str(night.run))
    assert [each.offer["id"] for each in service.created] == [3, 5, 6]
    assert service.bill > 0.7 * CAP
    assert night.bill.settled - service.bill < 0.15  # The 35 minutes of loading would have come to $1.20.
    assert "Spent up to" in night.user.infos[-1]
    night.check()


@pytest.mark.parametrize(
    "host",
    [
        {"BOOTS_TO": "stopped"},
        {"BOOTS_TO": "error"},
        {"BOOTS_TO": "offline"},
        {"BOOTS_TO": "created", "SAYS": "OCI runtime create failed"},
        {"BOOTS_TO": "loading", "SAYS": "Failed to pull image vastai/pytorch"},
        {"BOOTS_TO": "loading", "SAYS": "manifest unknown"},
        {"BOOTS_TO": "loading", "SAYS": "Extracting. " * 30 + "write /var/lib: no space left on device"},
        {"BOOTS_TO": "loading", "SAYS": "Error response from daemon: pull access denied"},
    ],
)
def test_a_failed_boot_is_given_up_at_once_and_costs_no_gpu_time(night, service, host):
    service.offers, started = [offer(1, **host)], service.now
    with pytest.raises(OvernightError, match="No offer is left"):
        night.train()
    assert service.now - started <= 30
    assert host.get("SAYS", host["BOOTS_TO"])[-20:] in night.user.warnings[-1]
    assert night.bill.settled - service.bill < 0.01
    night.check()


def test_a_flaky_service_that_loses_the_reply_to_create_rents_once(night, service):
    service.offers = [offer(1, NO_PROXY=True)]
    service.fail("PUT", "/asks/", 429, "Too Many Requests", times=2)
    service.fail("PUT", "/asks/", None, times=1, anyway=True)
    service.fail("POST", "/bundles/", 429, "API requests too frequent", times=2)
    service.fail("GET", "/instances/", 502, "<html>Bad Gateway</html>", times=2)
    service.fail("POST", "/ssh/", 400, {"success": False, "msg": "not ready"}, times=1)
    service.fail("DELETE", "/instances/", 429, times=2)
    night.train()
    assert len(service.created) == 1 and len(creates(service)) == 3
    assert any((night.run / "checkpoints").iterdir())
    night.check()


@pytest.mark.parametrize("status", [200, 400])
def test_a_create_that_is_denied_but_done_is_not_forgotten(night, service, status):
    service.offers = [offer(1, BOOT=10**9)]
    service.fail("PUT", "/asks/", status, {"success": False}, anyway=True)
    with pytest.raises(OvernightError, match="No offer is left"):
        night.train()
    assert len(service.created) == 1
    night.check()


def test_a_taken_offer_does_not_give_way_to_one_that_the_cap_cannot_cover(night, service):
    service.offers = [offer(1, GONE=410), offer(2, inet_down_cost=1.0)]
    with pytest.raises(OvernightError, match="does not cover 1 x RTX 4090"):
        night.train(cost=None, time="30m")
    assert not service.created


def test_a_create_that_is_never_answered_is_not_repeated(night, service):
    service.fail("PUT", "/asks/", 504)
    with pytest.raises(OvernightError, match="no other was rented"):
        night.train()
    assert len(creates(service)) == 1
    overnight.stop(night.run)
    assert (night.bill.rental, night.bill.settled) == (None, 0)
    night.check()


@pytest.mark.parametrize(
    ("host", "cause"),
    [
        ({"BOOT": 10**9}, "does not boot"),
        ({"NO_ONSTART": True}, "watchdog does not start"),
        ({"REAL_PRICE": 9.0}, "price has risen"),
        ({}, "No space left"),
    ],
)
def test_hosts_that_fail_before_training_are_destroyed(night, service, monkeypatch, host, cause):
    monkeypatch.setattr("overnight.launch.vast.provisioning.POLL_SECONDS", 150)
    service.offers = [offer(number, **host) for number in range(1, 6)]
    night.break_program("tar", "cat > /dev/null; echo No space left on device >&2; exit 2")
    with pytest.raises(OvernightError, match="3 hosts failed"):
        night.train()
    assert sum(cause in warning for warning in night.user.warnings) == 3
    night.check()


def test_a_host_whose_gpu_does_not_work_is_not_paid_to_train_on_its_cpu(night, service):
    service.offers = [offer(1)]
    service.sshd.use_real_doctor()
    (night.home / "nvidia-smi").touch(0o755)
    (night.home / ".bashrc").write_text('export PATH="$PATH:$HOME" CUDA_VISIBLE_DEVICES=\n')
    with pytest.raises(OvernightError, match="No offer is left"):
        night.train()
    assert "fails the device check" in night.user.warnings[-1]
    night.check()


def test_a_host_that_fails_any_quick_check_gives_way_to_the_next(night, service):
    service.offers = [offer(1), offer(2, BOOTS_TO="error")]
    service.sshd.doctor_reports({"name": "gradients", "ok": False, "detail": "40% from fp32's"})
    with pytest.raises(OvernightError, match="2 hosts failed"):
        night.train()
    assert "fails the gradients check: 40%" in night.user.warnings[-2]
    night.check()


def test_ctrl_c_destroys_an_instance_that_is_not_even_listed_yet(night, service):
    service.offers = [offer(1, UNLISTED=60)]

    def interrupt(_):
        service.before_advancing = lambda seconds: seconds
        raise KeyboardInterrupt

    service.before_advancing = interrupt
    with pytest.raises(KeyboardInterrupt):
        night.train()
    assert len(service.created) == 1
    night.check()


@pytest.mark.parametrize("stage", ["vast.client.Client.create", "ssh.workspace.Workspace.send"])
def test_killed_before_training_the_instance_destroys_itself(night, service, stage):
    for number in range(60):  # Ours will be on the third page of the list.
        service.add_stranger(f"overnight-notes-{number}")
    night.train_until_killed(stage)
    night.check(kept=1)
    assert "holds nothing" in overnight.status(night.run).note
    night.leave_alone(1 * HOURS)
    night.check()
    assert service.bill < CAP / 3
    overnight.stop(night.run)
    night.check()


def test_a_watchdog_whose_destroy_does_nothing_stops_the_instance(night, service):
    night.train_until_killed("vast.client.Client.create")
    service.fail("DELETE", "/instances/", 200, {"success": True})
    night.leave_alone(3 * HOURS)
    assert service.ours[0].state == "exited"
    night.check(kept=1)


def test_a_watchdog_on_a_full_disk_still_stops_the_instance(night, service):
    def fill_the_disk_and_close_the_laptop():
        (night.home / f"{service.ours[0].label}.watchdog" / "stopping").symlink_to("cannot/be/made")
        raise KeyboardInterrupt

    night.when_training = fill_the_disk_and_close_the_laptop
    with pytest.raises(KeyboardInterrupt):
        night.train()
    night.leave_alone(3 * HOURS)
    assert service.ours[0].state == "exited"
    night.check(kept=1)


def test_ctrl_c_takes_back_a_restart_that_has_not_happened_yet(night, service):
    def interrupt(*_):
        service.before_advancing = lambda seconds: seconds
        raise KeyboardInterrupt

    night.when_training = interrupt
    with pytest.raises(KeyboardInterrupt):
        night.train()
    service.set_state(service.ours[0], "exited")
    service.before_advancing = interrupt
    with pytest.raises(KeyboardInterrupt):
        night.fetch()
    service.advance(60)
    assert service.ours[0].state == "exited"
    night.check(kept=1)


def test_a_watcher_leaves_alone_a_run_that_another_terminal_has_moved(night):
    def stop_and_move():
        overnight.stop(night.run)
        places.record(Run(night.run), Ssh(Host("box"), folder="/there"))

    night.when_training, night.crashes_after = stop_and_move, 60
    with pytest.raises(OvernightError, match="before its budget"):
        night.train()
    assert places.recorded(Run(night.run)).folder == "/there"


def test_killed_as_training_is_about_to_start_the_instance_soon_stops(night, service):
    night.train_until_killed("vast.instance.InstanceManager.lease")
    night.leave_alone(1 * HOURS)
    assert service.ours[0].state == "exited" and service.bill < CAP / 6
    night.check(kept=1)


def test_killed_while_training_the_model_waits_two_days_inside_the_cap(night, service):
    night.train_until_killed("ssh.workspace.Workspace.start")
    night.leave_alone(49.5 * HOURS)
    assert "overnight fetch" in overnight.status(night.run).note
    assert overnight.status().rentals[0].price < 0.01
    night.check(kept=1)

    night.run = night.run.rename(night.run.with_name("moved"))
    shutil.rmtree(files.home() / "rentals")  # A cleared cache takes the ssh key with it.
    service.gpu_is_taken = True
    with pytest.raises(OvernightError, match="someone else has its GPU"):
        night.fetch()
    night.user.answers = [False]
    with pytest.raises(OvernightError, match="only copy"):
        overnight.stop(night.run, reporter=night.user)
    night.check(kept=1)

    service.gpu_is_taken = False
    assert night.fetch().state == "finished"
    assert service.bill > 0.85 * CAP
    night.check()


def test_killed_while_copying_the_next_fetch_finishes(night):
    night.train_until_killed("ssh.fetching._copy_pieces")
    night.leave_alone(1 * HOURS)
    night.check(kept=1)
    assert night.resume().steps == 150
    night.check()


def test_killed_once_the_model_is_home_the_instance_destroys_itself(night):
    night.train_until_killed("vast.retrieval._Retrieval._copy_checkpoints_within_cap")
    night.leave_alone(1 * HOURS)
    night.check()
    assert night.fetch().state == "finished" and night.bill.rental is None


def test_a_crash_is_fetched_and_resumed_with_the_same_cap_and_time(night, service):
    night.crashes_after = 600
    with pytest.raises(OvernightError, match="illegal memory access"):
        night.train(ONLY_THE_MODEL)
    assert service.bill < CAP / 6 and any((night.run / "checkpoints").iterdir())
    night.check()
    before, night.user.answers = Run(night.run).settings, [False]
    with pytest.raises(OvernightError, match="Nothing was rented"):
        night.resume(yes=False, steps=999, settings={"vast.reliability": 0.5})
    assert Run(night.run).settings == before

    night.crashes_after, bought = None, before.budget.time
    service.offers = [offer(1, dph_base=0.5)]
    night.resume(cost=CAP)
    assert len(service.created) == 2 and night.bill.cap == CAP
    assert Run(night.run).settings.budget.time == bought  # More would be an extension, with a new schedule.
    night.check()


def test_training_that_hangs_is_stopped_at_the_deadline_and_fetched_inside_the_cap(night, service):
    night.hangs = True
    night.train_until_killed("ssh.workspace.Workspace.start")
    night.leave_alone(49.5 * HOURS)
    assert service.ours[0].state == "exited"
    assert night.fetch().state == "stopped" and Run(night.run).model_path.exists()
    night.check()


def test_without_a_watchdog_the_client_keeps_the_deadline(night, service):
    night.hangs = True
    night.when_training = lambda: service.kill_watchdog(service.ours[0])
    with pytest.raises(OvernightError, match="before its budget"):
        night.train()
    assert (
        "PUT",
        f"/api/v0/instances/{service.created[0].id}/",
        {"state": "stopped"},
        KEY,
    ) in service.requests
    night.check()


@pytest.mark.parametrize("frozen", [False, True])
def test_fetch_ends_the_charge_that_a_watchdog_cannot(night, service, frozen):
    def close_the_laptop():
        service.kill_watchdog(service.ours[0])
        raise KeyboardInterrupt

    night.when_training = close_the_laptop
    with pytest.raises(KeyboardInterrupt):
        night.train()
    if frozen:
        service.set_state(service.ours[0], "frozen")
    service.advance(night.bill.rental.running_until + 30 - service.now)
    with pytest.raises(OvernightError, match="is frozen") if frozen else nullcontext():
        night.fetch()
    assert [each.state for each in service.ours] == ["exited"] * frozen
    night.check(kept=frozen)


def test_a_corrupted_copy_keeps_the_instance_and_a_cut_one_continues(night, service, monkeypatch):
    monkeypatch.setattr(fetching, "_PAUSE_SECONDS", 0)
    night.break_program("head", '/usr/bin/head "$@" | tr a b; exit')
    with pytest.raises(OvernightError, match=r"(?s)wrong SHA-256.*the host's disk.*only copy"):
        night.train(ONLY_THE_MODEL)
    assert service.ours[0].state == "exited" and not Run(night.run).model_path.exists()
    night.check(kept=1)
    night.break_program("head", 'rm "$HOME/head"; /usr/bin/head -c 10; kill -9 $PPID; exit')
    assert night.fetch().state == "finished" and not (night.home / "head").exists()
    night.check()


def test_a_destroy_that_fails_names_the_instance_and_its_price(night, service, monkeypatch):
    service.fail("DELETE", "/instances/", 200, {"success": True})
    with pytest.raises(OvernightError, match=r"Instance 1001 could not be destroyed.*\$2\.01/h"):
        night.train(ONLY_THE_MODEL)
    assert service.ours[0].state == "exited" and not (night.run / "checkpoints").exists()
    night.check(kept=1)

    # None of these answers means that it is gone.
    service.faults.clear()
    with monkeypatch.context() as changed, pytest.raises(OvernightError, match="does not accept the key"):
        changed.setenv("VAST_API_KEY", "revoked")
        overnight.stop(night.run)
    hidden, service.user = service.containers.pop(1001), 78
    with pytest.raises(OvernightError, match="another account"):
        overnight.stop(night.run)
    service.containers[1001], service.user, label, hidden.label = hidden, 77, hidden.label, "mine now"
    with pytest.raises(OvernightError, match="left alone"):
        overnight.stop(night.run)
    hidden.label = label

    assert overnight.stop(night.run).state == "finished"
    night.check()


def test_a_service_that_is_down_at_the_end_costs_no_model(night, service):
    night.when_training = lambda: service.fail("GET", "/instances/", 503)
    with pytest.raises(OvernightError, match="does not answer"):
        night.train(ONLY_THE_MODEL)
    assert "Instance 1001 is still rented" in night.user.warnings[-1]
    night.leave_alone(8 * HOURS)
    service.faults.clear()
    night.check(kept=1)
    assert night.fetch().state == "finished"
    night.check()


def test_an_instance_that_vanishes_is_reported(night, service):
    night.when_training = lambda: setattr(night, "crashes_after", 60) or service.destroy(service.ours[0])
    with pytest.raises(OvernightError, match="no longer exists"):
        night.train()
    night.check()
