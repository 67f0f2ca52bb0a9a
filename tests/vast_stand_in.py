"""A stand-in for Vast.ai on loopback: its routes, its billing, and containers that run their `onstart`.

Time passes only in `advance`. A container's `date` and `sleep` are shell functions on the same clock, so the
real watchdog lives through a night in a moment. Every container is the one sshd, which lets in the keys of
those that are running.
"""

import itertools
import json
import os
import re
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from overnight import files

KEY = "the-accounts-key-4f9c"
EXPIRED_SESSION = "a-two-factor-key-of-last-week"
_SECONDS_TO_STOP = 10
_MOST_OFFERS = 64
_SMALLEST_DISK = 10
_IMAGE_GIGABYTES = 10
_ON_OUR_CLOCK = "exec 8<&0 9>&1; date() { echo $NOW; }; sleep() { echo $1 >&9; read NOW <&8 || exit; }\n"
_OPERATORS = {
    "eq": lambda value, wanted: value == wanted,
    "gt": lambda value, wanted: value > float(wanted),
    "gte": lambda value, wanted: value >= float(wanted),
    "in": lambda value, wanted: value in wanted,
}


def offer(number, **changes):
    """Keys in capitals are how its host will behave."""
    return {
        "id": number,
        "machine_id": 100 + number,
        "gpu_name": "RTX 4090",
        "num_gpus": 1,
        "gpu_ram": 24564,
        "dph_base": 2.0 + number / 100,
        "storage_cost": 0.2,
        "inet_down_cost": 0.004,
        "inet_up_cost": 0.004,
        "inet_down": 900.0,
        "reliability": 0.998,
        "reliability2": 0.998,
        "verification": "verified",
        "verified": True,
        "external": False,
        "rentable": True,
        "rented": False,
        "cpu_ram": 64_393,  # Already this offer's share.
        "cpu_cores": 96,
        "cpu_cores_effective": 24.0,
        "total_flops": 82.6,  # In fp32, which says little of a GPU's tensor cores.
        "cuda_max_good": 13.0,
        "compute_cap": 890,
        "direct_port_count": 12,
        "disk_space": 500.0,
        "duration": 30 * 86400.0,
        "BOOT": 15,
    } | changes


@dataclass
class Container:
    id: int
    label: str
    offer: dict
    disk: float
    created: float
    onstart: str = ""
    state: str = "loading"
    change: tuple | None = None
    keys: list = field(default_factory=list)
    shell: subprocess.Popen | None = None
    wakes: float | None = None

    @property
    def disk_hourly(self):
        return self.disk * self.offer["storage_cost"] / 720

    @property
    def gpu_hourly(self):
        return self.offer.get("REAL_PRICE", self.offer["dph_base"])


