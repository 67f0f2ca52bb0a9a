"""Keys, ignored files and our own output are no training text."""

import json
import random
import shlex
import subprocess

import pytest
from data_support import read, refusal, write
from support import COMMAND, Recorder, program, stories, tiny_settings

import overnight

# These are put together here, so that no scanner takes this file for a leak.
BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7" * 3
RANDOM = "q7Zx2Lm9Pw4Rt8Vb1Nc6Hd3Jf5Kg0SyAeUiOo"


def pem(kind="", header=""):
    return f"-----BEGIN {kind}PRIVATE KEY-----\n{header}{BODY}\n-----END {kind}PRIVATE KEY-----\n"


SECRET = {
    "id_rsa": "whatever it holds",
    "keys/id_ed25519_work": "whatever it holds",
    "secrets.yaml": "db: swordfish\n",
    "config/Secrets.prod.TOML": 'db = "swordfish"',
    "prod.env": "A=b",
    "credentials": f"[default]\naws_secret_access_key = {RANDOM}\n",
    "client_secret_12.json": json.dumps({"installed": {"client_secret": RANDOM}}),
    "passwords.txt": "bank: ann / hunter2\nmail: ann@example.org s3cret\n",
    "api_key.txt": RANDOM,
    "secrets.py": 'secrets = {\n    "ssid": "home",\n    "password": "swordfish",\n}\n',
    "deploy": pem("OPENSSH "),
    "notes.txt": "How to log in.\n" * 5000
    + pem("RSA ", "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,3F17\n\n"),
    "windows.txt": pem().replace("\n", "\r\n").encode("utf-16"),
    "backup.txt": f"-----BEGIN PGP PRIVATE KEY BLOCK-----\nVersion: 2\n\n{BODY}\n",
    "putty.txt": "PuTTY-User-Key-File-3: ssh-ed25519\nEncryption: none\n",
    "project-1234.json": json.dumps({"type": "service_account", "private_key": pem()}),
    "compose.yml": "services:\n  db:\n    environment:\n      - POSTGRES_PASSWORD=swordfish\n",
    "app.ini": "[db]\nurl = postgres://ann:swordfish@db/app\n",
    "kubeconfig": f"users:\n- user:\n    token: {RANDOM}\n",
    "run.sh": f"export SERVICE_TOKEN={RANDOM}\n",
    "settings.py": f'SECRET_KEY = "{RANDOM}"\n',
    "todo.md": f"Use ghp_{RANDOM} for the push.",
    "upload.py": f'login("hf_{RANDOM}")',
    "ask.js": f'const key = "sk-proj-{RANDOM}";',
    "aws.txt": "The key is AKIA" + "Q7ZX2LM9PW4RT8VB.",
    "vault.csv": "My vault\r\rUser; Password; Note\rann; hunter2; my bank\r",
    "db.yaml": "\ufeffpassword: swordfish\r\n",
    "export.csv": "name,url,username,password,note\nbank,https://example.org,ann,hunter2,my bank\n",
}
PROSE = {
    "secrets-of-the-sea.txt": "The sea keeps its secrets.",
    "secrets.txt": "The sea keeps\nher secrets,\nand I keep mine.",
    "trade-secrets.md": "# Trade secrets\n\nA recipe can be one, if it was kept since 1886.",
    "secret.txt": "海は秘密を守る。",
    "secrets.jsonl": '{"text": "Nobody knew what the keeper of the light did at night."}',
    "the-password.txt": "He asked for the password.\nPassword: swordfish, she said, and the door opened for her.",
    "id_rsa.md": "Never share this file.",
    "ssh.md": "It begins with -----BEGIN RSA PRIVATE KEY----- and ends with -----END RSA PRIVATE KEY-----.",
    "setup.md": "export HF_TOKEN=hf_"
    + "x" * 34
    + "\nexport API_KEY=your-key-goes-here-123\nAKIAIOSFODNN7EXAMPLE",
    "risk.txt": "See the task-force-on-climate-related-financial-disclosures-2017 and sk-learn.",
    "login.py": 'password = input()\ntoken = next_token_2(stream)\nhf_hub_download_with_a_long_name("a")',
    "ci.yml": "token: ${{ secrets.TOKEN }}\npassword: <yours>\nid-token: write\nuse_password: false\nmax_tokens: 1000",
    "token.py": "LPAR = 7\nRPAR = 8\n\ndef is_end(x):\n    return x == 0\n",
    "help.csv": "topic,text\npassword,Reset it on the first page.\n",
    "words.json": '[{"token": "house", "text": "A house."}]',
}


@pytest.mark.parametrize("name", SECRET)
def test_credentials_are_left_out_and_counted(name, tmp_path):
    write(tmp_path / "story.txt", "A story.")
    path = write(tmp_path / name, SECRET[name])
    for source in (tmp_path, tmp_path / "**" / "*"):
        reporter = Recorder()
        assert read(source, reporter=reporter) == ["A story."]
        assert f"1 key or password file ({path.name})" in reporter.warnings[0]


@pytest.mark.parametrize("name", PROSE)
def test_text_about_secrets_is_read(name, tmp_path):
    write(tmp_path / name, PROSE[name])
    reporter = Recorder()
    assert len(read(tmp_path, reporter=reporter)) == 1 and not reporter.warnings


