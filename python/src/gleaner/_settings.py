"""Carries to hosts what a program has set in its own modules, as with `config.EPOCHS = 3`.

A *setting* is a name to which a module gives a literal, once, and whose value no module that is sent adds to or
alters. So hosts can be given its present value, and importing there does nothing to it a second time.
"""

import ast
import copy
import functools
import sys
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from .errors import GleanerWarning

#: The methods by which a list, a dict or a set is changed.
_MUTATORS = frozenset({
    "add", "append", "clear", "discard", "extend", "insert", "pop", "popitem", "remove", "reverse", "setdefault",
    "sort", "update",
})  # fmt: skip
_MISSING = object()


@dataclass(frozen=True)
class Setting:
    module: str
    name: str
    in_file: object
    #: Its value when it was looked at. That is a copy if it is a literal.
    seen: object

    def is_current(self) -> bool:
        return _are_equal(_value_of(self.module, self.name), self.seen)

    def assignment(self, may_be_edited: bool) -> bytes:
        """The line that gives hosts the caller's value, if they need one. It goes at the end of the module."""
        if self.seen is _MISSING or _are_equal(self.seen, self.in_file):
            return b""
        if _is_literal(self.seen) and not may_be_edited:
            return f"\n{self.name} = {self.seen!a}\n".encode()
        message = f"{self.module}.{self.name} is not what its file says, and hosts go by the file; make it an argument"
        warnings.warn(message, GleanerWarning, stacklevel=1)
        return b""


def settings_in(sources: Mapping[str, bytes]) -> list[Setting]:
    """`sources` has the text of each module that is sent, by its name."""
    readings = {module: _read(source) for module, source in sources.items()}
    changed = {name for reading in readings.values() for name in reading.changed}
    settings = []
    for module, reading in readings.items():
        for name, in_file in reading.literals.items():
            if name not in changed:
                value = _value_of(module, name)
                settings.append(Setting(module, name, in_file, copy.deepcopy(value) if _is_literal(value) else value))
    return settings


@dataclass(frozen=True)
class _Reading:
    literals: Mapping[str, object]
    #: The names whose values the module changes, whichever module has them.
    changed: frozenset[str]


@functools.lru_cache(maxsize=4096)
def _read(source: bytes) -> _Reading:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return _Reading({}, frozenset())
    bindings: Counter[str] = Counter()
    changed = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                bindings[name] += 1
            # To set `config.RATE` again does no harm, so that does not count.
            case ast.AugAssign(target=target) | ast.Subscript(value=target, ctx=ast.Store() | ast.Del()):
                changed.update(_names_in(target))
            case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in _MUTATORS:
                changed.update(_names_in(target))
    literals = {}
    for statement in tree.body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ) if bindings[name] == 1 and not name.startswith("_"):
                try:
                    literals[name] = ast.literal_eval(value)
                except (ValueError, TypeError):
                    continue
    return _Reading(literals, frozenset(changed))


def _names_in(target: ast.expr) -> list[str]:
    """For `config.TABLE[key]`, those are `config` and `TABLE`."""
    match target:
        case ast.Name(id=name):
            return [name]
        case ast.Attribute(value=inner, attr=name):
            return [*_names_in(inner), name]
        case ast.Subscript(value=inner):
            return _names_in(inner)
    return []


def _value_of(module: str, name: str) -> object:
    return getattr(sys.modules.get(module), "__dict__", {}).get(name, _MISSING)


def _is_literal(value: object) -> bool:
    if type(value) not in (type(None), bool, int, float, complex, str, bytes, tuple, list, dict, set):
        return False
    try:
        return _are_equal(ast.literal_eval(ascii(value)), value)
    except (SyntaxError, ValueError, TypeError):
        return False


def _are_equal(one: object, other: object) -> bool:
    try:
        return one is other or (type(one) is type(other) and bool(one == other))
    except (ValueError, TypeError):
        # An array has no one truth.
        return False
