"""Mail: what each sender wrote, without headers, quoted replies, signatures and attachments."""

import email
import re
from collections.abc import Iterator
from email.message import Message
from email.utils import collapse_rfc2231_value, parseaddr
from functools import cache, lru_cache
from typing import Any

from overnight.data.extraction import mail_flags, markup, page, tree
from overnight.data.extraction.blocks import join_blocks
from overnight.data.extraction.decoding import declared_in_markup, decode, read_all
from overnight.data.extraction.faults import DAMAGED, Unreadable
from overnight.data.extraction.paragraphs import unwrap
from overnight.data.extraction.store import Mail
from overnight.data.formats import notes
from overnight.data.formats.kinds import MBOX_SEPARATOR
from overnight.data.formats.opened import Opened

_LANGUAGES = ["en", "de", "fr", "es", "it", "nl", "da", "sv", "pl", "cs", "ja", "ko", "zh"]
# Where Gmail, Yahoo, Proton and Thunderbird put the earlier message. Outlook's has a header instead.
_QUOTE_CLASSES = {
    "gmail_quote",
    "gmail_attr",
    "yahoo_quoted",
    "protonmail_quote",
    "moz-cite-prefix",
    "moz-forward-container",
}
_SIGNATURE_CLASSES = {"gmail_signature", "gmail_signature_prefix", "moz-signature"}
_HEADER_LINE = re.compile(r"\*?\w[\w -]{0,20}[:：]")
_RULE = re.compile(r"[-_]{2,}[^-_]{0,40}[-_]{2,}|[-_]{20,}|.{0,30}(forwarded|weitergeleitet).{0,20}:", re.I)
_PGP_ARMOUR = re.compile(
    r"^-----BEGIN PGP (?:SIGNED MESSAGE-----\n(?:\w+: .*\n)*|SIGNATURE-----\n(?:(?!-----).*\n)*-----END.*)",
    re.M,
)
_CONTACT = re.compile(
    r"\w@\w|www\.|https?://|(\+|^\(?|(?i:tel|phone|fax|mobile)\W+)(\d[ ()/.-]{0,2}){9}", re.M
)
_SENTENCE = re.compile(r"(\S+ ){3}\S+[.!?]$|[。！？]$")
_STAND_IN = re.compile(rb"\bHTML\b|browser", re.I)
_DATE_OR_ADDRESS = re.compile(r"\d\d|@")
_LONGEST_ATTRIBUTION = 200  # The library's patterns take cubic time.


def read_message(file: Opened) -> Iterator[Mail]:
    content, properties = read_all(file).removeprefix(b"\xef\xbb\xbf").lstrip(), b""
    if length := re.match(rb"(\d+) *\n", content):  # Apple Mail puts that first, and its own properties last.
        end = length.end() + int(length[1])
        content, properties = content[length.end() : end], content[end:]
    if not (message := email.message_from_bytes(content)).keys():
        raise Unreadable(DAMAGED, "it has no mail headers")
    if mail_flags.is_discarded(message) or mail_flags.is_discarded_file(file.name, properties):
        file.note(notes.DISCARDED_MAIL)
    else:
        yield _mail(message, file)


def read_mailbox(file: Opened) -> Iterator[Mail]:
    before, *messages = MBOX_SEPARATOR.split(read_all(file).removeprefix(b"\xef\xbb\xbf"))
    if before.strip():
        raise Unreadable(DAMAGED, 'it does not begin with a "From " line')
    faults, read = [], 0
    for content in messages:
        message = email.message_from_bytes(re.sub(rb"\n>(>*From )", rb"\n\1", content))
        if mail_flags.is_discarded(message):
            file.note(notes.DISCARDED_MAIL)
            continue
        try:
            mail = _mail(message, file)
        except Unreadable as fault:
            faults.append(fault)
            file.note(notes.UNREADABLE_MAIL, fault.detail)
            continue
        read += 1
        if not mail.text:
            file.note(notes.EMPTY_MAIL)
        yield mail
    if len(faults) > read:
        share = f"{len(faults):,} of {len(faults) + read:,} messages"
        raise Unreadable(faults[0].reason, f"{share}: {faults[0].detail}".removesuffix(": "))


def read_saved_page(file: Opened) -> Iterator[str]:
    """Read MHTML, in which a browser saves a page as the first part of a mail."""
    parts = email.message_from_bytes(read_all(file)).walk()
    if (first := next((part for part in parts if part.get_content_type() == "text/html"), None)) is None:
        raise Unreadable(DAMAGED, "it holds no page")
    yield page.main_text(_decoded(first, file), file)


