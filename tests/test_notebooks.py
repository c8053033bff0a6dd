"""The tutorials' notebooks are made from their pages, and run in a real kernel."""

import base64
import re

import nbformat
import pytest

from scripts.make_notebooks import TUTORIALS, WITH_NOTEBOOK, execute, notebook_of, notebook_text
from tests.test_docs import promised

PAGE = """\
# Title

```bash
pip install 'PATH/TO/jaxcur'
```

```toml
# a.toml
final = "a"
```

```toml
fragment = 1
```

```sh
jaxcur check a.toml --set='agent={kind="ppo"}'
# Prints: valid
```

```python
print(1)  # Prints: 1
```

![A plot](images/plot.png) and [a link](other.md)
"""


@pytest.fixture
def cells(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / "plot.png").write_bytes(b"pixels")
    (tmp_path / "page.md").write_text(PAGE)
    _heading, _setup, *cells = notebook_of(tmp_path / "page.md").cells
    return cells


def test_blocks_become_cells_but_installing_stays_text(cells):
    assert [(cell.cell_type, cell.source) for cell in cells[:-1]] == [
        ("markdown", "```bash\npip install 'PATH/TO/jaxcur'\n```"),
        ("code", '%%writefile a.toml\n# a.toml\nfinal = "a"\n'),
        ("markdown", "```toml\nfragment = 1\n```"),
        ("code", """!jaxcur check a.toml --set='agent={{kind="ppo"}}'\n# Prints: valid"""),
        ("code", "print(1)  # Prints: 1"),
    ]


def test_a_picture_is_inside_the_notebook(cells):
    assert cells[-1].source == "![A plot](attachment:plot.png) and [a link](other.md)"
    assert base64.b64decode(cells[-1].attachments["plot.png"]["image/png"]) == b"pixels"


@pytest.mark.parametrize("name", WITH_NOTEBOOK)
def test_a_notebook_is_what_its_page_makes(name):
    committed = (TUTORIALS / f"{name}.ipynb").read_text(encoding="utf-8")
    is_current = committed == notebook_text(TUTORIALS / f"{name}.md")  # A diff would be huge.
    assert is_current, "run `python scripts/make_notebooks.py`"


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_NOTEBOOK)
def test_a_notebook_runs_in_an_empty_folder_and_prints_what_it_says(name, tmp_path):
    notebook = nbformat.read(TUTORIALS / f"{name}.ipynb", as_version=4)
    execute(notebook, tmp_path)
    for cell in notebook.cells:
        printed = "".join(output.get("text", "") for output in cell.get("outputs", []))
        # A `!` command has a terminal, and so draws progress bars with carriage returns.
        printed = printed.replace("\r", "\n")
        assert "os.fork()" not in printed
        # A `!` command that fails raises nothing, so only its output can tell.
        for line in promised(cell.source) if cell.cell_type == "code" else []:
            assert re.search(f"(?m)^ *{line}$", printed), printed
