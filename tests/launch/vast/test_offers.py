import json
import re
import subprocess
from pathlib import Path

import pytest
import support
from hub_stand_in import hub  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from vast_stand_in import EXPIRED_SESSION, KEY, offer
from vast_support import User

import overnight
from overnight import OvernightError
from overnight.config import load_settings
from overnight.launch import places
from overnight.launch.vast.bill import Bill, Rental
from overnight.launch.vast.client import find_keys
from overnight.launch.vast.secrets import secrets_for
from overnight.planning.hardware import gpu_named
from overnight.planning.rental import STOPPING_SECONDS, Terms
from overnight.run import Run
from overnight.units import parse_count


def ranked(service, offers, **options):
    service.offers = offers
    preview = overnight.train("fineweb-edu", on="vast", dry_run=True, **(options or {"cost": 4}))
    return [int(number) for number in re.findall(r"offer (\d+)", preview)]


def test_offers_are_ranked_by_the_training_that_the_money_buys(service):
    offers = [
        offer(1, dph_base=0.20, gpu_name="Tesla T4", gpu_ram=15360),
        offer(2, dph_base=0.36, inet_down_cost=0.04),
        offer(3, dph_base=0.38, storage_cost=0.5),
        offer(4, dph_base=0.45),
    ]
    assert ranked(service, offers)[0] == 4
    assert ranked(service, [*offers, offer(5, dph_base=0.6, gpu_name="H100 SXM", gpu_ram=81559)])[0] == 5
    assert ranked(service, offers, tokens="2B", config="110m")[0] == 4


def test_the_conversations_of_chat_are_in_the_traffic(service, corpus):
    def from_the_web(**options):
        preview = overnight.train(corpus, on="vast", dry_run=True, tokens="1B", **options)
        return re.search(r"here, (.*) from the web", preview)[1]

    assert from_the_web().startswith("0") and from_the_web(chat="smol-smoltalk").endswith("MB")


def test_a_gpu_without_bf16_is_rented_only_by_name(service):
    t4 = {"dph_base": 0.10, "gpu_name": "Tesla T4", "gpu_ram": 15360, "compute_cap": 750}
    offers = [offer(1, **t4), offer(2, **t4, UNFILTERED=True), offer(3, dph_base=0.45)]
    assert ranked(service, offers) == [3]
    assert ranked(service, offers, cost=4, settings={"vast.gpu": "t4"}) == [1, 2]


def test_the_best_offer_is_found_behind_more_than_one_reply_holds(service):
    crowd = [offer(number, dph_base=0.45) for number in range(10, 110)]
    best = offer(1, dph_base=0.6, gpu_name="H100 SXM", gpu_ram=81559, total_flops=53.5)
    assert ranked(service, [*crowd, best])[0] == 1
    leaving = [each | {"dph_base": 0.3, "duration": 86400} for each in crowd]
    assert ranked(service, [*leaving, offer(2, dph_base=0.45)]) == [2]


def test_the_filters_are_checked_again_here(service):
    flaws = [
        {"verification": "unverified"},
        {"reliability": 0.98},
        {"cpu_ram": 16_000},
        {"inet_down": 80},
        {"cuda_max_good": 12.2},
        {"direct_port_count": 0},
        {"disk_space": 12},
        {"duration": 86400},
        {"gpu_name": "GTX 1080"},
        {"gpu_ram": 1000},
        {"inet_up_cost": None},
    ]
    flawed = [offer(10 + n, dph_base=0.3, UNFILTERED=True, **flaw) for n, flaw in enumerate(flaws)]
    assert ranked(service, [*flawed, offer(1, dph_base=0.45, cpu_cores=None)]) == [1]
    assert ranked(service, flawed[:2], cost=4, settings={"vast.reliability": 0.9}) == [11]


def test_a_disk_that_the_run_would_fill_is_refused(service):
    offers = [offer(1, dph_base=0.45)]
    assert ranked(service, offers, cost=4, settings={"vast.disk": 40}) == [1]
    with pytest.raises(OvernightError, match=r"vast\.disk is less than"):
        ranked(service, offers, cost=4, settings={"vast.disk": 10})


def test_an_assistant_rents_only_what_its_documents_can_use(service, chat_model, tmp_path):
    service.offers, reporter = [offer(1, dph_base=0.45)], support.Recorder()
    (handbook := tmp_path / "handbook.md").write_text("The fox sleeps in the tower.")
    text = overnight.train(handbook, base=chat_model, cost=4, on="vast", dry_run=True, reporter=reporter)
    assert sum(map(float, re.findall(r"(?m)^ +\$([\d.]+)  ", text))) < 2 and not service.created


