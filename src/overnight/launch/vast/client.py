"""Vast.ai's REST routes. The account's key is read here, and goes nowhere but into their headers."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
from pydantic import BaseModel, ValidationError

from overnight.errors import OvernightError
from overnight.launch.place import Unreachable
from overnight.launch.vast import clock

_PAUSES = (5, 5, 10, 20, 40)
_LONGEST_PAUSE = 120
_GET_A_KEY = "Make a key at https://cloud.vast.ai/manage-keys/ and put it in VAST_API_KEY."
_LOG_IN = "Start a new two-factor session with `vastai tfa login`, or put an API key in VAST_API_KEY."
_BAD_KEY = r"auth_error|invalid.user.key|session expired"
# A boot may fail for good and never leave its state. Vast.ai's own image tests give up on these.
_FAILED_STATES = ("error", "exited", "offline", "stopped", "unknown")
_FAILED_MESSAGES = (
    "error response from daemon|failed to pull image|manifest unknown|no space left|oci runtime|unauthorized"
)


class Refused(OvernightError):
    """The service has said no, so nothing was done."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"Vast.ai refused (HTTP {status}): {message}")
        self.status, self.message = status, message


class BadKey(OvernightError):
    pass


class Instance(BaseModel):
    id: int
    label: str | None = None
    actual_status: str | None = None
    status_msg: str | None = None
    gpu_name: str | None = None
    dph_total: float | None = None
    disk_space: float | None = None
    storage_cost: float | None = None
    public_ipaddr: str | None = None
    ports: Any = None
    ssh_host: str | None = None
    ssh_port: int | None = None

    @property
    def running(self) -> bool:
        return self.actual_status == "running"

    @property
    def frozen(self) -> bool:
        """A frozen instance's GPU is billed, while its watchdog cannot act."""
        return self.actual_status == "frozen"

    @property
    def stopped(self) -> bool:
        return self.actual_status in ("stopped", "exited")

    @property
    def failed_to_boot(self) -> bool:
        says_so = re.search(_FAILED_MESSAGES, self.status_msg or "", re.I)
        return self.actual_status in _FAILED_STATES or bool(says_so)

    @property
    def addresses(self) -> list[tuple[str, int]]:
        """The direct one, which copies faster, and then the proxy's."""
        found = [(self.ssh_host, self.ssh_port)]
        with suppress(LookupError, TypeError, ValueError):
            found.insert(0, (self.public_ipaddr, int(self.ports["22/tcp"][0]["HostPort"])))
        plain = [((name or "").strip(), port) for name, port in found]
        return [(name, port) for name, port in plain if port and re.fullmatch(r"\w[\w.:-]*", name)]


class User(BaseModel):
    """The reply also holds the key, which must not get past this class."""

    id: int
    credit: float | None = None
    balance: float | None = None

    @property
    def spendable(self) -> float:
        credit, balance = self.credit or 0, self.balance or 0
        return max(credit, balance) + min(balance, 0)


def service_url() -> str:
    return (os.environ.get("VAST_URL") or "https://console.vast.ai").rstrip("/")


def find_keys() -> list[str]:
    """Return the keys that the official client would try, in its order."""
    if key := os.environ.get("VAST_API_KEY", "").strip():
        return [key]
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "vastai")
    api_key = _stored_key(folder / "vast_api_key") or _stored_key(Path.home() / ".vast_api_key")
    return [key for key in (_stored_key(folder / "vast_tfa_key"), api_key) if key]