class Service:
    def __init__(self, sshd):
        self.sshd, self.now = sshd, float(int(time.time()))
        self.offers = [offer(number) for number in (1, 2, 3, 4)]
        self.containers, self.created, self.requests, self.faults = {}, [], [], []
        self.bill, self.credit, self.user = 0.0, 25.0, 77
        self.gpu_is_taken = False
        self.before_advancing = lambda seconds: seconds
        self._ids = itertools.count(1000)

    def fail(self, method, route, status, body="", times=10**6, anyway=False):
        """Answer so instead, or with no status hang up. `anyway` does what was asked first."""
        self.faults.append([method, route, status, body, anyway, times])

    def add_stranger(self, label):
        number = next(self._ids)
        free = offer(0, dph_base=0, storage_cost=0)
        self.containers[number] = Container(number, label, free, 10, self.now, state="running")

    @property
    def ours(self):
        return [each for each in self.created if each.id in self.containers]

    def sleep(self, seconds):
        self.advance(self.before_advancing(seconds))

    def advance(self, seconds):
        end = self.now + seconds
        while True:
            for container in self.ours:
                if container.change and container.change[0] <= self.now:
                    self.set_state(container, container.change[1])
                elif container.wakes is not None and container.wakes <= self.now:
                    self._wake(container, b"%d\n" % self.now)
            if self.now >= end:
                return
            events = [at for each in self.ours for at in (each.wakes, each.change and each.change[0]) if at]
            step = max(0, min([end, *events]) - self.now)
            for each in self.ours:
                billed = each.state in ("running", "frozen")
                self.bill += (each.disk_hourly + billed * each.gpu_hourly) * step / 3600
            self.now += step

    def set_state(self, container, state):
        was, container.state, container.change = container.state, state, None
        self._admit()
        if state == "running" and container.onstart and "NO_ONSTART" not in container.offer:
            variables = {"HOME": self.sshd.home, "CONTAINER_ID": container.id, "NOW": int(self.now)}
            variables |= {"CONTAINER_API_KEY": f"own-{container.id}", "PATH": os.defpath}
            container.shell = subprocess.Popen(
                ["sh", "-c", _ON_OUR_CLOCK + container.onstart],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={name: str(value) for name, value in variables.items()},
                bufsize=0,
            )
            self._wake(container, b"")
        elif was == "running":
            container.keys.clear()  # Nothing promises that an attached key outlasts a stop.
            self.kill_watchdog(container)
            self.sshd.kill_sessions()

    def kill_watchdog(self, container):
        container.wakes = None
        if container.shell:
            container.shell.stdin.close()
            container.shell.wait()

    def destroy(self, container):
        self.set_state(container, "destroyed")
        del self.containers[container.id]
        if container.onstart:
            files.remove(self.sshd.home / container.label)

    def _wake(self, container, line):
        container.shell.stdin.write(line)
        asleep = container.shell.stdout.readline()
        container.wakes = self.now + int(asleep) if asleep else None

    def _admit(self):
        keys = [key for each in self.ours if each.state == "running" for key in each.keys]
        (self.sshd.folder / "authorized_keys").write_text("".join(f"{key}\n" for key in keys))

    def answer(self, method, path, query, body, key):
        own = re.fullmatch(r"own-(\d+)", key)
        if key == EXPIRED_SESSION:
            return 404, {"success": False, "msg": "Session expired. Please log in again."}
        if key != KEY and not (own and path == f"/api/v0/instances/{own[1]}/"):
            return 404, {"success": False, "error": "auth_error", "msg": f"Invalid user key {key}"}
        route = method, re.sub(r"/\d+/", "/N/", path)
        number = int((re.findall(r"/(\d+)/", path) or [0])[0])
        if route == ("GET", "/api/v0/users/current"):
            return 200, {"id": self.user, "balance": 0, "credit": self.credit - self.bill, "api_key": KEY}
        if route == ("POST", "/api/v0/bundles/"):
            return 200, {"offers": self._search(body)}
        if route == ("PUT", "/api/v0/asks/N/"):
            return self._create(number, body)
        if route == ("GET", "/api/v1/instances/"):
            return self._list(query)
        container = self._listed().get(number)
        if route == ("GET", "/api/v0/instances/N/"):
            return 200, {"instances": container and self._row(container) | {"ports": None}}
        if container is None:
            return 404, {"success": False, "error": "not_found"}
        if route == ("POST", "/api/v0/instances/N/ssh/"):
            container.keys.append(body["ssh_key"])
            self._admit()
        elif route == ("DELETE", "/api/v0/instances/N/"):
            self.destroy(container)
        elif route == ("PUT", "/api/v0/instances/N/") and body["state"] == "stopped":
            if container.state == "exited":
                container.change = None
            elif not container.change or container.change[1] != "exited":
                container.change = self.now + _SECONDS_TO_STOP, "exited"
        elif route == ("PUT", "/api/v0/instances/N/") and body["state"] == "running":
            container.change = None if self.gpu_is_taken else (self.now + 15, "running")
        else:
            return 400, {"success": False, "error": "invalid_args"}
        return 200, {"success": True}

    def _listed(self):
        return {
            number: each
            for number, each in self.containers.items()
            if self.now >= each.created + each.offer.get("UNLISTED", 0)
        }

    def _search(self, query):
        filters = {name: tests for name, tests in query.items() if isinstance(tests, dict)}
        rows = [
            {key: value for key, value in each.items() if key.islower()}
            | {"dph_total": each["dph_base"] + query["allocated_storage"] * each["storage_cost"] / 720}
            for each in self.offers
            if "UNFILTERED" in each
            or all(
                _OPERATORS[op](each[name], to) for name, tests in filters.items() for op, to in tests.items()
            )
        ]
        if query.get("order") == [["flops_per_dphtotal", "desc"]]:
            rows.sort(key=lambda row: -row["total_flops"] / row["dph_total"])
        return rows[:_MOST_OFFERS]

    def _create(self, number, body):
        taken = next((each for each in self.offers if each["id"] == number), {"GONE": 404})
        if "GONE" in taken:
            return taken["GONE"], {
                "success": False,
                "error": "invalid_args",
                "msg": "error 404/3603: no_such_ask",
            }
        if (
            len(body["onstart"] or "") > 4048
            or body["client_id"] != "me"
            or body["disk"] < _SMALLEST_DISK
            or not isinstance(body["env"], dict)
        ):
            return 400, {"success": False, "error": "invalid_args"}
        container = Container(next(self._ids), body["label"], taken, body["disk"], self.now, body["onstart"])
        container.change = self.now + taken["BOOT"], taken.get("BOOTS_TO", "running")
        self.containers[container.id] = container
        self.created.append(container)
        self.bill += _IMAGE_GIGABYTES * taken["inet_down_cost"]
        return 200, {"success": True, "new_contract": container.id, "instance_api_key": f"own-{container.id}"}

    def _list(self, query):
        if (limit := int(query.get("limit", 25))) > 25:
            return 400, {"success": False, "error": "invalid_args"}
        label = json.loads(query.get("select_filters", "{}")).get("label", {}).get("eq")
        rows = [self._row(each) for each in self._listed().values() if label in (None, each.label)]
        rows = [row for row in rows if row["id"] > int(query.get("after_token", 0))]
        return 200, {
            "instances": rows[:limit],
            "next_token": str(rows[limit - 1]["id"]) if rows[limit:] else None,
        }

    def _row(self, container):
        direct = {"22/tcp": [{"HostIp": "0.0.0.0", "HostPort": str(self.sshd.port)}]}
        return {
            "id": container.id,
            "label": container.label,
            "actual_status": container.state,
            "status_msg": container.offer.get("SAYS"),
            "gpu_name": container.offer["gpu_name"],
            "dph_total": container.gpu_hourly + container.disk_hourly,
            "disk_space": container.disk,
            "storage_cost": container.offer["storage_cost"],
            "start_date": container.created,
            "extra_env": [],
            "public_ipaddr": "127.0.0.1\n",
            "ports": direct if container.state == "running" and "PROXY_ONLY" not in container.offer else None,
            "ssh_host": None if "NO_PROXY" in container.offer else "127.0.0.1",
            "ssh_port": self.sshd.port,
        }


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        service, url = self.server.service, urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if url.path == "/clock":
            if seconds := float(query["sleep"]):
                service.sleep(seconds)
            return self._reply(200, service.now)
        key = self.headers.get("Authorization", "").removeprefix("Bearer ")
        service.requests.append((self.command, url.path, body, key))
        for fault in service.faults:
            method, route, status, text, anyway, times = fault
            if times and method == self.command and route in url.path:
                fault[-1] -= 1
                if anyway:
                    service.answer(self.command, url.path, query, body, key)
                return self._reply(status, text) if status else None
        return self._reply(*service.answer(self.command, url.path, query, body, key))

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def _reply(self, status, body):
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serve(sshd):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        service = server.service = Service(sshd)
        service.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()
            for container in service.ours:
                service.destroy(container)
