"""Rebuilding a program's functions from its source. This runs on nodes, on Python 3.6.

Source travels, and not bytecode, because the node's Python may be another version.
"""
# ruff: noqa: UP006, UP035, UP045

import __future__

import ast
import importlib
import re
import sys
import types
from typing import Any, Dict, Iterator, List, Optional

DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
ASSIGNMENTS = (ast.Assign, ast.AnnAssign)


class Script:
    """The main script as a module, without running the program: it may have no guard.

    Imports and definitions are run. An assignment is run only when its name turns out missing.
    """

    def __init__(self, path: str, package: Optional[str]) -> None:
        self._path, self._flags = path, 0
        self.module = types.ModuleType("__main__")
        self.module.__file__, self.module.__package__ = path, package
        with open(path, "rb") as file:
            self._body = ast.parse(file.read(), path).body
        self._waiting = list(_assignments(self._body))

    def load(self) -> None:
        for statement in self._body:
            if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
                for alias in statement.names:
                    self._flags |= getattr(__future__, alias.name).compiler_flag
        for statement in _definitions(self._body):
            self._run(statement)

    def supply(self, name: str) -> bool:
        """Run the first assignment to this name. False if there is none left."""
        for statement in self._waiting:
            targets = getattr(statement, "targets", None) or [statement.target]
            if any(getattr(n, "id", None) == name for t in targets for n in ast.walk(t)):
                self._waiting.remove(statement)
                self._run(statement)
                for call in self._body:
                    if _adds_option(call, name):
                        self._run(call)
                return True
        return False

    def mend(self, error: NameError) -> bool:
        found = re.search(r"name '(\w+)' is not defined", str(error))
        return found is not None and self.supply(found.group(1))

    def _run(self, statement: ast.stmt) -> None:
        tree = ast.parse("")
        tree.body = [statement]
        code = compile(tree, self._path, "exec", self._flags)
        while True:
            try:
                exec(code, vars(self.module))
                return
            except NameError as error:
                if not self.mend(error):
                    raise


def _adds_option(statement: ast.stmt, parser: str) -> bool:
    """A parser is no use without its options."""
    method = getattr(statement.value, "func", None) if isinstance(statement, ast.Expr) else None
    if not isinstance(method, ast.Attribute) or getattr(method.value, "id", None) != parser:
        return False
    return method.attr in ("add_argument", "add_option", "set_defaults")


def _is_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "'__name__'" in ast.dump(statement.test)


def _definitions(body: List[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, DEFINITIONS):
            yield statement
        elif _is_guard(statement):
            yield from _definitions(statement.body)  # type: ignore[attr-defined]
        elif isinstance(statement, (ast.If, ast.Try)):  # As round an optional import.
            if not any(_definitions(statement.body + statement.orelse)):
                continue
            for part in [statement, *getattr(statement, "handlers", ())]:
                nothing = ast.copy_location(ast.Pass(), statement)
                part.body = list(_definitions(part.body)) or [nothing]
            statement.orelse = list(_definitions(statement.orelse))
            if getattr(statement, "finalbody", None):
                statement.finalbody = [nothing]  # type: ignore[union-attr]
            yield statement


def _assignments(body: List[ast.stmt]) -> Iterator[Any]:
    for statement in body:
        if isinstance(statement, ASSIGNMENTS):
            yield statement
        elif isinstance(statement, (ast.If, ast.Try, ast.With)):
            yield from _assignments(statement.body + getattr(statement, "orelse", []))


_compiled: Dict[str, types.CodeType] = {}


def codes_at(path: str, name: str, line: int) -> List[types.CodeType]:
    """The functions of this name that begin on this line. Only lambdas can be several."""
    if path not in _compiled:
        with open(path, "rb") as file:
            _compiled[path] = compile(file.read(), path, "exec", dont_inherit=True)
    codes = [_compiled[path]]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    return [code for code in codes if (code.co_name, code.co_firstlineno) == (name, line)]


def module_named(name: str) -> types.ModuleType:
    return sys.modules.get(name) or importlib.import_module(name)


def _cell(value: object) -> Any:
    return (lambda: value).__closure__[0]  # type: ignore[index]


def function_at(
    module: str, name: str, line: int, which: int, free: Dict[str, Any], defaults: Any, named: Any
) -> Any:
    """A function that no name leads to: a lambda, a closure, or one under a decorator."""
    space = vars(module_named(module))
    code = codes_at(space["__file__"], name, line)[which]
    cells = tuple(_cell(free[variable]) for variable in code.co_freevars)
    function = types.FunctionType(code, space, name, defaults, cells)
    function.__kwdefaults__ = named
    return function


def same(value: Any) -> Any:
    return value