def test_a_file_that_is_named_is_read_and_a_glob_names_no_key(tmp_path):
    key = write(tmp_path / "a.pem", pem())
    assert read(key) == [pem()]
    assert "1 key or password file" in refusal(read, tmp_path / "*.pem")


def test_ignore_files_hold_from_the_repository_down(tmp_path):
    write(tmp_path / ".git" / "info" / "exclude", "mine.txt")
    write(tmp_path / ".gitignore", "\ufeff*.log\r\n!\r\nbuild/\r\n")
    write(tmp_path / "src" / ".gitignore", "!kept.log\n/draft.txt")
    for name in ("a.txt", "kept.log", "b.log", "draft.txt", "in/draft.txt", "mine.txt", "build/c.txt"):
        write(tmp_path / "src" / name, name)
    for source in (tmp_path, tmp_path / "src", tmp_path / "src" / "**" / "*"):
        reporter = Recorder()
        assert sorted(read(source, reporter=reporter)) == ["a.txt", "in/draft.txt", "kept.log"]
        assert (
            "3 git-ignored files" in reporter.warnings[0] and "1 git-ignored folder" in reporter.warnings[0]
        )
    assert read(tmp_path / "src" / "b.log") == ["b.log"]
    assert read(tmp_path / "src" / "build") == ["build/c.txt"]


@pytest.mark.parametrize("rule", ["data", "data/", "/data/*\n!data/README.md", "*.txt\n*.md", "*"])
def test_a_folder_that_is_kept_out_of_git_is_read_when_it_is_named(rule, tmp_path):
    (tmp_path / ".git").mkdir()
    write(tmp_path / ".gitignore", rule)
    write(tmp_path / "data" / ".gitignore", "c.txt")
    for name in ("README.md", "b.txt", "c.txt"):
        write(tmp_path / "data" / name, name)
    assert read(tmp_path / "data") == ["README.md", "b.txt"]
    assert read(tmp_path / "data" / "*.txt") == ["b.txt"]


def test_a_folder_that_ignores_all_of_itself_is_refused_with_the_glob_that_reads_it(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "work [1]" / "my data" / ".gitignore", "*").parents[1])
    write(tmp_path / "work [1]" / "my data" / "in" / "a.txt", "one")
    (pattern,) = shlex.split(refusal(read, "my data").partition("glob: ")[2])
    assert read(pattern) == ["one"]


@pytest.mark.parametrize("seed", range(25))
def test_the_files_that_are_read_are_those_that_git_sees(seed, tmp_path):
    draw, git = random.Random(seed), [program("git"), "-C", tmp_path, "-c", "core.excludesFile="]
    subprocess.run([*git, "init", "-q"], check=True)
    folders = ["", "a/", "b/", "a/b/", "a/b/c/"]
    for name in (folder + name for folder in folders for name in ("x.txt", "y.md", "z z.txt")):
        write(tmp_path / name, name)
    rules = [
        "*.md",
        "x.*",
        "b",
        "b/",
        "/b",
        "a/*",
        "a/**",
        "**/c",
        "a/b/",
        "/x.txt",
        "z z.txt",
        "[xy].txt",
        "*/",
    ]
    for folder in folders[:3]:
        lines = [draw.choice(["", "", "!"]) + rule for rule in draw.sample(rules, 3)]
        write(tmp_path / folder / ".gitignore", "\n".join([*lines, "!kept.txt"]))
    write(tmp_path / "kept.txt", "kept.txt")
    seen = subprocess.check_output([*git, "ls-files", "-zo", "--exclude-standard"], text=True).split("\0")
    assert sorted(read(tmp_path)) == sorted(name for name in seen if name and ".gitignore" not in name)


def test_a_sweep_in_its_own_source_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = stories(40)
    for number, text in enumerate(texts):
        write(tmp_path / f"{number:02}.txt", text)
    write(tmp_path / "tuning" / "sweep.json", '{"text": "Mine"}')
    with monkeypatch.context() as patch:
        patch.setenv("OVERNIGHT_HOME", str(tmp_path / "store"))
        overnight.sweep(".", out="runs/lr", seeds=2, steps=2, procs=1, settings=tiny_settings())
    (manifest,) = tmp_path.glob("store/caches/*/manifest.json")
    assert len(json.loads(manifest.read_text())["train_files"]) == 41
    for name in ("run-abc.wandb", "files/config.yaml"):
        write(tmp_path / "wandb" / "offline-run-20270101_000000-abc" / name, "steps: 2")
    for source in (".", "**/*"):
        reporter = Recorder()
        assert sorted(read(source, reporter=reporter)) == sorted([*texts, "Mine"])
        assert "3 run or cache folders" in reporter.warnings[0]


def test_the_log_of_the_command_is_passed_over(tmp_path):
    write(tmp_path / "text" / "a.txt", " ".join(stories(20)))
    log = write(tmp_path / "text" / "prepare.log", "An earlier line.\n")
    with log.open("a") as output:
        subprocess.run([*COMMAND, "prepare", log.parent], stdout=output, stderr=output, check=True)
    assert "1 overnight log (prepare.log)" in log.read_text()
