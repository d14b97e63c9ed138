"""A sweep's results as a data frame."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _calls, _params
from ._binary import Document
from ._host.formats import read_outcomes
from ._spool import Spool
from .errors import GleanerError

if TYPE_CHECKING:
    import pandas

#: In a sweep of a function, this parameter names each task's files in the spool.
CALL_PARAM = "gleaner_call"

_OWN_COLUMNS = ("task", "outcome", "host", "elapsed", "cpu", "peak_memory", "version", "error")
_NOT_IN_JSON = ("NaN", "Infinity", "-Infinity")


def frame_of(table: Document, errors: Mapping[str, str]) -> "pandas.DataFrame":
    """`errors` has the line that says why, for tasks that have failed."""
    import pandas

    rows = table["results"]
    spool = Spool(Path(table["sweeps"][0]["folder"]))
    is_of_function = CALL_PARAM in table["param_names"]
    columns: dict[str, Any] = {}
    for name in table["param_names"]:
        texts = [row["params"].get(name) for row in rows]
        if not is_of_function:
            columns[name] = _params.column_of_words(texts)
        elif name != CALL_PARAM:
            columns[name] = [_params.value_of(text) if text else None for text in texts]
    params = set(columns)

    values = [_returned(row, spool) if CALL_PARAM in row["params"] else _printed(row) for row in rows]
    for name in dict.fromkeys(name for row in values for name in row):
        is_taken = name in params or name in _OWN_COLUMNS
        columns[f"value.{name}" if is_taken else name] = [row.get(name) for row in values]

    for row in rows:
        row["error"] = errors.get(row["task"], row["reason"])
    for name in _OWN_COLUMNS:
        columns[f"gleaner.{name}" if name in params else name] = [row[name] for row in rows]
    return pandas.DataFrame({name: pandas.Series(list(cells)) for name, cells in columns.items()})


def _printed(row: Document) -> dict[str, Any]:
    return {name: float(value) if value in _NOT_IN_JSON else value for name, value in row["values"].items()}


def _returned(row: Document, spool: Spool) -> Mapping[str, Any]:
    if row["outcome"] not in ("done", "reused"):
        return {}
    file = spool.folder / spool.outcomes(row["params"][CALL_PARAM])
    try:
        (outcome,), _ = read_outcomes(str(file))
    except (OSError, ValueError) as error:
        raise GleanerError(f"what {row['task']} returned is gone from {file}, or is damaged; run it again") from error
    value = _calls.value_of(outcome, row["host"])
    has_names = isinstance(value, Mapping) and all(isinstance(name, str) for name in value)
    return value if has_names else {"result": value}