def _mail(message: Message, file: Opened) -> Mail:
    name, address = _sender(next((value for key, value in message.raw_items() if key.lower() == "from"), ""))
    bodies = _bodies(message, file, name or address.partition("@")[0])
    return Mail("\n\n".join(filter(None, bodies)), address, name)


@lru_cache(1024)
def _sender(header: str) -> tuple[str, str]:
    """Return the name and the address, in lower case. Mailing lists' archives spell @ as "at"."""
    name, address = parseaddr(re.sub(r"^(\S+) at (\S+\.\w+)", r"\1@\2", " ".join(header.split())))
    name = mail_flags.header_text(name).lower()
    if "@" not in address:  # A name alone, or one with a comma and no quotes.
        name, _, address = mail_flags.header_text(header).lower().partition("<")
        name, address = name.strip(' "'), address.strip("> ") or name.strip(' "')
    return name, mail_flags.header_text(address).lower()


def _is_signature(text: str, sender: str) -> bool:
    lines = text.strip().split("\n")
    if len(lines) > 8 or any(len(line) > 100 or _SENTENCE.search(line) for line in lines):
        return False
    return bool(
        _CONTACT.search(text) or set(re.findall(r"\w\w+", sender)) & set(re.findall(r"\w+", lines[0].lower()))
    )


def _bodies(part: Any, file: Opened, sender: str, is_first: bool = True) -> Iterator[str]:
    kind = part.get_content_type()
    # Some programs attach files "inline", and some give the body itself a name.
    if part.get_content_disposition() == "attachment" or (part.get_filename() and not is_first):
        file.note(notes.ATTACHMENTS)
    elif kind == "multipart/alternative" and part.is_multipart():
        # The plain text is the nearer to what was typed, unless it is empty.
        forms = [
            each
            for each in part.get_payload()
            if each.is_multipart() or each.get_payload(decode=True).strip()
        ]
        if len(forms) > 1 and _only_points_to_html(forms[0]):
            yield from _bodies(forms[-1], file, sender)
        elif forms:
            yield from _bodies(
                min(forms, key=lambda form: form.get_content_type() != "text/plain"), file, sender
            )
    elif kind.startswith("multipart/") and part.is_multipart():
        for number, each in enumerate(part.get_payload()):
            yield from _bodies(each, file, sender, is_first=not number)
    elif kind == "text/html":
        root = tree.parse(_decoded(part, file), file)
        quotes = [each for each in root.iterdescendants() if _is_quote(each)]
        if quotes:
            file.note(notes.QUOTED_REPLIES)
        tree.drop(quotes)
        if tree.drop(each for name in _SIGNATURE_CLASSES for each in root.find_class(name)):
            file.note(notes.SIGNATURES)
        yield _without_quotes(join_blocks(markup.to_blocks(root)), file, sender)
    elif kind == "text/plain":
        text, marks = _PGP_ARMOUR.subn("", _decoded(part, file))
        if marks:
            file.note(notes.SIGNATURES)
        text = _without_quotes(text, file, sender)
        if str(part.get_param("format", "")).lower() == "flowed":  # RFC 3676 marks its soft line breaks.
            space = "" if str(part.get_param("delsp", "")).lower() == "yes" else " "
            yield re.sub(r"(?m)^ ", "", text).replace(" \n\n", "\n\n").replace(" \n", space)
        else:
            yield unwrap(text)
    else:
        file.note(notes.ATTACHMENTS)


def _only_points_to_html(form: Any) -> bool:
    text = form.get_payload()
    return isinstance(text, str) and len(text) < 300 and bool(_STAND_IN.search(form.get_payload(decode=True)))


def _decoded(part: Any, file: Opened) -> str:
    content = part.get_payload(decode=True) or b""
    declared = part.get_param("charset") and collapse_rfc2231_value(part.get_param("charset"))
    if not declared and part.get_content_type() == "text/html":
        declared = declared_in_markup(content)
    return decode(content, declared, file.encoding)


def _is_quote(element: Any) -> bool:
    is_cited = element.tag == "blockquote" and element.get("type") == "cite"
    if is_cited or _QUOTE_CLASSES.isdisjoint(tree.roles(element)):
        return is_cited
    # Gmail's wrapper also holds the answers that stand between its quotes.
    return not element.xpath("self::div[div[@class='gmail_attr']][blockquote[@class='gmail_quote']]")