def test_a_dry_run_itemises_the_cap_and_leaves_nothing(service, tmp_path):
    service.offers = [offer(1, dph_base=0.45)]
    text = support.overnight(
        "train", "fineweb-edu", "--cost", 4, "--on", "vast", "--dry-run", cwd=tmp_path
    ).stdout
    items = {name: float(dollars) for dollars, name in re.findall(r"(?m)^ +\$([\d.]+)  (.*)", text)}
    assert sum(items.values()) == pytest.approx(4, abs=0.03)
    assert {"48 hours of a stopped disk", "one restart to fetch", "bandwidth"} < items.keys()
    assert not service.created and not (tmp_path / "runs").exists()
    assert support.overnight_json("status") == {"rentals": []}


@pytest.mark.parametrize(
    ("arrange", "options", "message"),
    [
        (lambda service: None, {"yes": False}, "Answer yes"),
        (lambda service: setattr(service, "credit", 3.5), {}, r"credit of \$3.50"),
        (lambda service: service.offers.clear(), {}, "no offer"),
        (lambda service: None, {"cost": 0.5}, "larger budget"),
        (lambda service: None, {"settings": {"vast.disk": 9}}, "at least 10 GB"),
        (lambda service: None, {"procs": 2}, r"vast\.gpus is 1"),
        (lambda service: None, {"price": 1}, "offer sets the price"),
        (lambda service: None, {"settings": {"vast.gpu": "rtx490"}}, "Did you mean"),
        (
            lambda service: service.fail("POST", "bundles", 429, {"error": "search_quota_exceeded"}),
            {},
            "midnight",
        ),
    ],
)
def test_refusals_rent_nothing_and_leave_no_folder(night, service, arrange, options, message):
    arrange(service)
    night.user = User(False)
    with pytest.raises(OvernightError, match=message):
        night.train(**options)
    assert not service.created and not night.run.exists()
    assert sum("bundles" in path for _, path, *_ in service.requests) <= 1


def test_a_bad_key_answered_with_404_is_named_but_not_shown(night, monkeypatch):
    monkeypatch.setenv("VAST_API_KEY", "an-old-key")
    with pytest.raises(OvernightError, match="does not accept the key") as error:
        night.train()
    assert "an-old-key" not in str(error.value)


def test_the_key_is_found_where_the_official_client_keeps_it(monkeypatch, tmp_path):
    monkeypatch.delenv("VAST_API_KEY", raising=False)
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert find_keys() == []
    (tmp_path / ".config/vastai").mkdir(parents=True)
    for name in (".vast_api_key", ".config/vastai/vast_api_key"):
        (tmp_path / name).write_bytes(f"\ufeff{name}\r\n".encode())
        assert find_keys() == [name]


