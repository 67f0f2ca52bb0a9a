"""Which messages of a mailbox are learned."""

import pytest
from data_support import read, refusal, write
from document_support import extracted, prose, said
from support import Recorder

import overnight
from overnight.config import DataSettings, load_settings


def message(text, sender="Ann Lee <Ann@example.com>", header="Subject: Hi"):
    return f"From: {sender}\n{header}\n\n{text}\n"


def mailbox(*messages):
    return "".join(f"From - Mon May  3 10:00:00 2021\n{each}\n" for each in messages)


@pytest.mark.parametrize(
    ("discarded", "kept"),
    [
        ("X-Mozilla-Status: 0009", "X-Mozilla-Status: 0011"),
        ("X-Mozilla-Status2: 00200000", "X-Mozilla-Status2: 00800000"),
        ("X-Mozilla-Keys: junk   ", "X-Mozilla-Keys: nonjunk   "),
        ("X-Gmail-Labels: Opened,Spam", "X-Gmail-Labels: Sent,Spam recipes"),
        ("X-Gmail-Labels: Category Updates,\n Trash", "X-Gmail-Labels: Inbox"),
        ("X-Gmail-Labels: Drafts", "X-Gmail-Labels: Novel/Drafts"),
        ("X-Gmail-Labels: =?UTF-8?Q?Ge=C3=B6ffnet,Entw=C3=BCrfe?=", "X-Gmail-Labels: Geöffnet"),
        ("X-Gmail-Labels: Корзина", "X-Gmail-Labels: Входящие"),
        ("X-Status: AD", "X-Status: AF"),
        ("X-Keywords: $Junk", "X-Keywords: $NotJunk"),
        ("X-Evolution: 0000001a-0012", "X-Evolution: 0000001a-0010"),
        ("X-Spam-Status: Yes, score=9", "X-Spam-Status: No, tests=BAYES_00"),
    ],
)
def test_deleted_mail_spam_and_drafts_are_left_out(discarded, kept):
    content = mailbox(message("GONE", header=discarded), message("Kept.", header=kept))
    assert prose("a.mbox", content) == prose("a.mbox", content.replace("\n", "\r\n")) == "Kept."
    assert "1 deleted, spam or draft message" in said("a.mbox", content)
    assert extracted("a.eml", message("GONE", header=discarded))[1] == []


def test_mail_programs_folders(tmp_path):
    def apple(text, flags):
        properties = f"<?xml?><plist><key>flags</key><integer>{flags}</integer></plist>"
        return f"{len(message(text))}  \n{message(text)}{properties}"

    contents = {
        "1.emlx": apple("Apple.", 1),
        "2.emlx": apple("GONE", 3),
        "Sent": mailbox(message("Sent.")),
        "Trash": mailbox(message("Binned.")),
        "Junk.mbox/mbox": mailbox(message("GONE")),
        "cur/1620.M1.host!2,S": message("Maildir."),
        "cur/1620.M2.host!2,ST": message("GONE"),
    }
    for name, content in contents.items():
        write(tmp_path / "drafts" / name, content)
    told = Recorder()
    assert read(tmp_path / "drafts", reporter=told, workers=1) == ["Apple.", "Sent.", "Maildir."]
    assert "Trash and 1 more file, as trash" in told.warnings[0]
    assert read(tmp_path / "drafts" / "Trash") == ["Binned."]


def test_senders_shares_are_shown_and_one_can_be_chosen(tmp_path):
    bob = "=?utf-8?q?B=C3=B6b?= <bob@example.com>"
    write(tmp_path / "mail" / "a.mbox", mailbox(message("Ann, at first."), message("Bob's own.", bob)))
    write(tmp_path / "mail" / "b.eml", message("Ann, once again.", "ann at example.com (Ann Lee)"))
    folder, told = tmp_path / "mail", Recorder()
    assert len(read(folder, reporter=told, workers=1)) == 3
    assert "ann@example.com 75%, bob@example.com 25%" in told.warnings[0]
    assert told.warnings[0].endswith("--sender ann@example.com")
    assert read(folder, sender="ANN@example.com", workers=1) == ["Ann, at first.", "Ann, once again."]
    assert read(folder, sender=["Böb", "eve@example.com"], reporter=told, workers=1) == ["Bob's own."]
    assert told.warnings[1].startswith("No mail that was read is from eve@example.com.")
    assert "No mail is from ann. The mail's text is from ann@" in refusal(
        read, folder, sender="ann", workers=1
    )
    assert overnight.prepare(folder, sender="ann lee", tokenizer="char").documents == 2


def test_a_sender_needs_mail_and_changes_only_the_identity_of_its_own_caches(tmp_path):
    assert "--sender" in refusal(read, write(tmp_path / "a.txt", "Text."), sender="ann@example.com")
    assert "sender" not in DataSettings().identity() and "dedup" in DataSettings().identity()
    assert load_settings(None, {"data.sender": "A@b.c"}).data.identity()["sender"] == ["a@b.c"]


@pytest.mark.parametrize(
    ("after", "is_signature"),
    [
        ("And here is the second thing.\nIt matters more.", False),
        ("eggs\nsalt", False),
        ("Total 1200 - 300 - 45\n2021-05-03", False),
        ("Write to bob@example.com about the key.", False),
        ("Ann Lee\nFerry Company", True),
        ("Ferry Company\n+44 20 7946 0000", True),
    ],
)
def test_two_dashes_begin_a_signature_only_where_one_follows(after, is_signature):
    text = f"First.\n--\n{after}"
    assert prose("a.eml", message(text)) == ("First." if is_signature else text)


def test_answers_between_gmails_quotes_and_a_plain_part_that_only_points_to_the_html():
    quote = '<blockquote class="gmail_quote">EARLIER</blockquote>'
    html = f'<div class="gmail_quote"><div class="gmail_attr">Bob:</div>{quote}<div>At dawn.</div></div>'
    body = f"--b\n\nPlease use an HTML mail reader.\n--b\nContent-Type: text/html\n\n{html}\n--b--"
    assert (
        prose("a.eml", message(body, header="Content-Type: multipart/alternative; boundary=b")) == "At dawn."
    )
