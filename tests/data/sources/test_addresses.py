"""What an address means from one day to the next, and where its credentials go."""

import base64
import io
import logging
import os
import shutil
import subprocess
import sys
import tarfile
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from data_support import parquet, prepare, read, refusal, write
from hub_stand_in import hub  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from support import Recorder, stories, tiny_settings
from support import overnight as command

import overnight
from overnight import addresses
from overnight.config.requests import TrainRequest
from overnight.data.sources.hub import model_file
from overnight.launch.ssh.bundle import run_bundle
from overnight.reporter import Task
from overnight.run import Run

# ruff: noqa: F811

PASSWORD, TOKEN = "sw0rdfish", "t0ken4711"
LOGIN = base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
TEXT = "<|endoftext|>".join(stories(60))


class _Files(SimpleHTTPRequestHandler):
    """Python's own server gives a time of modification, and no ETag. It has `private/` behind a login."""

    def do_GET(self):
        self.server.requests.append(self.path)
        if "private" in self.path and (self.headers["Authorization"], TOKEN in self.path) != (
            f"Basic {LOGIN}",
            True,
        ):
            return self.send_error(401)
        with suppress(ConnectionError):
            return super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path_factory, tmp_path, monkeypatch):
    folder = tmp_path_factory.mktemp("site")
    write(folder / "private" / "a.txt", TEXT)
    monkeypatch.setenv("OVERNIGHT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(addresses, "_given", {})
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=folder))
    server.requests, host = [], f"127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def close():
        server.shutdown()
        server.server_close()

    private = f"http://ann:{PASSWORD}@{host}/private/a.txt?download=1&t={TOKEN}"
    yield SimpleNamespace(
        folder=folder, url=f"http://{host}", private=private, close=close, requests=server.requests
    )
    close()


def assert_no_credentials(*texts, under=None):
    paths = list(under.rglob("*")) if under else []
    written = [path.read_bytes() for path in paths if path.is_file()]
    for content in [*written, *(str(each).encode() for each in [*texts, *paths])]:
        assert not any(secret.encode() in content for secret in (PASSWORD, TOKEN, LOGIN)), content[:2000]


@given(
    st.text("a1:@/?#[]%&= '", max_size=4),
    st.sampled_from(
        [
            "https://ann:{0}{1}{0}@host/a.txt",
            "HTTP://{0}@[::1]:80/a.txt",
            "s3://key:{0}{1}@bucket/a",
            "hf://ann:{0}@datasets/a/b@main",
            "hf://datasets/a/b?token={0}",
            " https://host/a.txt?{0}",
            "https://host/a.txt?dl=1&X-Amz-Signature={0}{1}",
            "https://host/a.txt?file=https://ann:{0}@other/a",
            "https://host/a.txt;jsessionid={0}",
            "https://host/a.txt#access_token={0}",
        ]
    ),
)
def test_a_public_name_has_no_secret_and_stays_as_it_is(noise, form):
    public = addresses.public_name(form.format(PASSWORD, noise))
    assert PASSWORD not in public and addresses.public_name(public) == public == addresses.redacted(public)


def test_public_names_keep_what_is_no_secret_and_keep_addresses_apart():
    plain = [
        "https://host:8080/@ann/a.csv?format=csv&gid=0",
        "hf://datasets/a/b@main/train-?.json",
        "a?b=c@d",
    ]
    assert list(map(addresses.public_name, plain)) == plain
    different = ["http://h/a?t=1", "http://h/a?t=2", "http://ann:x@h/a", "http://bob:x@h/a", "http://h/a"]
    assert len(set(map(addresses.public_name, different))) == len(different)
    assert addresses.public_name("http://ann:x@h/a?pw=1") == addresses.public_name("http://ann:y@h/a?pw=2")


