"""Makes the tutorials' notebooks from their Markdown pages, and with --pictures their pictures.

Run it after any change to docs/tutorials. It takes the names of tutorials, such as own-domain, and
by default makes all of them. It needs the extra `dev`.
"""

import base64
import html
import re
import tempfile
from pathlib import Path

import nbclient
import nbformat
from absl import app, flags
from nbformat import NotebookNode, v4

TUTORIALS = Path(__file__).parent.parent / "docs" / "tutorials"
WITH_NOTEBOOK = ("own-domain", "own-environment")
# The pictures that are figures of a report: the report, and how the figure's caption starts.
REPORT_PICTURES = {
    "own-environment-agents.png": ("taught/report.html", "Each agent's evaluations"),
    "own-environment-shares.png": ("taught/report.html", "The share of training at each value"),
    "own-environment-scores.png": ("taught/report.html", "The mean score of training episodes at"),
}

# The blocks that tests/test_docs.py runs. A `bash` block stays text: it installs jaxcur from a path
# that only the reader knows, and whatever a registry offers under that name is not ours.
_RUNNABLE_BLOCK = re.compile(r"(?ms)^```(python|sh|toml)\n(.*?)^```$")
_FILE_NAME = re.compile(r"# (\w+\.\w+)\n")
_PICTURE = re.compile(r"(!\[[^\]]*\])\(images/([^)]+\.png)\)")
_NOTE = """\
*This notebook is made from [{name}]({name}). Install jaxcur as described below, add Jupyter with
`pip install notebook ipywidgets`, and start `jupyter notebook` in that same environment. The cells
save the files and run the commands for you, in the notebook's folder, so work on a copy in an empty
folder. The links to other pages work from the original in `docs/tutorials`.*"""
_SETUP = """\
import os
import sysconfig
import warnings

# Lets `!jaxcur` find the command that was installed with this notebook's Python.
os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
# JAX warns of every fork. A `!` command forks only to start another program, which is safe.
warnings.filterwarnings("ignore", message=r"os\\.fork\\(\\) was called")"""


def code_cell(language: str, code: str) -> NotebookNode:
    """Returns a cell that does what a page asks its reader to do with a block."""
    if saved := _FILE_NAME.match(code):
        return v4.new_code_cell(f"%%writefile {saved[1]}\n{code}")
    if language == "sh":
        code = "\n".join(map(_shell_line, code.splitlines()))
    return v4.new_code_cell(code.rstrip())


def _shell_line(line: str) -> str:
    if not line.strip() or line.lstrip().startswith("#"):
        return line.strip()
    # IPython would replace {name} and $name by the values of Python's variables.
    return "!" + re.sub(r"[{}$]", r"\g<0>\g<0>", line)


def text_cell(text: str, images: Path | None) -> NotebookNode:
    """Returns a Markdown cell that holds its pictures, so that a copy elsewhere shows them too."""
    names = [name for _, name in _PICTURE.findall(text)]
    if images is None or not names:
        return v4.new_markdown_cell(text)
    attachments = {
        name: {"image/png": base64.b64encode((images / name).read_bytes()).decode()}
        for name in names
    }
    return v4.new_markdown_cell(_PICTURE.sub(r"\1(attachment:\2)", text), attachments=attachments)


def notebook_of(page: Path, *, attach_pictures: bool = True) -> NotebookNode:
    """Returns a page as a notebook without outputs, which is the same on every call."""
    images = page.parent / "images" if attach_pictures else None
    title, rest = page.read_text(encoding="utf-8").split("\n", 1)
    heading = v4.new_markdown_cell(f"{title}\n\n{_NOTE.format(name=page.name)}")
    cells = [heading, v4.new_code_cell(_SETUP)]

    def add_text(text: str) -> None:
        if text.strip():
            cells.append(text_cell(text.strip(), images))

    position = 0
    for block in _RUNNABLE_BLOCK.finditer(rest):
        language, code = block.groups()
        if language == "toml" and not _FILE_NAME.match(code):
            continue  # A fragment of a file is only for reading.
        add_text(rest[position : block.start()])
        cells.append(code_cell(language, code))
        position = block.end()
    add_text(rest[position:])

    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"  # In place of a random id.
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


def notebook_text(page: Path) -> str:
    """Returns the content of a page's .ipynb file."""
    return nbformat.writes(notebook_of(page)) + "\n"


def execute(notebook: NotebookNode, folder: Path) -> None:
    """Runs a notebook in a new kernel in `folder`, and fills in its cells' outputs."""
    resources = {"metadata": {"path": str(folder)}}
    nbclient.NotebookClient(notebook, timeout=600, resources=resources).execute()


def picture_in(folder: Path, page: Path, name: str) -> bytes:
    """Returns the picture that a page shows as images/`name`, from the folder that it ran in."""
    if name not in REPORT_PICTURES:
        return (folder / name.removeprefix(f"{page.stem}-")).read_bytes()
    report, caption = REPORT_PICTURES[name]
    text = html.unescape((folder / report).read_text(encoding="utf-8"))
    found = re.search(rf'alt="{re.escape(caption)}[^"]*" src="data:image/png;base64,([^"]+)', text)
    if not found:
        raise SystemExit(f"{page.name}: {report} has no figure whose caption starts {caption!r}")
    return base64.b64decode(found[1])


def make_pictures(page: Path) -> None:
    """Runs a page in an empty folder, and replaces its pictures by those of that run.

    A page shows the file NAME.png that its code writes as images/NAME.png or images/PAGE-NAME.png.
    """
    names = [name for _, name in _PICTURE.findall(page.read_text(encoding="utf-8"))]
    with tempfile.TemporaryDirectory() as folder:
        execute(notebook_of(page, attach_pictures=False), Path(folder))
        pictures = {name: picture_in(Path(folder), page, name) for name in names}
    for name, content in pictures.items():
        (page.parent / "images" / name).write_bytes(content)


def main(argv: list[str]) -> None:
    for name in argv[1:] or sorted(page.stem for page in TUTORIALS.glob("*.md")):
        page = TUTORIALS / f"{name}.md"
        if flags.FLAGS.pictures:
            make_pictures(page)
        if name in WITH_NOTEBOOK:
            page.with_suffix(".ipynb").write_text(notebook_text(page), encoding="utf-8")


if __name__ == "__main__":
    flags.DEFINE_bool("pictures", False, "Also run each tutorial, and keep the pictures it makes.")
    app.run(main)