def _without_quotes(text: str, file: Opened, sender: str) -> str:
    """Drop quoted lines with their attribution, and all from a signature or an unmarked earlier message on."""
    lines = text.split("\n")
    kept: list[str] = []
    has_quote = False
    for number, line in enumerate(lines):
        # Until there has been a quote, three marks are Python's prompt.
        if line.lstrip(" ").startswith(">") and (has_quote or not line.lstrip(" ").startswith(">>> ")):
            has_quote = True
            _drop_attribution(kept, above_quote=True)
            kept.append("")
        elif line == "-- ":
            file.note(notes.SIGNATURES)
            break
        elif (":" in line or "：" in line or line.startswith("--")) and _begins_earlier_message(
            lines, number
        ):
            has_quote = True
            while kept and (not kept[-1].strip() or _RULE.fullmatch(kept[-1].strip())):
                kept.pop()
            break
        else:
            kept.append(line)
    if has_quote:
        file.note(notes.QUOTED_REPLIES)
    _drop_attribution(kept, above_quote=False)
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip("\n").rstrip()
    # Some programs trim the space from a signature's "-- ". People also type the two dashes as a rule.
    before, dashes, after = text.rpartition("\n--\n")
    if dashes and _is_signature(after, sender):
        file.note(notes.SIGNATURES)
        return before.rstrip()
    before, _, last = text.rpartition("\n")
    if _sent_from().fullmatch(last):
        file.note(notes.SIGNATURES)
        return before.rstrip()
    return text


def _drop_attribution(kept: list[str], above_quote: bool) -> None:
    """Drop the last line, or the wrapped few, if they say who wrote a quote."""
    while kept and not kept[-1].strip():
        kept.pop()
    if not kept or not kept[-1].rstrip().endswith((":", "：")):
        return
    for count in (1, 2, 3):
        if _is_attribution(" ".join(kept[-count:])):
            del kept[-count:]
            return
    # In a language that the library does not know, an address or a time of day gives it away.
    if (
        above_quote
        and len(kept[-1]) < _LONGEST_ATTRIBUTION
        and re.search(r"@|\d:\d\d| wr[io]tes?:", kept[-1])
    ):
        kept.pop()


def _is_attribution(line: str) -> bool:
    line = " ".join(line.split())
    is_likely = len(line) < _LONGEST_ATTRIBUTION and _DATE_OR_ADDRESS.search(line)
    return bool(is_likely and _reply_header().fullmatch(line))


def _begins_earlier_message(lines: list[str], number: int) -> bool:
    """Tell whether an earlier message follows without quote marks, as Outlook and forwards have it."""
    line = lines[number].strip()
    ahead = [each.strip()[:_LONGEST_ATTRIBUTION] for each in lines[number : number + 8] if each.strip()]
    for said in (line, " ".join(ahead[:2])):
        if said.endswith((":", "：")) and re.search(r"@|\d:\d\d", line) and _is_attribution(said):
            return not any(each.startswith(">") for each in ahead)
    if line.startswith("--") and _reply_header().fullmatch(line[:_LONGEST_ATTRIBUTION]):
        return not any(each.startswith(">") for each in ahead[:2])
    # The library takes any two labelled lines for headers, such as an invitation's "Date:" and "To:".
    labelled = [each for each in ahead[:5] if _HEADER_LINE.match(each)]
    if not _HEADER_LINE.match(line) or len(labelled) < 3:
        return False
    found = _reply_header().match(headers := "\n".join(labelled))
    # Outlook leaves out the address of a sender whom it knows, and then gives four lines or more.
    is_whole = found and found[0].count("\n") >= 3 and re.search(r"\d:\d\d", headers)
    return bool(found and ("@" in line or is_whole))


@cache
def _reply_header() -> re.Pattern[str]:
    """Return mail-parser-reply's pattern. Its own parser keeps only the top, and loses answers between quotes."""
    from mailparser_reply.parser import EmailMessage

    return EmailMessage("", languages=_LANGUAGES).HEADER_REGEX


@cache
def _sent_from() -> re.Pattern[str]:
    """Return the pattern of "Sent from my iPhone" and the like."""
    from mailparser_reply.constants import MAIL_LANGUAGES

    starts = (MAIL_LANGUAGES[language].get("sent_from") for language in _LANGUAGES)
    return re.compile(rf"({'|'.join(filter(None, starts))})( \w+){{0,4}}(<\S+>)?")