def _stored_key(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace").strip() if path.is_file() else ""


class Client:
    def __init__(self) -> None:
        self._keys = find_keys()
        if not self._keys:
            raise BadKey("There is no key for Vast.ai.", _GET_A_KEY)
        if not all(re.fullmatch(r"[!-~]+", key) for key in self._keys):
            raise BadKey("The key for Vast.ai holds spaces or other characters that no key has.", _GET_A_KEY)
        self._http = httpx.Client(timeout=60)

    def user(self) -> User:
        return _parsed(User, self._ask("GET", "v0/users/current"))

    def offers(self, query: dict[str, Any]) -> list[Any]:
        return _field(self._ask("POST", "v0/bundles/", query), "offers") or []

    def create(self, offer: int, request: dict[str, Any]) -> int:
        """One try: a create whose reply was lost may well have rented. That raises `Unreachable`."""
        reply = self._ask("PUT", f"v0/asks/{offer}/", {"client_id": "me", **request}, pauses=())
        if not isinstance(number := _field(reply, "new_contract"), int):
            raise Unreachable("Vast.ai's answer names no instance.")
        return number

    def instance(self, number: int) -> Instance | None:
        try:
            row = _field(self._ask("GET", f"v0/instances/{number}/", owner="me"), "instances")
        except Refused as error:
            if error.status != 404:
                raise
            return None
        return None if row is None else _parsed(Instance, row)

    def instances(self, label: str | None = None) -> Iterator[Instance]:
        query = {
            "select_filters": json.dumps({"label": {"eq": label}} if label else {}),
            "order_by": json.dumps([{"col": "id", "dir": "asc"}]),
            "limit": "25",
        }
        while True:
            page = self._ask("GET", "v1/instances/", None, _PAUSES, **query)
            rows = (_parsed(Instance, row) for row in _field(page, "instances") or [])
            yield from (row for row in rows if label in (None, row.label))
            if page.get("next_token") in (None, "", query.get("after_token")):
                return
            query["after_token"] = page["next_token"]

    def attach_key(self, number: int, public_key: str) -> None:
        self._ask("POST", f"v0/instances/{number}/ssh/", {"ssh_key": public_key})

    def set_state(self, number: int, state: str) -> None:
        self._ask("PUT", f"v0/instances/{number}/", {"state": state})

    def destroy(self, number: int) -> None:
        """Whatever this answers, only a later look shows that the instance is gone."""
        self._ask("DELETE", f"v0/instances/{number}/", {}, pauses=())

    def _ask(
        self, method: str, route: str, body: Any = None, pauses: tuple[int, ...] = _PAUSES, **query: str
    ) -> dict[str, Any]:
        for pause in (*pauses, None):
            wait = ""
            try:
                reply = self._send(method, route, body, query)
                wait = reply.headers.get("Retry-After", "")
                return self._read(reply)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                failure: OvernightError = _no_answer(str(error) or type(error).__name__)
            except Unreachable as error:
                failure = error
            except Refused as error:
                if error.status != 429:
                    raise
                failure = error
            if pause is not None:
                clock.sleep(min(int(wait), _LONGEST_PAUSE) if wait.isdecimal() else pause)
        raise failure

    def _send(self, method: str, route: str, body: Any, query: dict[str, str]) -> httpx.Response:
        """When a two-factor session has expired, try the API key, as the official client does."""
        headers = {"Authorization": f"Bearer {self._keys[0]}"}
        url = f"{service_url()}/api/{route}"
        reply = self._http.request(method, url, json=body, params=query, headers=headers)
        if self._keys[1:] and reply.is_client_error and re.search(_BAD_KEY, reply.text, re.I):
            del self._keys[0]
            return self._send(method, route, body, query)
        return reply

    def _read(self, reply: httpx.Response) -> dict[str, Any]:
        try:
            body = reply.json()
        except ValueError:
            body = None
        if reply.is_success and isinstance(body, dict) and body.get("success") is not False:
            return body
        parts = (
            [body.get(key) for key in ("error", "msg", "message", "detail")] if isinstance(body, dict) else []
        )
        message = ": ".join(map(str, filter(None, parts))) or ("" if parts else reply.text)
        message = " ".join(message.replace(self._keys[0], "(the key)").split())[:300]
        status = reply.status_code
        # A bad key may be answered with 404, which must never be taken for an instance that is gone.
        if status in (401, 403) or re.search(_BAD_KEY, message, re.I):
            remedy = _LOG_IN if re.search("session|two.factor|2fa", message, re.I) else _GET_A_KEY
            raise BadKey(f"Vast.ai does not accept the key (HTTP {status}): {message}", remedy)
        if "search_quota_exceeded" in message:
            raise OvernightError("Today's searches on Vast.ai are used up.", "Try again after midnight UTC.")
        if (reply.is_client_error and status != 408) or (reply.is_success and parts):
            raise Refused(status, message)
        raise _no_answer(f"HTTP {status} {message}")


def _no_answer(problem: str) -> Unreachable:
    return Unreachable(f"Vast.ai does not answer: {problem.strip()}.", "Check the network, and try again.")


def _field(reply: dict[str, Any], name: str) -> Any:
    """A reply without it must not pass for an empty list."""
    if name not in reply:
        raise _no_answer(f"its reply has no {name}")
    return reply[name]


def _parsed(kind: Any, row: Any) -> Any:
    try:
        return kind.model_validate(row)
    except ValidationError as error:
        raise _no_answer(f"its reply has no usable {'.'.join(map(str, error.errors()[0]['loc']))}") from None
