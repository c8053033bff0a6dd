"""MkDocs hooks that bring into the site whatever the manual links to in the repository.

The manual's links are relative paths, such as ../../results/auto/README.md, so that they work in a
checkout. MkDocs finds a link's target by the name under which a file is registered. Each file is
therefore registered under its path from the repository's root, and no link has to be rewritten.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

# A browser would download these files, so each gets a page that shows its text.
_LANGUAGES = {".py": "python", ".pyi": "python", ".toml": "toml", ".cff": "yaml", "": "text"}
_LINK = re.compile(r"\]\(([^)\s]+)")
# How much a match outside the manual counts in a search, against 1 for a match in the manual.
_BOOST_OUTSIDE_MANUAL = 0.2


class _PageFile(File):
    """A file or a folder that is shown as a page, whatever its name ends in."""

    def is_documentation_page(self) -> bool:
        return True


def _folder_page(folder: Path, name: str) -> str:
    """Returns Markdown with a link to each entry of a folder."""
    lines = [f"# {name}/", ""]
    for entry in sorted(folder.iterdir()):
        if not entry.name.startswith((".", "__pycache__")):
            label = f"{entry.name}/" if entry.is_dir() else entry.name
            # MkDocs reads a link from the folder that holds the page, which is this one's parent.
            lines.append(f"- [`{label}`]({folder.name}/{entry.name})")
    return "\n".join(lines)


def _source_page(path: Path, name: str) -> str:
    """Returns Markdown that shows a file's text."""
    fence = "`" * 6  # Longer than any fence in the file.
    text = path.read_text(encoding="utf-8").rstrip()
    return f"# `{name}`\n\n{fence}{_LANGUAGES[path.suffix]}\n{text}\n{fence}\n"


def _site_file(path: Path, root: Path, config: MkDocsConfig) -> File:
    """Registers a file or a folder under its path from `root`, and gives it an address."""
    name = path.relative_to(root).as_posix()
    if path.is_dir():
        file: File = _PageFile.generated(config, name, content=_folder_page(path, name))
        address = f"{name}/files.html"
    elif path.suffix in _LANGUAGES:
        file = _PageFile.generated(config, name, content=_source_page(path, name))
        address = f"{name}.html"
    else:
        file = File(name, str(root), config.site_dir, use_directory_urls=False)
        # The README would otherwise become index.html, which is the manual's front page.
        address = "readme.html" if name == "README.md" else file.dest_uri
    file.dest_uri = address.removeprefix("docs/")
    return file


def _linked_paths(path: Path, file: File, root: Path) -> Iterator[Path]:
    """Yields a page's link targets in the repository. MkDocs reports those that do not exist."""
    if not (path.is_dir() or path.suffix == ".md"):
        return
    for link in map(urlsplit, _LINK.findall(file.content_string)):
        if link.path and not link.scheme:
            target = Path(os.path.normpath(path.parent / unquote(link.path)))
            if root in target.parents and target.exists():
                yield target


@event_priority(100)
def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Returns the theme's files, the manual, and all that the manual's links lead to in turn."""
    root = Path(config.docs_dir).parent
    site = Files(file for file in files if file.src_dir != config.docs_dir)
    waiting = [root / "docs" / file.src_uri for file in files if file.src_dir == config.docs_dir]
    seen = set()
    while waiting:
        path = waiting.pop()
        if path not in seen:
            seen.add(path)
            file = _site_file(path, root, config)
            site.append(file)
            waiting.extend(_linked_paths(path, file, root))
    return site


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Ranks the manual above results, examples and the changelog in a search."""
    if not page.file.src_uri.startswith("docs/"):
        page.meta["search"] = {"boost": _BOOST_OUTSIDE_MANUAL}
    return markdown
