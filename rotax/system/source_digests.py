"""A digest of Python source, to which comments, layout and docstrings make no difference."""

import ast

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