def test_an_expired_two_factor_session_gives_way_to_the_api_key(night, service, monkeypatch, tmp_path):
    service.offers = [offer(1, BOOTS_TO="error")]
    monkeypatch.delenv("VAST_API_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "vastai").mkdir()
    (tmp_path / "vastai/vast_tfa_key").write_text(EXPIRED_SESSION)
    with pytest.raises(OvernightError, match="vastai tfa login"):
        night.train()
    (tmp_path / "vastai/vast_api_key").write_text(KEY)
    with pytest.raises(OvernightError, match="No offer is left"):
        night.train()
    assert len(service.created) == 1
    night.check()


def test_a_hub_token_travels_only_for_a_gated_source_and_with_consent(hub, monkeypatch):  # noqa: F811
    monkeypatch.setenv("HF_TOKEN", "hf_mine")
    hub.add("some/open", {"train.txt": b"text"})
    hub.add("some/gated", {"train.txt": b"more text"}, token="hf_mine")

    def secrets(name, user, **settings):
        asked = load_settings(overrides={"data.sources": f"hf://datasets/some/{name}", **settings})
        return secrets_for(asked, user)

    assert secrets("open", User(), **{"vast.send_hub_token": True}) == {}
    assert secrets("gated", User(True)) == {"HF_TOKEN": "hf_mine"}
    assert secrets("gated", User(), **{"vast.send_hub_token": True}) == {"HF_TOKEN": "hf_mine"}
    with pytest.raises(OvernightError, match="nothing was rented"):
        secrets("gated", User(False))
    replaying = {"base": "/a/model", "training.replay": "hf://datasets/some/gated"}
    assert secrets("open", User(True), **replaying) == {"HF_TOKEN": "hf_mine"}
    hub.fail("some/gated/resolve", 429)
    with pytest.raises(OvernightError, match="429"):
        secrets("gated", User(True))


@given(st.floats(0.05, 50), st.floats(0, 0.05), st.floats(0, 3000), st.floats(0, 5), st.floats(300, 10**5))
def test_the_longest_lease_two_parked_days_and_a_restart_come_to_no_more_than_the_cap(
    gpu, disk, set_up, settled, training
):
    terms = Terms("", 40, gpu + disk, disk, 0.1, 1e-11, 10**9, 7 * 10**9, 900, 600)
    cap = settled + sum(terms.items(training + set_up).values())
    rental = Rental("overnight-0123456789abcdef", 1, terms, 0, 0, 0, only_copy=True).leased(0, 3000)
    lease = Bill(cap, settled, rental).longest_lease(set_up, terms.restart)
    assert lease >= training + terms.teardown_seconds
    back = set_up + lease + STOPPING_SECONDS + 48 * 3600
    fetched = (
        rental.leased(set_up, lease).leased(back, terms.restart_seconds).replace(copied_bytes=14 * 10**9)
    )
    assert Bill(cap, settled, fetched).spent(fetched.running_until) <= cap


def test_the_official_client_accepts_the_stand_in(service, tmp_path):
    python = Path(support.program("vastai")).resolve().with_name("python")
    script = """if True:
        from vastai import VastAI
        vast = VastAI(retry=1)
        assert vast.client.server_url.startswith("http://127.0.0.1:")
        assert vast.show_user()["credit"] == 25
        offers = vast.search_offers("gpu_name=RTX_4090 reliability>0.99 cpu_ram>=30")
        assert [offer["id"] for offer in offers] == [1, 2, 3, 4], offers
        number = vast.create_instance(1, image="vastai/pytorch", disk=20, label="theirs")["new_contract"]
        assert vast.show_instance(number)["label"] == "theirs"
        assert len(vast.show_instances()) == 31
        assert vast.attach_ssh(number, "ssh-ed25519 AAAA")["success"]
        assert vast.stop_instance(number)["success"] and vast.start_instance(number)["success"]
        assert vast.destroy_instance(number)["success"]
        assert vast.show_instance(number) is None
    """
    for number in range(30):
        service.add_stranger(f"other-{number}")
    environment = {
        "VAST_URL": service.url,
        "VAST_API_KEY": KEY,
        "VASTAI_NO_UPDATE_CHECK": "1",
        "HOME": tmp_path,
    }
    subprocess.run([python, "-c", script], env=environment, check=True)
    assert len(service.created) == 1 and not service.ours


def test_a_rental_recorded_by_the_first_release_opens_whole(tmp_path):
    stored, run = Path(__file__).with_name("released_place.json").read_text(), Run(tmp_path)
    (tmp_path / "place.json").write_text(stored)
    places.record(run, places.recorded(run))
    assert json.loads((tmp_path / "place.json").read_text()) == json.loads(stored)


def listed_at_usual_prices(gpu, count=1):
    known = gpu_named(gpu)
    return offer(
        1, gpu_name=gpu, num_gpus=count, gpu_ram=1000 * known.gigabytes, dph_base=count * known.price
    )


@pytest.mark.parametrize("budget", [{"cost": 4}, {"cost": 20, "time": "6h"}, {"cost": 20, "time": "2h"}])
def test_plan_gives_the_tokens_that_a_rental_buys(service, budget):
    plan = overnight.plan("fineweb-edu", **budget)
    count, gpu = plan.machine.split(" x ")
    service.offers = [listed_at_usual_prices(gpu, int(count))]
    settings = {"vast.gpus": count, "vast.gpu": gpu}
    preview = overnight.train("fineweb-edu", on="vast", dry_run=True, settings=settings, **budget)
    parameters, tokens = map(
        parse_count, re.search(r"about (\S+) parameters, (\S+) tokens", preview).groups()
    )
    assert (parameters, tokens) == pytest.approx((plan.parameters, plan.tokens), rel=0.01)


@pytest.mark.parametrize("budget", [{"cost": 20}, {"time": "8h"}, {"cost": 20, "time": "8h"}])
def test_no_more_is_rented_than_the_text_can_use_unless_asked(service, corpus, budget):
    service.offers = [listed_at_usual_prices("RTX 4090")]

    def cap(**settings):
        user = User()
        text = overnight.train(corpus, on="vast", dry_run=True, settings=settings, reporter=user, **budget)
        return float(re.search(r"At most +\$([\d.]+)", text)[1]), "".join(user.warnings)

    (cut, said), (whole, silent) = cap(), cap(**{"vast.spend_all": True})
    assert cut < 1 and re.search(r"1\d\d epochs are enough", said) and "vast.spend_all=true" in said
    assert whole > 3.6 and "enough" not in silent


def test_a_time_beside_the_cost_bounds_the_rental(night, service):
    service.offers = [offer(1, dph_base=0.2)]  # At the usual price, the dollars would run out first.
    night.train(time="10h")
    assert 9 * 3600 < Run(night.run).settings.budget.time < 9.6 * 3600
    night.check()
