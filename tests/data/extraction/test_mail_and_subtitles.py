import textwrap
from email.message import EmailMessage
from itertools import accumulate

import pytest
from document_support import extracted, fault, prose, said

from overnight.data.extraction import faults

LONG = (
    "The ferry left at dawn, and nobody on the quay could say when it would be back. I waited with Anna until"
    " the café opened, and then we walked the long way home over the headland."
)
OUTLOOK = "From: Bob Brown <bob@example.com>\nSent: Monday, 3 May 2021 10:00\nTo: Ann\nSubject: Hi\n\nEARLIER"


def mail(text=None, html=None, **options):
    message = EmailMessage()
    message["From"], message["Subject"] = "ann@example.com", "SUBJECT"
    if text is not None:
        message.set_content(text, **options)
    if html:
        (message.set_content if text is None else message.add_alternative)(html, subtype="html")
    return message


@pytest.mark.parametrize(
    "quote",
    [
        "On Mon, 3 May 2021 at 10:00, Bob <bob@example.com> wrote:\n> EARLIER\n>\n>> EARLIEST",
        "On Mon, 3 May 2021 at 10:00, Bob Brown <\nbob@example.com> wrote:\n\n> EARLIER",
        "On Mon, 3 May 2021 at 10:00, Bob wrote:\nEARLIER",
        "On Monday, Bob wrote:\n> EARLIER",
        "Am 03.05.2021 um 10:00 schrieb Bob:\n> EARLIER",
        "Le 3 mai 2021 à 10:00, Bob a écrit :\n> EARLIER",
        "3 мая 2021 г., 10:00, Боб <bob@example.com>:\n> EARLIER",
        f"{'_' * 32}\n{OUTLOOK}",
        f"-----Original Message-----\n{OUTLOOK}",
        f"---------- Forwarded message ---------\n{OUTLOOK}",
        "Von: Bob <bob@example.com>\nGesendet: 3. Mai 2021 10:00\nAn: Ann\nBetreff: Hi\n\nEARLIER",
        "On 3 May 2021, at 10:00, Bob Brown\n<bob@example.com>\nwrote:\n> EARLIER",
        "Sent from my iPhone",
        "-- \nAnn, Ferry Company",
    ],
)
def test_quoted_replies_and_signatures_are_left_out(quote):
    content = bytes(mail(f"Yes, gladly.\n\nAnn\n\n{quote}"))
    assert prose("a.eml", content) == "Yes, gladly.\n\nAnn"
    assert "Left out" in said("a.eml", content)


def test_answers_between_quotes_stay():
    text = "On 3 May 2021, Bob wrote:\n> When?\n\nAt dawn.\n\n> Where?\nOn the quay.\n"
    assert prose("a.eml", bytes(mail(text))) == "At dawn.\n\nOn the quay."


@pytest.mark.parametrize(
    "text",
    [
        "Come along!\n\nDate: 3 May\nTo: the quay\nTime: 10:00\n\nBring a coat.",
        "On 3 May 1921, my grandmother wrote:\n\nThe sea is loud.",
        "Try this:\n\n>>> 1 + 1\n2\n\ndef f(x):\n    return x",
        "The lamp is low, the window white with frost,\nAnd all the roads that led me here are gone.",
    ],
)
def test_what_only_looks_like_a_quote_or_a_wrapped_line_stays(text):
    assert prose("a.eml", bytes(mail(text))) == text


@pytest.mark.parametrize("transfer", ["quoted-printable", "base64", "8bit"])
def test_a_multipart_mail_gives_its_text_once_in_its_own_charset(transfer):
    message = mail(textwrap.fill(LONG, 72), "<p>HTML</p>", charset="iso-8859-1", cte=transfer)
    message.add_attachment("ATTACHED", filename="a.txt")
    message.add_attachment(mail("ATTACHED"))
    for content in (bytes(message), bytes(message).replace(b"\n", b"\r\n")):
        assert prose("a.eml", content) == LONG
    assert "2 attachments" in said("a.eml", bytes(message))


def test_html_and_flowed_mail():
    html = '<div>Yes, <b>gladly</b>.</div><div class="gmail_quote">Bob:<blockquote>EARLIER</blockquote></div>'
    outlook = f"<p>Yes, gladly.</p><hr><div>{OUTLOOK.replace('<', '&lt;').replace(chr(10), '<br>')}</div>"
    for message in (mail(html=html), mail("", html), mail(html=outlook)):
        assert prose("a.eml", bytes(message)) == "Yes, gladly."
    assert prose("a.eml", bytes(mail("One \nline.\nTwo.", params={"format": "flowed"}))) == "One line.\nTwo."
    assert prose("a.mhtml", bytes(mail(html="<p>A saved page.</p>"))) == "A saved page."
    assert fault("a.eml", "No headers here.").reason == faults.DAMAGED


