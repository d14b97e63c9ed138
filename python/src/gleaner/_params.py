"""Parameters as users give them, as a sweep has them, and as a data frame shows them again."""

import ast
import inspect
import itertools
import math
import reprlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias
from xml.etree.ElementTree import Element, SubElement

from ._options import literal, words

if TYPE_CHECKING:
    import pandas

#: A grid, a list of rows, a data frame, or a list of single values.
Params: TypeAlias = "Mapping[str, Any] | Iterable[Mapping[str, Any]] | pandas.DataFrame | Iterable[Any] | None"
Row = dict[str, Any]

#: The parameter that a list of single values makes.
SINGLE = "x"
_LONGEST_LABEL = 200


def axes_of(grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    """A text, or anything else that is not a collection, is its parameter's only value."""
    axes = {}
    for name, values in grid.items():
        is_one = isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable)
        axes[_checked(name)] = [values] if is_one else list(values)
        if not axes[name]:
            raise ValueError(f"the parameter `{name}` has no values, so there would be no tasks")
    return axes


def rows_of(params: Params) -> tuple[list[Row], bool]:
    """Gives a row for each task, and says whether they came from single values."""
    if params is None:
        return [{}], False
    if isinstance(params, Mapping):
        axes = axes_of(params)
        return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())], False
    if isinstance(params, str | bytes) or not isinstance(params, Iterable):
        raise TypeError(f"parameters are a dict of lists, a list or a data frame, and not {reprlib.repr(params)}")
    items: list[Any]
    # Whoever has a data frame has imported pandas, and others need not wait for that.
    if "pandas" in sys.modules and isinstance(params, sys.modules["pandas"].DataFrame):
        if not params.columns.is_unique:
            raise ValueError("two columns of the data frame have one name")
        items = params.to_dict("records")
    else:
        items = list(params)
    if not items:
        raise ValueError("the parameters have no rows, so there would be no tasks")
    if all(isinstance(item, Mapping) for item in items):
        return [{_checked(name): value for name, value in item.items()} for item in items], False
    return [{SINGLE: item} for item in items], True


def _checked(name: object) -> str:
    if not (isinstance(name, str) and name.isidentifier()):
        raise ValueError(f"{name!r} cannot name a parameter; use letters, digits and underscores")
    return name


def grid_element(axes: Mapping[str, Sequence[str]], task: Element) -> Element:
    """A `<sweep>` that makes the task for every combination."""
    sweep = Element("sweep")
    _add_params(sweep, axes)
    sweep.append(task)
    return sweep


def rows_element(rows: Sequence[Mapping[str, str]], task: Element) -> Element:
    """A `<sweep>` that makes the task for each row. A row that lacks a parameter has an empty value."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name, "") for row in rows] for name in names}
    if len(columns) < 2:
        return grid_element(columns, task)
    sweep = Element("sweep")
    _add_params(SubElement(sweep, "zip"), columns)
    sweep.append(task)
    return sweep


def _add_params(parent: Element, columns: Mapping[str, Sequence[str]]) -> None:
    for name, values in columns.items():
        SubElement(parent, "param", name=name, values=literal(words(values)))


def word_of(value: Any) -> str:
    """A value as a command gets it. One that is missing is empty, so that `{name:opt}` leaves it out."""
    is_missing = value is None or type(value).__name__ in ("NAType", "NaTType")
    return "" if is_missing or (isinstance(value, float) and math.isnan(value)) else str(value)


def column_of_words(texts: Sequence[str | None]) -> Sequence[Any]:
    """A command's parameter, as numbers if that changes none of them. So `007` and `1.10` stay as they are."""
    numbers = [value_of(text) if text else None for text in texts]
    pairs = zip(texts, numbers, strict=True)
    are_numbers = all(not text or (isinstance(number, int | float) and str(number) == text) for text, number in pairs)
    return numbers if are_numbers and any(texts) else texts


def label_of(value: Any) -> str:
    """A function's argument as its sweep shows it. `value_of` gives numbers, texts and small collections back."""
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, str) and value and value.isprintable() and value_of(value) == value:
        text = value
    elif callable(value) and hasattr(value, "__qualname__"):
        text = f"<{value.__qualname__}>"
    elif hasattr(value, "shape"):
        text = f"<{type(value).__name__} {value.shape}>"
    elif inspect.getattr_static(value, "__repr__") is object.__repr__:
        text = f"<{type(value).__name__}>"
    else:
        text = "".join(letter if letter.isprintable() else " " for letter in repr(value)[: _LONGEST_LABEL + 1])
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def value_of(label: str) -> Any:
    if label in ("nan", "inf", "-inf"):
        return float(label)
    try:
        return ast.literal_eval(label)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return label
