"""Runs the manual: a block that starts with a file name is saved, and `python` and `sh` run.

The `jaxcur` commands in a `bash` block take minutes, so they run here with a small budget.
"""

import pkgutil
import re
import shlex
import subprocess
import sys

import pytest
from absl import flags

import jaxcur
from jaxcur import limits
from jaxcur.cli.main import COMMANDS, load_command
from jaxcur.envs import mujoco_setup
from tests.helpers import ROOT

REFERENCE = ROOT / "docs" / "reference"
INDEX = ROOT / "docs" / "index.md"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
ALL_MARKDOWN = [*sorted(ROOT.glob("*.md")), *MANUAL, *sorted(ROOT.glob("results/**/*.md"))]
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


# What a page needs beyond the `dev` extra.
LIBRARIES = {"sac-her": "stable_baselines3", "any-environment": "mujoco", "suites": "brax"}
SMALL_BUDGETS = {
    "train": ["--total_steps=8192", "--trials=2"],
    "play": ["--episodes=1", "--set=max_steps=6"],
    "search": ["--budget=2", "--trials=2", "--max_length=1"],
    "exhaust": ["--max_length=1", "--trials=2"],
}


def blocks(page):
    found = re.findall(r"(?ms)^```(python|sh|toml|bash)\n(.*?)^```", page.read_text())
    return [(kind, code) for kind, code in found if kind != "bash" or long_commands(code)]


def long_commands(code):
    """Returns the arguments of each `jaxcur` command, with a small budget."""
    lines = [shlex.split(line, comments=True) for line in code.splitlines()]
    commands = [line[1:] for line in lines if line[:1] == ["jaxcur"] and "--device=gpu" not in line]
    return [[*arguments, *SMALL_BUDGETS[arguments[0]]] for arguments in commands]


def promised(code):
    """A comment `# Prints: text` gives a line of the output, in which ... stands for anything."""
    lines = re.findall(r"(?m)# Prints: (.*)$", code)
    return [".*".join(map(re.escape, line.split("..."))) for line in lines]


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.stem)
@pytest.mark.slow
def test_a_page_runs_and_prints_what_it_says(page, tmp_path, monkeypatch, command, capsys):
    if page.stem in LIBRARIES:
        pytest.importorskip(LIBRARIES[page.stem])
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        output = ""
        if saved := re.match(r"# (\w+\.\w+)\n", code):
            (tmp_path / saved[1]).write_text(code)
            continue
        if language == "bash":
            for arguments in long_commands(code):
                status, _, errors = command(*arguments)
                # Without a graphics library, MuJoCo's video is refused with that library's name.
                assert status == 0 or (not mujoco_setup.choose_backend() and "libosmesa6" in errors)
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


def api_entries(page):
    """Returns the members that a page lists for each object, by the object's dotted name."""
    entry = r"(?m)^::: (\S+)(?:\n +options:\n +members: \[([^]]*)\])?"
    return {name: re.findall(r"\w+", names) for name, names in re.findall(entry, page.read_text())}


def anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    titles = re.findall(r"(?m)^#+ (.*)", prose.lower())
    slugs = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
    return [*slugs, *api_entries(page)]


@pytest.mark.parametrize("page", ALL_MARKDOWN, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor in anchors(target)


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


def test_the_front_page_leads_to_every_page():
    index = INDEX.read_text()
    others = [page.relative_to(INDEX.parent).as_posix() for page in MANUAL if page != INDEX]
    assert [page for page in others if f"({page})" not in index] == []


def test_the_api_reference_has_each_public_name_and_only_members_that_exist():
    entries = {}
    for page in REFERENCE.glob("api/*.md"):
        entries |= api_entries(page)
    assert [name for name in jaxcur.__all__ if f"jaxcur.{name}" not in entries] == []
    # mkdocstrings passes over a listed member that does not exist, without a warning.
    for name, members in entries.items():
        documented = pkgutil.resolve_name(name)
        assert [member for member in members if not hasattr(documented, member)] == [], name


@pytest.mark.parametrize(
    ("link", "other_page", "complaint"),
    [
        ("../results/speed.md#method", None, None),
        ("../results/gone.md", None, "is not found among documentation files"),
        ("../results/speed.md#gone", None, "does not contain an anchor '#gone'"),
        ("../gone", None, "unrecognized relative link"),
        ("../results", "forgotten.md", 'not included in the "nav"'),
    ],
    ids=["sound", "link", "anchor", "folder", "nav"],
)
@pytest.mark.slow
def test_the_site_builds_only_if_it_is_sound(link, other_page, complaint, tmp_path):
    pytest.importorskip("mkdocs")
    files = {
        "mkdocs.yml": (
            f"INHERIT: {ROOT}/mkdocs.yml\nhooks: [{ROOT}/scripts/site_hooks.py]\n"
            "watch: []\nnav: [docs/index.md]\n"
        ),
        "docs/index.md": f"# Front\n\n[A link]({link})\n",
        "results/speed.md": "# Speed\n\n## Method\n\nSee [the programs](../examples).\n",
        "examples/timing.py": "timed_steps = 1\n",
    }
    if other_page:
        files[f"docs/{other_page}"] = "# Another page\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    build = subprocess.run(
        [sys.executable, "-m", "mkdocs", "build"], cwd=tmp_path, capture_output=True, text=True
    )

    if complaint:
        assert build.returncode != 0
        assert complaint in build.stderr
    else:
        assert build.returncode == 0, build.stderr
        assert "timed_steps" in (tmp_path / "site/examples/timing.py.html").read_text()


@pytest.mark.slow
def test_the_site_shows_the_listed_members_and_no_internal_hooks(tmp_path):
    pytest.importorskip("mkdocs")
    build = [sys.executable, "-m", "mkdocs", "build", "--no-strict", f"--site-dir={tmp_path}"]
    subprocess.run(build, cwd=ROOT, check=True)
    for page in REFERENCE.glob("api/*.md"):
        html = (tmp_path / "reference" / "api" / f"{page.stem}.html").read_text()
        for name, listed in api_entries(page).items():
            shown = re.findall(rf'<h4 id="{re.escape(name)}\.(\w+)"', html)
            if f"::: {name}\n    options:" in page.read_text():
                assert shown == listed, name