def test_no_written_byte_log_or_result_has_the_credentials(site, tmp_path, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    run, url, settings = tmp_path / "run", site.private, tiny_settings()
    results = [
        overnight.prepare(url, out=tmp_path / "cache"),
        overnight.prepare(url, out=tmp_path / "cache"),
        overnight.plan(url, steps=5),
        overnight.train(url, steps=2, out=run, settings=settings),
        overnight.evaluate(run, texts=[url], limit=2),
        overnight.inspect(run),
        overnight.sweep(
            out=tmp_path / "sweep", vary={"data.sources": [url]}, steps=2, procs=1, settings=settings
        ),
    ]
    assert os.name != "posix" or not (tmp_path / "home" / "downloads").stat().st_mode & 0o077
    assert "HTTP Request" in caplog.text
    assert_no_credentials(*results, caplog.text, *capfd.readouterr(), *os.environ.values(), under=tmp_path)


def test_no_error_has_the_credentials(site, tmp_path):
    url, host = site.private, site.url.removeprefix("http://")
    config = write(tmp_path / "in" / "a.yaml", f"data:\n  sources: [{url}\n")
    missing, denied = refusal(read, url.replace("a.txt", "b.txt")), refusal(read, url.replace("ann", "bob"))
    unquoted = refusal(read, f"http://ann:{PASSWORD}/{PASSWORD}@{host}/a.txt")
    assert "HTTP 404" in missing and "HTTP 401" in denied and "%2F" in unquoted
    assert_no_credentials(
        missing,
        denied,
        unquoted,
        *(refusal(read, url.replace("http://", start)) for start in ("ftp://", "hf://", "http:/", "")),
        refusal(read, url.replace("a.txt", "a.zip")),
        refusal(prepare, url, tokenizer=url),
        refusal(overnight.plan, url, base=url),
        refusal(overnight.plan, config=config),
        refusal(overnight.resume, url),
        command("status", "run", url, status=2).stderr,
    )


def test_a_run_resumes_without_them_and_says_when_it_needs_them(site, tmp_path, monkeypatch):
    run = tmp_path / "run"
    overnight.train(site.private, steps=2, out=run, settings=tiny_settings())
    addresses._given.clear()
    shutil.rmtree(tmp_path / "home" / "caches")
    assert overnight.resume(run, steps=3).steps == 3
    shutil.rmtree(tmp_path / "home")
    assert addresses.VARIABLE in refusal(overnight.resume, run, steps=4)
    monkeypatch.setenv(addresses.VARIABLE, site.private)
    assert overnight.resume(run, steps=4).steps == 4
    assert_no_credentials(under=tmp_path)


def test_a_host_is_sent_the_text_and_no_credentials(site, tmp_path):
    for split in ("train", "test"):
        write(tmp_path / "set" / f"{split}.txt", split)
    settings = TrainRequest.of(sources=[site.private, tmp_path / "set"]).settings
    run_bundle(Run.create(tmp_path / "run", settings), settings, "/there").write(sent := io.BytesIO(), Task())
    with tarfile.open(fileobj=io.BytesIO(sent.getvalue())) as archive:
        contents = {each.name: archive.extractfile(each).read() for each in archive}
    assert {TEXT.encode(), b"train", b"test"} <= set(contents.values())
    assert b"http" not in contents["run/config.yaml"]
    assert_no_credentials(contents)


def test_a_changed_file_is_read_anew_and_the_last_serves_offline(site):
    url = f"{site.url}/a.txt"
    for text in ("one", "two", "three"):  # The first two have the same size, and most likely the same second.
        write(site.folder / "a.txt", text)
        assert read(url) == [text]
    site.close()
    reporter = Recorder()
    assert read(url, reporter=reporter) == ["three"] and "cannot be reached" in reporter.warnings[0]


def test_an_unchanged_file_is_downloaded_once_and_a_removed_one_is_refused(site):
    os.utime(path := write(site.folder / "a.txt", "one"), (10**9, 10**9))
    assert read(url := f"{site.url}/a.txt") == read(url) == ["one"] and len(site.requests) == 3
    path.unlink()
    assert "HTTP 404" in refusal(read, url)


def test_a_file_that_grows_under_the_same_etag_is_read_anew(hub):
    for text in ("a" * 5000, "a" * 5001):
        assert read(hub.add_web("a.txt", text.encode())) == [text]


def test_a_branch_on_the_hub_is_followed(hub):
    for text in ("one", "two"):
        hub.add("acme/tales", {"train.txt": text.encode()})
        hub.add("acme/model", {"config.json": text.encode()}, kind="models")
        assert read("hf://datasets/acme/tales") == [text]
        assert model_file("acme/model", "config.json").read_text() == text


def test_a_run_keeps_to_the_file_that_it_began_with(site, tmp_path):
    url, run = f"{site.url}/a.txt", tmp_path / "run"
    write(site.folder / "a.txt", TEXT)
    overnight.train(url, steps=2, out=run, settings=tiny_settings())
    prepare(url, out=tmp_path / "cache")
    write(site.folder / "a.txt", TEXT.upper())
    assert "a.txt has changed" in refusal(prepare, url, out=tmp_path / "cache")
    shutil.rmtree(tmp_path / "home" / "caches")
    site.requests.clear()
    reporter = Recorder()
    assert overnight.resume(run, steps=3, reporter=reporter).steps == 3 and not site.requests


def test_a_failed_xet_transfer_is_tried_again(hub, tmp_path):
    hub.add("acme/tales", {"train.parquet": parquet({"text": stories(50)})})
    hub.offers_xet = True
    script = (
        "import overnight.cli as cli, overnight.data.sources.web as w; w._RETRY_SECONDS = 0, 0; cli.main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "prepare", "hf://datasets/acme/tales", "--documents", "9"],
        env=os.environ | {"HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "0", "HF_HUB_DISABLE_XET": "0"},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (
        done.returncode == 2 and "after 3 tries" in done.stderr and "HF_HUB_DISABLE_XET=1" in done.stderr
    ), done.stderr
    assert sum(request.path.startswith("/xet/") for request in hub.requests) >= 3


@pytest.mark.parametrize("name", ["a/b/c", "./gone", "/gone/away", "gone.json", "two words"])
def test_a_base_that_can_only_be_a_path_does_not_exist(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert refusal(overnight.plan, base=name, steps=5).startswith(f"{name} does not exist.")
