"""A stand-in for the Hugging Face Hub and for plain web servers, on loopback.

    def test_something(hub):  # with: from hub_stand_in import hub
        hub.add("owner/name", {"data/train.parquet": content})

The fixture points HF_ENDPOINT and OVERNIGHT_HOME at it, for this process and its children.
"""

import hashlib
import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

_PAGE_OF_FILES = 3
ERROR_PAGE = b"<!DOCTYPE html>\n<html><body>Something went wrong</body></html>"


@dataclass
class Repository:
    files: dict[str, bytes]
    commit: str
    licence: str | None
    token: str | None


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    sent: int = 0


@dataclass
class Hub:
    url: str = ""
    repositories: dict[str, Repository] = field(default_factory=dict)
    web: dict[str, bytes] = field(default_factory=dict)
    requests: list[Request] = field(default_factory=list)
    faults: list[list] = field(default_factory=list)
    serves_ranges: bool = True
    delay: float = 0

    def add(self, name, files, *, commit=None, licence=None, token=None, kind="datasets"):
        """Gives the commit. With a `token`, the files are gated."""
        commit = commit or hashlib.sha1(b"".join(files.values())).hexdigest()
        self.repositories[f"{kind}/{name}"] = Repository(files, commit, licence, token)
        return commit

    def add_web(self, path, content):
        self.web[f"/web/{path}"] = content
        return f"{self.url}/web/{path}"

    def fail(self, path_part, fault, times=10**6):
        """`fault` is a status, "page" (an error page with 200), "drop" (after 1,000 bytes) or "corrupt"."""
        self.faults.append([path_part, fault, times])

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
        if self.record.path in hub.web:
            return self.send_file(hub.web[self.record.path])
        route = re.fullmatch(
            r"(/api)?(?:/(datasets|models))?/([^/]+/[^/]+)(?:/(resolve|revision|tree)/([^/]+)/?(.*))?",
            url.path,
        )
        repository = route and hub.repositories.get(f"{route[2] or 'models'}/{route[3]}")
        if not repository:
            return self.reply(404, code="RepoNotFound")
        if unquote(route[5] or "main") not in ("main", repository.commit):
            return self.reply(404, code="RevisionNotFound")
        if route[4] == "resolve":
            return self.send_from(repository, unquote(route[6]))
        if route[4] == "tree":
            return self.send_tree(repository, unquote(route[6]), url)
        info = {"id": route[3], "sha": repository.commit, "cardData": {"license": repository.licence}}
        return self.reply(200, json.dumps(info).encode())

    do_HEAD = do_GET

    def send_from(self, repository, path):
        if repository.token and self.headers.get("Authorization") != f"Bearer {repository.token}":
            return self.reply(401, code="GatedRepo")
        if path not in repository.files:
            return self.reply(404, code="EntryNotFound", headers={"X-Repo-Commit": repository.commit})
        return self.send_file(repository.files[path], {"X-Repo-Commit": repository.commit})

    def send_tree(self, repository, folder, url):
        paths = [path for path in repository.files if not folder or path.startswith(f"{folder}/")]
        if not paths:
            return self.reply(404, code="EntryNotFound")
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        entries = []
        for path in paths[start : start + _PAGE_OF_FILES]:
            size, sha256 = len(repository.files[path]), hashlib.sha256(repository.files[path]).hexdigest()
            entries.append({"type": "file", "path": path, "size": size, "oid": sha256[:40]})
            if not path.endswith(".md"):
                entries[-1]["lfs"] = {"oid": sha256, "size": size, "pointerSize": 130}
        following = f'<{self.server.hub.url}{url.path}?cursor={start + _PAGE_OF_FILES}>; rel="next"'
        headers = {"Link": following} if start + _PAGE_OF_FILES < len(paths) else {}
        return self.reply(200, json.dumps(entries).encode(), headers=headers)

    def send_file(self, content, headers=None):
        time.sleep(self.server.hub.delay)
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
            body = body[:1000] if self.fault == "drop" else body
            self.record.sent = len(body)
            with suppress(ConnectionError):
                self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from huggingface_hub import constants

    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.hub = Hub(f"http://127.0.0.1:{server.server_port}")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", server.hub.url)
    monkeypatch.setenv("OVERNIGHT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hf" / "hub"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_TOKEN", raising=False)
    # The client reads these two once, at import.
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf" / "hub"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "hf" / "token"))
    monkeypatch.setattr("overnight.data.sources.web.RETRY_SECONDS", (0, 0))
    yield server.hub
    server.shutdown()
    server.server_close()
