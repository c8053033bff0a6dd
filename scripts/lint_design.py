"""Checks the rules of design that ruff cannot, and prints each place that breaks one.

docs/reference/architecture.md gives the rules, and the reason for each exception.
"""

import ast
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import jaxcur

PACKAGE = Path(jaxcur.__file__).parent
ARCHITECTURE = Path(__file__).parents[1] / "docs" / "reference" / "architecture.md"
MOST_LINES = 500
_CHANGING_METHODS = {"update", "pop", "popitem", "setdefault", "clear", "__setitem__"}
_STACK_READERS = {"currentframe", "_getframe", "walk_stack", "extract_stack", "f_back"}


def _is_namespace(node: ast.AST, aliases: set[str]) -> bool:
    """Whether the node is `vars(x)`, `x.__dict__`, or a name for one of those."""
    match node:
        case ast.Call(func=ast.Name(id="vars")) | ast.Attribute(attr="__dict__"):
            return True
        case ast.Name(id=name):
            return name in aliases
    return False


def _back_door(node: ast.AST, function: str, aliases: set[str]) -> str | None:
    """Names what the node does, if that is a way around constructors and arguments."""
    match node:
        case ast.Subscript(value=owner, ctx=ast.Store() | ast.Del()) | ast.AugAssign(target=owner):
            return "writes through vars()" if _is_namespace(owner, aliases) else None
        case ast.Attribute(value=owner, attr=method) if method in _CHANGING_METHODS:
            return "writes through vars()" if _is_namespace(owner, aliases) else None
        case ast.Attribute(attr="__new__") if function != "__new__":
            return "makes an object without its constructor"
        case ast.Attribute(value=ast.Name(id="object"), attr="__setattr__"):
            # This is how a frozen dataclass's own constructor sets a field.
            return None if function == "__post_init__" else "changes a frozen object"
        case ast.Attribute(value=ast.Name(id="inspect"), attr="stack"):
            return "reads the stack"
        case ast.Attribute(attr=name) | ast.alias(name=name) if name in _STACK_READERS:
            return "reads the stack"
        case ast.ImportFrom(module=name) | ast.alias(name=name) if f"{name}".startswith("unittest"):
            return "imports unittest"
    return None


def back_doors(source: str) -> Iterator[tuple[int, str]]:
    """Yields the line and the description of each back door in a module's source."""

    def visit(parent: ast.AST, function: str, aliases: set[str]) -> Iterator[tuple[int, str]]:
        for node in ast.iter_child_nodes(parent):
            match node:
                case ast.FunctionDef(name=name):
                    yield from visit(node, name, set())
                    continue
                case ast.Assign(targets=[ast.Name(id=name)]) if _is_namespace(node.value, aliases):
                    aliases.add(name)
            if fault := _back_door(node, function, aliases):
                yield getattr(node, "lineno", 0), fault
            yield from visit(node, function, aliases)

    return visit(ast.parse(source), "", set())


def _own_nodes(parent: ast.AST) -> Iterator[ast.AST]:
    """Yields the nodes of a function, without those of the functions inside it."""
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            yield node
            yield from _own_nodes(node)


def docstring_faults(source: str, docstring: str | None) -> Iterator[str]:
    """Yields what the docstring of a public function or constructor fails to say."""
    if not docstring:
        yield "has no docstring"
        return
    function = ast.parse(textwrap.dedent(source)).body[0]
    assert isinstance(function, ast.FunctionDef)
    for argument in ast.iter_child_nodes(function.args):
        name = argument.arg if isinstance(argument, ast.arg) else "self"
        if name not in ("self", "cls") and not _describes(docstring, name):
            yield f"does not describe its argument {name}"
    returns = function.returns and ast.unparse(function.returns) not in ("None", "NoReturn")
    if returns and not re.search(r"(?m)^ *(Returns|Yields)\b", docstring):
        yield "does not say what it returns"
    raises = any(isinstance(node, ast.Raise) and node.exc for node in _own_nodes(function))
    if raises and not re.search(r"(?m)^ *Raises\b", docstring):
        yield "does not say what it raises"


def _describes(docstring: str, name: str) -> bool:
    """Whether a line of a section begins with the name, alone or in a list of names."""
    return bool(re.search(rf"(?m)^ +([*\w]+, )*\**{name}(, [*\w]+)*:", docstring))


def _is_ours(function: object) -> bool:
    """A dataclass's constructor, for one, has no source here."""
    code = getattr(function, "__code__", None)
    return bool(code and Path(code.co_filename).is_relative_to(PACKAGE))


def _public_docstring_faults(name: str, exported: object) -> Iterator[str]:
    functions = {name: (exported, inspect.getdoc(exported))}
    if inspect.isclass(exported):
        if not exported.__doc__:
            yield f"{name} has no docstring"
        docstrings = f"{inspect.getdoc(exported)}\n{inspect.getdoc(exported.__init__)}"
        functions = {name: (exported.__init__, docstrings)}
        for member in (member for member in dir(exported) if not member.startswith("_")):
            found = inspect.getattr_static(exported, member)
            docstring = inspect.getdoc(getattr(exported, member))
            if not isinstance(found, property | functools.cached_property):
                functions[f"{name}.{member}"] = getattr(found, "__func__", found), docstring
            elif not docstring:
                yield f"{name}.{member} has no docstring"
    for label, (wrapped, docstring) in functions.items():
        if callable(wrapped) and _is_ours(function := inspect.unwrap(wrapped)):
            for fault in docstring_faults(inspect.getsource(function), docstring):
                yield f"{label} {fault}"


def faults() -> Iterator[str]:
    section = ARCHITECTURE.read_text().partition("## Rules of design")[2].partition("\n## ")[0]
    exceptions = set(re.findall(r"(?m)^\| `([\w/]+\.py)` \|", section))
    unused = set(exceptions)
    for path in sorted(PACKAGE.rglob("*.py")):
        name, source = path.relative_to(PACKAGE).as_posix(), path.read_text()
        if source.count("\n") > MOST_LINES:
            yield f"jaxcur/{name} has over {MOST_LINES} lines"
        for line, fault in () if name.startswith("storage/") else back_doors(source):
            unused.discard(name)
            if name not in exceptions:
                yield f"jaxcur/{name}:{line} {fault}"
    for name in sorted(unused):
        yield f"{ARCHITECTURE.name} lists {name}, which needs no exception"
    for name in jaxcur.__all__:
        yield from _public_docstring_faults(f"jaxcur.{name}", getattr(jaxcur, name))


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
