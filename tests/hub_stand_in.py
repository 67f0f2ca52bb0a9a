"""A stand-in for the Hugging Face Hub and for plain web servers, on loopback.

    def test_something(hub):  # with: from hub_stand_in import hub
        hub.add("owner/name", {"data/train.parquet": content})

The fixture points HF_ENDPOINT and OVERNIGHT_HOME at it, for this process and its children. In this process, waits
between tries take no time: they move the stand-in's clock.

Routes and headers follow the source of `huggingface_hub`, and rate limits follow the Hub's documentation. The
asterisks in a gated listing are as its users report them.
"""

import hashlib
import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest

_PAGE_OF_FILES = 3
ERROR_PAGE = b"<!DOCTYPE html>\n<html><body>Something went wrong</body></html>"


@dataclass
class Repository:
    files: dict[str, bytes]
    commit: str
    licence: str | None
    token: str | None

    def lfs_sha256(self, path):
        return None if path.endswith((".md", ".json")) else hashlib.sha256(self.files[path]).hexdigest()


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    sent: int = 0


@dataclass
class Hub:
    url: str = ""
    cdn_url: str = ""  # Large files come from another host, which must never see the token.
    repositories: dict[str, Repository] = field(default_factory=dict)
    web: dict[str, bytes] = field(default_factory=dict)
    requests: list[Request] = field(default_factory=list)
    faults: list[list] = field(default_factory=list)
    serves_ranges: bool = True
    offers_xet: bool = False  # Its Xet service always fails.
    clock: float = 0
    limited_until: dict[str, float] = field(default_factory=dict)
    closing: threading.Event = field(default_factory=threading.Event)

    def add(self, name, files, *, commit=None, licence=None, token=None, kind="datasets"):
        """Gives the commit. With a `token`, the files are gated."""
        commit = commit or hashlib.sha1(b"".join(files.values())).hexdigest()
        self.repositories[f"{kind}/{name}"] = Repository(files, commit, licence, token)
        return commit

    def add_web(self, path, content):
        self.web[f"/web/{path}"] = content
        return f"{self.url}/web/{path}"

    def fail(self, path_part, fault, times=10**6):
        """`fault` is a status, "page" (an error page with 200), "corrupt", or "drop" or "stall" (after 1,000 bytes)."""
        self.faults.append([path_part, fault, times])

    def exhaust(self, bucket, seconds=300):
        """Use up the rate limit of "api" or "resolvers" until its window ends."""
        self.limited_until[bucket] = self.clock + seconds

    def sleep(self, seconds):
        self.clock += seconds

    def bytes_sent(self, path_part=""):
        files = (each for each in self.requests if not each.path.startswith("/api/"))
        return sum(each.sent for each in files if path_part in each.path)

    def take_fault(self, path):
        for fault in self.faults:
            if fault[0] in path and fault[2] > 0:
                fault[2] -= 1
                return fault[1]
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        self.record = Request(unquote(url.path), {key.lower(): value for key, value in self.headers.items()})
        hub.requests.append(self.record)
        self.fault = hub.take_fault(self.record.path)
        if isinstance(self.fault, int):
            return self.reply(self.fault)
        if self.fault == "page":
            return self.reply(200, ERROR_PAGE)
        if url.path == "/xet-token":
            access = {"X-Xet-Access-Token": "token", "X-Xet-Token-Expiration": int(time.time()) + 3600}
            return self.reply(200, headers=access | {"X-Xet-Cas-Url": f"{hub.cdn_url}/xet"})
        if url.path.startswith("/xet/"):
            return self.reply(503)
        if self.record.path.startswith("/web/"):
            return (
                self.send_file(hub.web[self.record.path]) if self.record.path in hub.web else self.reply(404)
            )
        if signed := re.fullmatch(r"/cdn/([^/]+/[^/]+/[^/]+)/(.*)", self.record.path):
            return self.send_file(hub.repositories[signed[1]].files[signed[2]])
        bucket = "api" if url.path.startswith("/api/") else "resolvers"
        if (left := hub.limited_until.get(bucket, 0) - hub.clock) > 0:
            limit = {
                "RateLimit": f'"{bucket}";r=0;t={left:.0f}',
                "RateLimit-Policy": f'"fixed window";"{bucket}";q=500;w=300',
            }
            return self.reply(429, headers=limit)
        route = re.fullmatch(
            r"(/api)?(?:/(datasets|models))?/([^/]+/[^/]+)(?:/(resolve|revision|tree)/([^/]+)/?(.*))?",
            url.path,
        )
        name = route and f"{route[2] or 'models'}/{route[3]}"
        if not (repository := hub.repositories.get(name)):
            # The Hub does not tell a stranger whether a private repository exists.
            return self.reply(404 if "Authorization" in self.headers else 401, code="RepoNotFound")
        if unquote(route[5] or "main") not in ("main", repository.commit):
            return self.reply(404, code="RevisionNotFound")
        if route[4] == "resolve":
            return self.send_from(name, repository, unquote(route[6]))
        if route[4] == "tree":
            return self.send_tree(repository, unquote(route[6]), url)
        info = {"id": route[3], "sha": repository.commit, "cardData": {"license": repository.licence}}
        return self.reply(200, json.dumps(info).encode())

    do_HEAD = do_GET

    def has_access(self, repository):
        return not repository.token or self.headers.get("Authorization") == f"Bearer {repository.token}"

    def send_from(self, name, repository, path):
        if not self.has_access(repository):
            return self.reply(403 if "Authorization" in self.headers else 401, code="GatedRepo")
        headers = {"X-Repo-Commit": repository.commit}
        if path not in repository.files:
            return self.reply(404, code="EntryNotFound", headers=headers)
        if not (sha256 := repository.lfs_sha256(path)):
            return self.send_file(repository.files[path], headers)
        headers |= {
            "Location": f"{self.server.hub.cdn_url}/cdn/{name}/{quote(path)}",
            "X-Linked-Etag": f'"{sha256}"',
            "X-Linked-Size": len(repository.files[path]),
        }
        if self.server.hub.offers_xet:
            headers |= {"X-Xet-Hash": sha256, "X-Xet-Refresh-Route": f"{self.server.hub.url}/xet-token"}
        return self.reply(302, headers=headers)

    def send_tree(self, repository, folder, url):
        paths = [path for path in repository.files if not folder or path.startswith(f"{folder}/")]
        if not paths:
            return self.reply(404, code="EntryNotFound")
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        entries = []
        for path in paths[start : start + _PAGE_OF_FILES]:
            size, oid = len(repository.files[path]), hashlib.sha1(repository.files[path]).hexdigest()
            entries.append({"type": "file", "path": path, "size": size, "oid": oid})
            if sha256 := repository.lfs_sha256(path):
                shown = sha256 if self.has_access(repository) else "*" * 64
                entries[-1]["lfs"] = {"oid": shown, "size": size, "pointerSize": 130}
        following = f'<{self.server.hub.url}{url.path}?cursor={start + _PAGE_OF_FILES}>; rel="next"'
        headers = {"Link": following} if start + _PAGE_OF_FILES < len(paths) else {}
        return self.reply(200, json.dumps(entries).encode(), headers=headers)

    def send_file(self, content, headers=None):
        headers = {"ETag": f'"{hashlib.sha1(content[:4096]).hexdigest()}"', **(headers or {})}
        if self.fault == "corrupt":
            content = content[:-1] + bytes([content[-1] ^ 1])
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not (wanted and self.server.hub.serves_ranges):
            return self.reply(200, content, headers=headers)
        start, end = int(wanted[1]), min(int(wanted[2] or len(content)), len(content) - 1)
        headers["Content-Range"] = f"bytes {start}-{end}/{len(content)}"
        return self.reply(206, content[start : end + 1], headers=headers)

    def reply(self, status, body=b"", code=None, headers=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), "X-Error-Code": code, **(headers or {})}.items():
            if value is not None:
                self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            body = body[:1000] if self.fault in ("drop", "stall") else body
            self.record.sent = len(body)
            with suppress(ConnectionError):
                self.wfile.write(body)
            if self.fault == "stall":
                self.server.hub.closing.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from huggingface_hub import constants

    servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
    hub = Hub(f"http://127.0.0.1:{servers[0].server_port}", f"http://localhost:{servers[1].server_port}")
    for server in servers:
        server.hub = hub
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("OVERNIGHT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hf" / "hub"))
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.delenv("HF_TOKEN", raising=False)
    # The client reads these once, at import.
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf" / "hub"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "hf" / "token"))
    clock = SimpleNamespace(**vars(time) | {"sleep": hub.sleep})
    for module in (
        "overnight.data.sources.web",
        "huggingface_hub.utils._http",
        "huggingface_hub.file_download",
    ):
        monkeypatch.setattr(f"{module}.time", clock)
    yield hub
    hub.closing.set()
    for server in servers:
        server.shutdown()
        server.server_close()