def test_each_message_of_a_mailbox_is_a_document():
    bodies = [
        bytes(mail("One.\n>From here.\n\nFrom there.")),
        b"To: a\n\nCaf\xe9\n",
        bytes(mail("> Q")),
        bytes(mail("Two.")),
    ]
    mailbox = b"".join(b"From ann@example.com Mon May  3 10:00:00 2021\n" + body + b"\n" for body in bodies)
    for content in (mailbox, mailbox.replace(b"\n", b"\r\n")):
        assert extracted("a.mbox", content)[1] == ["One.\nFrom here.\n\nFrom there.", "Two."]
    assert "1 unreadable message" in said("a.mbox", mailbox) and "1 message with no text" in said(
        "a.mbox", mailbox
    )
    assert prose("a.mbox", mailbox, encoding="cp1252")[1] == "Café"


SRT = """1
00:00:01,000 --> 00:00:02,000
<i>The ferry left</i>
at dawn,

2
00:00:02,100 --> 00:00:03,000
{\\an8}in 1984 & rain.

3
00:00:09,000 --> 00:00:10,000
- Why?
- Ask her.
"""
VTT = """WEBVTT - A film

STYLE
::cue { color: red }

intro
00:01.000 --> 00:02.000 align:start
<v Ann>The ferry<00:01.500><c> left</c>
at dawn,

NOTE a remark

second
00:02.100 --> 00:03.000
in 1984 &amp; rain.

00:09.000 --> 00:10.000
- Why?
- Ask her.
"""
ASS = r"""[Script Info]
Title: A film

[V4+ Styles]

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:09.00,0:00:10.00,Default,,0,0,0,,- Why?\N- Ask her.
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,A remark
Dialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,{\i1}The ferry left{\i0}\Nat dawn,
Dialogue: 0,0:00:02.10,0:00:03.00,Default,,0,0,0,,in 1984 & rain.
Dialogue: 0,0:00:04.00,0:00:05.00,Default,,0,0,0,,{\p1}m 0 0 l 9 9{\p0}
"""


@pytest.mark.parametrize(("name", "text"), [("a.srt", SRT), ("a.VTT", VTT), ("a.ass", ASS)])
@pytest.mark.parametrize(("codec", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_subtitles_are_speech(name, text, codec, newline):
    content = text.replace("\n", newline).encode(codec)
    assert prose(name, content) == "The ferry left at dawn, in 1984 & rain.\n\n- Why?\n- Ask her."


def test_rolling_captions_say_each_line_once_but_a_speaker_may_repeat():
    def captions(*cues):
        ends = list(accumulate([0, *(seconds for seconds, _ in cues)]))
        timed = (
            f"00:{ends[at]:06.3f} --> 00:{ends[at + 1]:06.3f}\n{cues[at][1]}\n\n" for at in range(len(cues))
        )
        return prose("a.vtt", "WEBVTT\n\n" + "".join(timed))

    rolling = [(2, " \nso we"), (0.01, "so we\n "), (2, "so we\nwent out"), (0.01, "went out\n ")]
    assert captions(*rolling, (2, "went out\nagain")) == "so we went out again"
    assert captions((1, "No."), (1, "No.")) == "No.\nNo."
    assert fault("a.srt", "Not subtitles.").reason == faults.DAMAGED


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        (
            "mixed",
            "Content-Disposition: inline; filename=msg.txt\n\nHello.",
            "Content-Type: text/plain; name=a.log\n\nLOG",
        ),
        (
            "alternative",
            "Content-Transfer-Encoding: base64\n\nDQo=",
            "Content-Type: text/html\n\n<p>Hello.</p>",
        ),
        (
            "mixed",
            "\n-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA1\n\nHello.",
            "\n-----BEGIN PGP SIGNATURE-----\nVersion: 1\n\niQEcBAEB\n-----END PGP SIGNATURE-----",
        ),
    ],
)
def test_inline_files_empty_forms_and_pgp_armour_are_not_the_message(kind, first, second):
    message = f"Content-Type: multipart/{kind}; boundary=b\n\n--b\n{first}\n--b\n{second}\n--b--\n"
    assert prose("a.eml", message) == "Hello."
