"""A digest of Python source, to which comments, layout and docstrings make no difference."""

import ast
import inspect
import linecache
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from rotax.system.digests import digest


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _outline(node: object) -> object:
    """The syntax tree as lists. Empty fields are left out, since each version of Python adds some."""
    if isinstance(node, list):
        return [_outline(child) for child in node if not _is_docstring(child)]
    if isinstance(node, ast.AST):
        fields = {name: _outline(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return [type(node).__name__, fields]
    return repr(node)


def source_digest(source: str | bytes) -> str:
    try:
        return digest(_outline(ast.parse(source)))
    except SyntaxError:  # A notebook's cell may hold shell commands.
        return digest(repr(source))


def _imported_files(source: str, folder: Path, package: Path) -> Iterator[Path]:
    """Those under `folder` that the import statements of a file in `package` can mean."""
    try:
        statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]
    except SyntaxError:  # A notebook's cell may hold shell commands.
        return
    for statement in statements:
        level, module = getattr(statement, "level", 0), getattr(statement, "module", None)
        for alias in statement.names:
            path = (package / "module").parents[level - 1] if level else folder
            for part in filter(None, f"{module or ''}.{alias.name}".split(".")):
                path /= part
                yield from filter(Path.is_file, (path.with_name(f"{part}.py"), path / "__init__.py"))


def _from_other_cells(source: str, namespace: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """The value of each CONSTANT that a cell names, and the cell that defines each function or class."""
    for name in set(re.findall(r"\w+", source)) & namespace.keys():
        value = namespace[name]
        if name.isupper() and isinstance(value, int | float | str):
            yield name, f"{name} = {value!r}"
        members = vars(value).values() if isinstance(value, type) else [value]
        for function in (inspect.unwrap(member) for member in members if callable(member)):
            is_of_notebook = inspect.isfunction(function) and function.__globals__ is namespace
            if is_of_notebook and (lines := linecache.getlines(function.__code__.co_filename)):
                yield f"the cell of {name}", "".join(lines)


def plugin_digests(plugin: str, filename: str, namespace: Mapping[str, object]) -> dict[str, str]:
    """Digests of the file or notebook cell that registers a method, and of what it uses from beside it."""
    linecache.checkcache()
    is_file = Path(filename).is_file()
    folder = Path(filename).absolute().parent if is_file else Path.cwd()
    sources = {plugin: "".join(linecache.getlines(filename))}
    unread = [plugin]
    while unread:
        name = unread.pop()
        for file in _imported_files(sources[name], folder, (folder / name).parent):
            found = file.relative_to(folder).as_posix()
            if found not in sources and not found.startswith("rotax/"):
                sources[found] = "".join(linecache.getlines(str(file)))
                unread.append(found)
        if not is_file:
            for found, cell in _from_other_cells(sources[name], namespace):
                if found not in sources and cell != sources[name]:
                    sources[found] = cell
                    unread.append(found)
    return {name: source_digest(source) for name, source in sources.items()}
