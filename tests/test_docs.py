"""Runs the manual: a block that starts with a file name is saved, and `python` and `sh` run."""

import re
import shlex
import sys

import pytest
from absl import flags

import jaxcur
from jaxcur import limits
from jaxcur.cli.main import COMMANDS, load_command
from tests.helpers import ROOT

REFERENCE = ROOT / "docs" / "reference"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*/*.md"))]
# How the row of each limit starts in limits.md.
LIMIT_ROWS = {
    "FILE_BYTES": "Bytes in an experiment file",
    "DEMO_BYTES": "Bytes in a file of demonstrations",
    "TASKS": "Tasks in a file",
    "FAMILY_AXES": "Axes of a family",
    "NESTED_AXES": "Axes in all branches",
    "ITEMS": "`Items`",
    "LISTED_FAMILY": "Tasks in a `Teacher`'s family",
    "PROPOSALS": "Tasks in one call to `propose`",
    "TRAINING_RUNS": "Trials times teachers",
    "STAGES": "Stages that a search chooses among",
    "DURATION": "A stage's share",
    "TASK_STEPS": "Steps in a task",
    "PHASES": "Evaluation phases",
    "LEVELS": "Training levels",
    "MINIGRID_SIDE": "Cells on a side of a MiniGrid level",
    "MINIGRID_VIEW": "MiniGrid's `agent_view_size`",
    "MAP_SIDE": "Cells on a side of a map",
    "BLOCKS": "Blocks in a BlockDude map",
    "STEPS_PER_EPISODE": "`max_steps`",
    "TILINGS": "`tilings`",
    "TRIALS": "Trials |",
    "TRIAL_EPISODES": "Trials times a task's episodes",
    "EXHAUSTIVE_CURRICULA": "Curricula for `exhaust`",
    "SEARCH_CURRICULA": "Curricula in one search",
    "CURRICULUM_TRIALS": "Curricula times trials",
    "WORKERS": "Workers",
    "SURROGATE_LENGTH": "Stages in a curriculum, for `surrogate`",
    "STORED_AGENT_MEGABYTES": "Megabytes of agents",
}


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


@pytest.mark.parametrize("name", COMMANDS)
def test_each_flag_is_documented_for_its_own_command(name):
    _, shared, *sections = (REFERENCE / "commands.md").read_text().split("\n## ")
    (own,) = (section for section in sections if section.startswith(f"`jaxcur {name}"))
    load_command(name).define(options := flags.FlagValues())
    assert [flag for flag in options if not re.search(rf"--{flag}\b", own + shared)] == []


def test_each_public_name_is_documented():
    api = (REFERENCE / "python.md").read_text()
    assert [name for name in jaxcur.__all__ if not re.search(rf"`{name}\b", api)] == []


@pytest.mark.parametrize(
    "name", [name for name in vars(limits) if name.isupper() and name[0] != "_"]
)
def test_each_limit_is_in_its_own_row(name):
    rows = (REFERENCE / "limits.md").read_text().splitlines()
    (row,) = (row for row in rows if row.startswith(f"| {LIMIT_ROWS[name]}"))
    assert row.endswith(f"| {getattr(limits, name):,} |")


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
