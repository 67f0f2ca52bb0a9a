"""The manual's links lead somewhere, and its commands use flags and settings that exist."""

import re
from pathlib import Path

import pytest

from overnight.cli import COMMANDS
from overnight.cli.options import command
from overnight.config import SETTINGS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
FLAG = re.compile(r"(?<![\w=-])--[a-z][a-z-]*")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def typed(page):
    """Return the page's shell lines and its code spans."""
    blocks = [code for kind, code in FENCED.findall(page.read_text("utf-8")) if kind in ("sh", "console")]
    lines = "".join(blocks).replace("\\\n", "").splitlines() + re.findall(r"(?m)^    (\S.*)", prose(page))
    return [line.partition(" #")[0] for line in lines] + re.findall(r"`([^`]+)`", prose(page))


@pytest.fixture(scope="module")
def flags():
    return {
        name: {"--help", *(flag for each in command(name, module).params for flag in each.opts)}
        for name, (module, _) in COMMANDS.items()
    }


@each_page
def test_links_and_anchors_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


@each_page
def test_commands_use_flags_and_settings_that_exist(page, flags):
    for line in typed(page):
        if found := re.search(r"(?:^|\$ |-m |: )overnight ([a-z]+)(.*)", line):
            assert found[1] in flags, line
        if found := found or re.match(rf"({'|'.join(flags)})( .*)", line):
            assert set(FLAG.findall(found[2])) <= flags[found[1]], line
        elif line.startswith("--") and not line.startswith("--part "):  # That one is a benchmark's.
            assert set(FLAG.findall(line)) <= set().union(*flags.values()), line
        if page.name != "architecture.md":  # Its example adds a setting.
            assert set(re.findall(r"--set ([a-z_.]+)=", line)) <= SETTINGS.keys(), line


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_the_source_names_only_pages_that_exist():
    sources = [*ROOT.glob("src/**/*.py"), *ROOT.glob("benchmarks/*.py")]
    named = {name for file in sources for name in re.findall(r"docs/[\w-]+\.md", file.read_text("utf-8"))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []
