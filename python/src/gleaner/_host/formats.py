"""The files that pass between the caller and a host.

Outcomes are also read by later versions, so `OUTCOMES_HEADER` has to change with their form.
"""

import io
import marshal
from collections import namedtuple

#: One call, as a stream of pickles: one for its function, and one for each argument.
#: `pieces` make up the stream. Each is `bytes`, or the name of a blob that holds them.
#: `order` gives each pickle's place among the function and its arguments. The last of those are the `keywords`.
Call = namedtuple("Call", "pieces order keywords")

#: The code that calls need. `modules` has a `Module` for each of the caller's own by its name, as a plain tuple.
#: `packages` has the version of each installed distribution by its name.
Code = namedtuple("Code", "modules packages")

#: `path` is relative to the sweep's folder. A namespace package has neither that nor `contents`.
Module = namedtuple("Module", "path is_package contents")

#: How a call ended. `pickled` is what it returned or raised. `text` is a traceback, or says how its interpreter died.
Outcome = namedtuple("Outcome", "kind pickled text seconds")
RETURNED = "returned"
RAISED = "raised"
DIED = "died"

#: The NUL makes the file binary, so that the service does not search it for values.
OUTCOMES_HEADER = b"gleaner outcomes 1\0"

#: After this exit code the service tries other hosts, and uses no retry.
HOST_DOES_NOT_MATCH = 127

#: Version 2 has no references between objects, so equal data gives equal bytes. Every Python 3 reads it.
_MARSHAL_VERSION = 2


def encode(data: object) -> bytes:
    """Only built-in types are taken, and so no named tuples."""
    return marshal.dumps(data, _MARSHAL_VERSION)  # type: ignore[arg-type]


def read_calls(path: str) -> list[Call]:
    with open(path, "rb") as file:
        return [Call(*fields) for fields in marshal.loads(file.read())]


def read_code(path: str) -> Code:
    with open(path, "rb") as file:
        modules, packages = marshal.loads(file.read())
    return Code({name: Module(*fields) for name, fields in modules.items()}, packages)


def write_outcome(file: io.BufferedIOBase, outcome: Outcome) -> None:
    """Each is flushed, since the next call may kill the interpreter."""
    # The pickle stands apart, as marshal takes no more than 2G.
    marshal.dump((outcome.kind, len(outcome.pickled), outcome.text, outcome.seconds), file, _MARSHAL_VERSION)
    file.write(outcome.pickled)
    file.flush()


def read_outcomes(path: str) -> tuple[list[Outcome], int]:
    """Gives the outcomes that are whole, and the offset at which they end."""
    outcomes: list[Outcome] = []
    with open(path, "rb") as file:
        if file.read(len(OUTCOMES_HEADER)) != OUTCOMES_HEADER:
            raise ValueError(f"{path} is not a file of outcomes that this version of gleaner can read")
        while True:
            end = file.tell()
            try:
                kind, length, text, seconds = marshal.load(file)
            except EOFError:
                return outcomes, end
            pickled = file.read(length)
            if len(pickled) < length:
                return outcomes, end
            outcomes.append(Outcome(kind, pickled, text, seconds))
