"""Who is let in, what is refused, and what becomes of a client that leaves."""

import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from data_support import refusal
from reciter import turns
from support import posix_only, running, wait_for

import overnight
from overnight.models.engine import MAX_ROWS
from overnight.serving import scheduler
from overnight.serving.guard import MAX_BODY_BYTES

ENDLESS = {"model": "run", "prompt": "A fox", "temperature": 0, "max_tokens": 10**9, "n": 16}


@pytest.fixture(scope="module")
def http(server):
    with httpx.Client(base_url=server.url, timeout=120) as client:
        yield client


def sent(server, body):
    """Return a connection on which a request has been sent, and nothing is read."""
    url, data = httpx.URL(server.url), json.dumps(body)
    connection = socket.create_connection((url.host, url.port))
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}"
    connection.sendall(f"{head}\r\n\r\n{data}".encode())
    return connection


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "LOCALHOST:9000", "Origin": "http://localhost:9000"}, 200),  # As through `ssh -L`.
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example", "Origin": "http://localhost.other.example"}, 403),
        ({"Host": "[unclosed"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_foreign_hosts_and_origins_are_refused(http, headers, status):
    assert http.get("/", headers=headers).status_code == status
    assert (
        http.post("/v1/completions", headers=headers, json={"prompt": "A", "max_tokens": 1}).status_code
        == status
    )


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("completions", {"prompt": "A fox " * 99}, 400, "context is 128"),
        ("completions", {"prompt": [[1], [320]]}, 400, "from 0 to 319"),
        ("completions", {"prompt": []}, 400, "token ids"),
        ("completions", {"prompt": ["A"] * 257}, 400, "at most 256"),
        ("completions", {"prompt": "\ud83d"}, 400, "no Unicode character"),
        ("completions", {"prompt": "A", "stop": "\ud83d"}, 400, "`stop`"),
        ("completions", {"prompt": "A", "temperature": float("nan")}, 400, "`temperature`"),
        ("completions", {"prompt": "A", "max_tokens": -2}, 400, "`max_tokens`"),
        ("completions", {"prompt": "A", "frequency_penalty": 3}, 400, "`frequency_penalty`"),
        ("completions", {"prompt": "A", "logit_bias": {"1": 5}}, 400, "not supported"),
        ("completions", {}, 400, "`prompt`"),
        ("completions", [], 400, "not a JSON object"),
        ("completions", b"{", 400, "not JSON"),
        ("completions", b"[" * 5000, 400, "not JSON"),
        ("completions", b" " * (MAX_BODY_BYTES + 1), 413, "at most"),
        ("completions", [b" " * MAX_BODY_BYTES, b" "], 413, "at most"),
        ("chat/completions", {"messages": turns("A fox " * 99), "stream": True}, 400, "too long"),
        ("chat/completions", {"messages": turns("Who?"), "logprobs": True}, 400, "not supported"),
        ("chat/completions", {"messages": [{"role": "robot", "content": ""}]}, 400, "roles"),
        ("chat/completions", {"messages": turns("Who?"), "model": "run"}, 400, "is a base model"),
        ("embeddings", {}, 404, "/v1/chat/completions"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_gets_a_clear_refusal(http, path, body, status, words):
    is_raw = isinstance(body, bytes) or (body and isinstance(body, list))  # A list is sent in chunks.
    response = http.post(f"/v1/{path}", content=body if is_raw else json.dumps(body))
    assert response.status_code == status and words in response.json()["error"]["message"]


def test_a_full_queue_refuses_at_once_and_clients_that_leave_free_it(server, http, gate):
    limit = scheduler.MAX_REQUESTS
    clients = [sent(server, ENDLESS | {"stream": number % 2 == 0}) for number in range(limit)]
    wait_for(lambda: server._scheduler.admitted == limit)
    full = http.post("/v1/completions", json=ENDLESS)
    assert (full.status_code, full.json()["error"]["code"]) == (429, "queue_full")
    assert http.get("/v1/models").is_success and gate.tokens == 0
    for client in clients:
        client.close()
    wait_for(lambda: server._scheduler.admitted == 0)
    gate.let()
    assert http.post("/v1/completions", json=ENDLESS | {"max_tokens": 3, "n": 1}).is_success
    assert gate.tokens <= 3 + MAX_ROWS  # One step may have been under way.


def test_a_short_answer_does_not_wait_for_a_long_one(server, http):
    with sent(server, ENDLESS):
        wait_for(lambda: server._scheduler.admitted == 1)
        assert http.post("/v1/completions", json=ENDLESS | {"max_tokens": 3, "n": 1}).is_success
        wait_for(lambda: server._scheduler.admitted == 1)
    wait_for(lambda: server._scheduler.admitted == 0)


def test_clients_that_stop_reading_hold_up_nobody(server, http, monkeypatch):
    monkeypatch.setattr("overnight.serving.completions._event", lambda _: " " * 2**20)  # It fills any buffer.
    with ExitStack() as stalled:
        for _ in range(8):
            stalled.enter_context(sent(server, ENDLESS | {"stream": True}))
        wait_for(lambda: server._scheduler.admitted == 8)
        assert http.post("/v1/completions", json=ENDLESS | {"max_tokens": 40, "n": 1}).is_success
    wait_for(lambda: server._scheduler.admitted == 0)


def test_a_client_that_reads_nothing_for_long_loses_its_place(server, monkeypatch):
    monkeypatch.setattr("overnight.serving.completions._event", lambda _: " " * 2**20)
    monkeypatch.setattr("overnight.serving.app._PATIENCE_SECONDS", 0.3)
    with sent(server, ENDLESS | {"stream": True}) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        wait_for(lambda: server._scheduler.admitted == 0, seconds=20)


@pytest.mark.parametrize("path", ["completions", "chat/completions"])
def test_a_huge_prompt_holds_up_nobody(server, http, path):
    text, answered = "A fox " * 100_000, 0
    with ThreadPoolExecutor(1) as pool:
        huge = pool.submit(http.post, f"/v1/{path}", json={"prompt": text, "messages": turns(text)})
        wait_for(lambda: server._scheduler.admitted == 1)
        while not huge.done():
            answered += http.get("/v1/models").is_success
    assert huge.result().status_code == 400 and answered > 5


def test_bad_options_are_refused_before_a_model_is_loaded(server, monkeypatch):
    def refused(**options):
        return refusal(lambda: overnight.serve("./absent", wait=False, **{"port": 0} | options))

    monkeypatch.setenv("OVERNIGHT_API_KEY", "")
    assert "needs a key" in refused(host="0.0.0.0") and "needs a key" in refused(host="")
    assert "empty" in refused(api_key="") and "out of range" in refused(port=65536)
    assert "Choose another" in refused(port=httpx.URL(server.url).port)
    assert "does not exist" in refused()


def test_off_loopback_any_host_name_will_do_but_no_other_origin(trained_run, monkeypatch):
    monkeypatch.setattr("overnight.serving.server.is_loopback", lambda _: False)
    headers = {"Host": "my-server.example", "Authorization": "Bearer sesame"}
    with (
        overnight.serve(trained_run, port=0, api_key="sesame", wait=False) as server,
        httpx.Client(base_url=server.url, headers=headers, timeout=120) as http,
    ):
        assert http.get("/v1/models", headers={"Origin": "https://my-server.example"}).is_success
        assert http.get("/v1/models", headers={"Origin": "https://other.example"}).status_code == 403


@posix_only
def test_the_command_serves_with_a_key_until_ctrl_c(trained_run, monkeypatch):
    monkeypatch.setenv("OVERNIGHT_API_KEY", "sesame")
    with running("serve", trained_run, "--port", 0, "--json", stdout=subprocess.PIPE) as process:
        url = json.loads(process.stdout.readline())["url"]
        with httpx.Client(base_url=url, timeout=120) as http:
            assert url.startswith("http://127.0.0.1:") and http.get("/").is_success
            for wrong in ({}, {"Authorization": "Bearer sesam"}, {"Authorization": "Bearer é".encode()}):
                assert http.get("/v1/models", headers=wrong).status_code == 401
            key = {"Authorization": "Bearer sesame"}
            with http.stream(
                "POST", "/v1/completions", json=ENDLESS | {"stream": True}, headers=key
            ) as stream:
                process.send_signal(signal.SIGINT)
                assert "shutting down" in stream.read().decode()
        assert process.wait(120) == 0 and "Traceback" not in process.stderr.read()
