"""Which files hold keys or passwords, going by their names and their content. Prose about those holds none."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from functools import lru_cache
from pathlib import Path

from overnight.data.formats.kinds import TABLES, is_compressed, kind_of, suffix_of
from overnight.data.sources.source import SourceFile

# A larger file is a body of text, and one key in it is no reason to lose it all.
_LARGEST_SEARCHED, _LARGEST_SETTINGS = 1_000_000, 32_000
_KEY_FILE = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)[\w-]*(\.(txt|bak|old|gz))?|_?(netrc|pgpass|htpasswd)(\.conf)?"
    r"|.*\.(env|jks|kdbx|key|keystore|keytab|p8|p12|pem|pfx|ppk|tfstate)"
    r"|(.*[_.])?(secrets?|credentials?)(\.\w+)*\.(ya?ml|toml|ini|cfg|conf)",
    re.I,
)
_TELLING_NAME = re.compile(
    r"(.*[-_. ])?(secrets?|credentials?|creds|passwords?|passwd|token|(api|access|private)[-_ ]?keys?"
    r"|(backup|recovery)[-_ ]codes)([-_. ](dev|prod|production|local|staging|old|backup|\d+))*(\.\w+)*",
    re.I,
)
_SETTINGS = {"", "cfg", "cnf", "conf", "ini", "json", "properties", "tf", "tfvars", "toml", "yaml", "yml"}
_PRIVATE_KEY = re.compile(
    rb"PRIVATE KEY(?: BLOCK)?-----(?:[\s\"'+#>*,]|\\[nr]|(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*)*+"
    rb"[A-Za-z0-9+/\\]{20}"
)
# Each pattern begins with a literal, which is what makes the search fast.
_TOKENS = [
    re.compile(pattern)
    for pattern in (
        rb"A(?:KIA[A-Z0-9]{16}\b(?<![A-Z0-9]{21})|GE-SECRET-KEY-1\w{58})",
        rb"-(?:(?<=\bsk-)(?=[\w-]*[A-Za-z0-9]{20})[\w-]{32,}|(?<=\bglpat-)[\w-]{20,}|(?<=\bxox[abp]-)\d{8}[\w-]{20,}"
        rb"|(?<=PuTTY-)User-Key-File-\d: \S+\s+Encryption)",
        rb"_(?=\w{24})(?:(?<=\bhf_)|(?<=\bgh[opsu]_)|(?<=\b[rs]k_live_)|(?<=\bgithub_pat_\w{22}_))[A-Za-z0-9]{24,}",
    )
]
_NAME = (
    rb"(?:pass(?:word|wd|phrase)|secret|(?:api|access|secret|private|client|account)[-_]?key(?:-data)?|token)"
)
_SETTING = re.compile(
    rb"""(?:^|[{,])[ \t-]*(?:export )?["']?([\w.-]{0,60}?%b)["']?[ \t]*[:=]""" % _NAME
    + rb"""[ \t]*["']?([^\s"',]{4,})(?:["']|[ \t]*(?:#|$))""",
    re.I | re.M,
)
# In code and notes, only an environment variable's value or a quoted one is surely no expression or word.
_ASSIGNMENT = re.compile(
    rb"""=(?:(?:(?<=PASSWORD=)|(?<=SECRET=)|(?<=TOKEN=)|(?<=_KEY=))["']?([\w+/=!@#%^&*.-]{12,})"""
    rb"""|(?i:(?<=password =)|(?<=secret =)|(?<=secret_key =)|(?<=api_key =)|(?<=access_key =))"""
    rb""" ["']([^\s"']{12,})["'])"""
)
# Code that handles credentials is often named after them.
_PROGRAM = re.compile(
    rb"^\s*(?:\w+ )*(?:def|class|function|func|fn|struct|interface|enum) \w+\s*[({:<]", re.M
)
_LOGIN = re.compile(rb"://[^\s/:@]*:([^\s/@]{4,})@")
_LOGIN_HEADER = re.compile(
    rb"""^(?=.*(?:user|login|account|mail|url))(?:.*[,;|\t_])?[ "]*password[ "]*(?:[,;|\t]|$)""", re.I | re.M
)
_PLACEHOLDER = re.compile(
    rb"[$<{%\[(!*|/]|(?:true|false|null|none|pass(?:word)?|secret|string|required|write|read)$|(?:var|local|env)\."
    rb"|.*(?:example|your|xxxx|change[-_]?(?:me|this)|placeholder|redacted|dummy|\.\.\.)",
    re.I,
)


def is_key_file(name: str) -> bool:
    """Tell whether a file's name alone settles it."""
    return bool(_KEY_FILE.fullmatch(name))


@lru_cache(1 << 17)  # A command lists its sources several times.
def holds_credentials(file: SourceFile) -> bool:
    path = Path(file.name)
    if file.size > _LARGEST_SEARCHED or is_compressed(path.name) or file.extractor not in (None, "ipynb"):
        return False
    try:
        content = path.read_bytes()
    except OSError:
        return False  # Reading it will say why.
    if content[:2] in (BOM_UTF16_LE, BOM_UTF16_BE):
        content = content.decode("utf-16", "ignore").encode()
    if b"PRIVATE KEY" in content and _PRIVATE_KEY.search(content):
        return True
    # The other searches are slower, so they cover only the start. A notebook's code may lie behind its pictures.
    start = content if file.extractor else content[:_LARGEST_SETTINGS]
    if any(_is_random(each) for token in _TOKENS for each in token.findall(start)):
        return True
    content = content[:_LARGEST_SETTINGS].removeprefix(BOM_UTF8).replace(b"\r", b"\n")
    if kind_of(path.name) == "csv" and _LOGIN_HEADER.search(content[:1000]):
        return True
    if file.size > _LARGEST_SETTINGS:
        return False
    is_table = kind_of(path.name) in TABLES
    is_named = _TELLING_NAME.fullmatch(path.name) and not _PROGRAM.search(content)
    if is_named or suffix_of(path.name) in _SETTINGS:
        # A word is called a token too.
        values = [
            value for key, value in _SETTING.findall(content) if key.lower() != b"token" or len(value) > 15
        ]
        if not all(map(_PLACEHOLDER.match, values + _LOGIN.findall(content))):
            return True
    if not is_table and any(_is_random(b"".join(each)) for each in _ASSIGNMENT.findall(content)):
        return True
    return bool(is_named) and not _is_prose(content)


def _is_random(value: bytes) -> bool:
    is_mixed = re.search(rb"\d", value) or (len(value) > 19 and not value.islower())
    return bool(is_mixed) and len(set(value)) > 7 and not _PLACEHOLDER.match(value)


def _is_prose(content: bytes) -> bool:
    """Most of the words of prose are letters, in any script, with punctuation around them."""
    words = content.split()
    odd = sum(word.isascii() and bool(re.search(rb"[\d=_@]|:$", word)) for word in words)
    return 3 * odd < len(words) and (len(words) > 1 or not content.isascii())
