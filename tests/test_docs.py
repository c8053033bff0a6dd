"""Runs the manual: a block that starts with a file name is saved, and `python` and `sh` run."""

import importlib
import re
import shlex
import sys

import pytest
from absl import flags

import jaxcur
from jaxcur import limits
from jaxcur.cli.main import COMMANDS
from tests.helpers import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def blocks(page):
    return re.findall(r"(?ms)^```(python|sh|toml)\n(.*?)^```", page.read_text())


def promised(code):
    """A comment `# Prints: text` gives a line of the output, in which ... stands for anything."""
    lines = re.findall(r"(?m)# Prints: (.*)$", code)
    return [".*".join(map(re.escape, line.split("..."))) for line in lines]


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.stem)
@pytest.mark.slow
def test_a_page_runs_and_prints_what_it_says(page, tmp_path, monkeypatch, command, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        output = ""
        if saved := re.match(r"# (\w+\.\w+)\n", code):
            (tmp_path / saved[1]).write_text(code)
            continue
        if language == "python":
            exec(code, names)
            output = capsys.readouterr().out
        else:
            for line in filter(None, (shlex.split(x, comments=True) for x in code.splitlines())):
                status, printed, errors = command(*line[1:])
                assert (line[0], status) == ("jaxcur", 0), errors
                output += printed
        assert promised(code), f"say what this prints:\n{code}\n{output}"
        for line in promised(code):
            assert re.search(f"(?m)^ *{line}$", output), output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_every_flag_name_and_limit_is_documented():
    commands = (DOCS / "commands.md").read_text()
    for name in COMMANDS:
        options = flags.FlagValues()
        importlib.import_module(f"jaxcur.cli.{name}").define(options)
        assert f"## `jaxcur {name}" in commands
        assert [flag for flag in options if f"--{flag}" not in commands] == []
    api, stated = (DOCS / "python.md").read_text(), (DOCS / "limits.md").read_text()
    assert [name for name in jaxcur.__all__ if f"`{name}" not in api] == []
    values = [value for name, value in vars(limits).items() if name.isupper()]
    assert [value for value in values if f"| {value:,} |" not in stated] == []
