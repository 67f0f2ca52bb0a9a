"""Addresses with a password or token in them. Only memory holds those: all else knows a name without them."""

import hashlib
import logging
import os
import re

VARIABLE = "OVERNIGHT_ADDRESSES"
_ADDRESS = re.compile(r"(?P<scheme>[a-zA-Z][a-zA-Z0-9]+://)(?P<rest>.*)", re.S)
_HOST = re.compile(r"(\[[^\]]*\]|[^:@]*)(:\d*)?")
_MARK = re.compile(r"#private-[0-9a-f]{8}$")
# A token can have any name, so a parameter is secret unless it is known to say only what to send.
_PLAIN_PARAMETER = re.compile(
    r"(action|config|dl|download|export|file|filename|format|gid|inline|lang|language|name|output|page|path"
    r"|raw|ref|ref_type|rev|revision|sheet|split|title|type|v|version|year)(=[\w.,/-]{0,40})?|id=\d{1,8}",
    re.I,
)
_PASSWORD_PARAMETER = re.compile(r"(\w*[-_])?(pass(word|wd|code|phrase)?|pwd?|pin)=", re.I)
# A login of `ssh` is no secret.
_IN_TEXT = re.compile(r"""\b(?!ssh:)[a-z][a-z0-9]+://\S*[^\s.,:;'"`)\]]""", re.I)
_given: dict[str, str] = {}


def is_address(name: str) -> bool:
    return bool(_ADDRESS.match(name))


def is_private(name: str) -> bool:
    """Tell whether a name stands for an address with credentials."""
    return is_address(name) and bool(_MARK.search(name))


def public_name(name: str) -> str:
    """Return a source's name as it may be stored and shown, and keep its credentials for `full_address`."""
    if not is_address(address := name.strip()):
        return name
    if is_private(public := _without_credentials(address)) and public != address:
        _given[public] = address
    return public


def full_address(name: str) -> str | None:
    """Return the address behind a public name, or None if this process was not given its credentials."""
    if not is_private(name):
        return name
    inherited = {_without_credentials(address): address for address in os.environ.get(VARIABLE, "").split()}
    return (inherited | _given).get(name)


def environment() -> dict[str, str]:
    """Return the variable that hands the credentials to a process on this machine."""
    given = (address.replace(" ", "%20") for address in _given.values())
    return {VARIABLE: " ".join([*os.environ.get(VARIABLE, "").split(), *given])} if _given else {}


def redacted(text: str) -> str:
    """Return a message with the public name of each address in it."""
    return _IN_TEXT.sub(lambda found: _without_credentials(found[0]), text)


def redact_record(record: logging.LogRecord) -> bool:
    """Filter the log of an HTTP client, which names each address in full."""
    record.msg, record.args = redacted(record.getMessage()), ()
    return True


def _without_credentials(address: str) -> str:
    """A short hash keeps apart addresses that differ only in what is dropped. No password goes into it."""
    parts = _ADDRESS.fullmatch(address)
    assert parts
    scheme, rest = parts.groups()
    authority = re.split(r"[/?#]", rest)[0]
    # Without a sound host there, the password has one of those characters in it.
    end = (authority if _HOST.fullmatch(authority.rpartition("@")[2]) else rest).rfind("@")
    login, rest = rest[: end + 1], rest[end + 1 :]
    if scheme == "hf://" and not re.search(r"\?\w+=", rest):  # Here `?` is a wildcard.
        place, parameters = rest, []
    else:
        place, *parameters = re.split(r"\?|;(?=\w+=)", rest.partition("#")[0], maxsplit=1)
        parameters = [each for query in parameters for each in query.split("&") if each]
    secret = [each for each in parameters if not _PLAIN_PARAMETER.fullmatch(each)]
    if not (login or secret):
        return address if scheme == "hf://" or _MARK.search(address) else address.partition("#")[0]
    query = "&".join(each for each in parameters if each not in secret)
    telling = [login.partition(":")[0], *(each for each in secret if not _PASSWORD_PARAMETER.match(each))]
    mark = hashlib.sha256(ascii(telling).replace("%20", " ").encode()).hexdigest()[:8]
    return f"{scheme}{place}{'?' if query else ''}{query}#private-{mark}"
