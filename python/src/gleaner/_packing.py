"""Pickles a call, and sets its large parts aside as blobs, which travel once however many calls have them."""

import dis
import functools
import hashlib
import itertools
import pickle
import pkgutil
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle

from ._host.formats import Call, encode

#: Among imports, this stands for a module whose name is known only when the code runs.
ANY_MODULE = "*"

_SMALLEST_BLOB = 64 << 10
#: pickle writes in frames of 64K to 128K, so a write of this size is the contents of one array or string.
_SMALLEST_BUFFER = 256 << 10
#: A notebook's cell has its kernel's pid in its file name. With that, no result could be reused after a restart.
_KERNEL_FOLDER = re.compile(r"/ipykernel_\d+/")

#: The generators behind `random.random` and `numpy.random.rand`. A copy would give every call the same numbers.
_GLOBAL_GENERATORS = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))

#: The real file names of the code that was sent, by the names that it was sent under.
original_files: dict[str, str] = {}


@dataclass(frozen=True)
class PackedCall:
    call: Call
    #: They may be views of the caller's own arrays, so they have to be written before the caller goes on.
    blobs: Mapping[str, memoryview]
    #: The modules that the call refers to or imports.
    imports: frozenset[str]

    def digest(self) -> str:
        return digest_of(encode(tuple(self.call)))


def digest_of(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def pack(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> PackedCall:
    parts = [function, *args, *kwargs.values()]
    order = list(range(len(parts)))
    pickler = _Pickler()
    written = [pickler.writes_for(part) for part in parts]
    # The parts share one memo, so that an object which two of them hold stays one object. A part's bytes therefore
    # depend on the parts before it, and large ones have to come first to be the same in every call.
    sizes = [sum(len(data) for data in writes if len(data) < _SMALLEST_BUFFER) for writes in written]
    large_first = sorted(order, key=lambda place: -sizes[place] if sizes[place] >= _SMALLEST_BLOB else 0)
    if large_first != order:
        order, pickler = large_first, _Pickler()
        written = [pickler.writes_for(parts[place]) for place in order]

    pieces: list[bytes | str] = []
    blobs = {}
    for data in itertools.chain.from_iterable(map(_runs, written)):
        if len(data) < _SMALLEST_BLOB:
            pieces.append(bytes(data))
        else:
            name = digest_of(data)
            blobs[name] = data
            pieces.append(name)
    return PackedCall(Call(pieces, order, list(kwargs)), blobs, frozenset(pickler.imports))


def _runs(writes: list[memoryview]) -> Iterator[memoryview]:
    """Each buffer by itself, and what lies between two of them joined."""
    for are_buffers, run in itertools.groupby(writes, key=lambda data: len(data) >= _SMALLEST_BUFFER):
        views = list(run)
        yield from views if are_buffers else [memoryview(b"".join(views))]


class _Writes:
    """Stands in for a file, and copies nothing."""

    def __init__(self) -> None:
        self.views: list[memoryview] = []

    def write(self, data: bytes) -> None:
        self.views.append(pickle.PickleBuffer(data).raw())


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self._file = _Writes()
        self.imports: set[str] = set()
        super().__init__(self._file, protocol=5)

    def writes_for(self, part: object) -> list[memoryview]:
        self._file.views = []
        self.dump(part)
        return self._file.views

    def reducer_override(self, obj: Any) -> Any:
        """pickle calls this for all but the plainest objects, so it sees every module that is needed."""
        if type(obj) is types.CodeType:
            self.imports.update(_imports_of(obj))
            return self._reduce_code(obj)
        for home, name in _GLOBAL_GENERATORS:
            if obj is getattr(sys.modules.get(home), name, None):
                self.imports.add(home)
                return pkgutil.resolve_name, (f"{home}:{name}",)
        reduced = super().reducer_override(obj)
        module = obj.__name__ if isinstance(obj, types.ModuleType) else getattr(obj, "__module__", None)
        # Code that goes by value needs its module only for relative imports.
        if isinstance(module, str) and (reduced is NotImplemented or _is_in_package(obj)):
            self.imports.add(module)
        return reduced

    def _reduce_code(self, code: types.CodeType) -> Any:
        """cloudpickle leaves the file's name out, but a traceback needs it."""
        file = _KERNEL_FOLDER.sub("/ipykernel/", code.co_filename)
        original_files[file] = code.co_filename
        rebuild, fields = self.dispatch_table[types.CodeType](code)
        names = ("<dynamic-code>", code.co_filename)
        return rebuild, tuple(file if isinstance(field, str) and field in names else field for field in fields)


def _is_in_package(obj: object) -> bool:
    return isinstance(obj, types.FunctionType) and bool(obj.__globals__.get("__package__"))


@functools.lru_cache(maxsize=4096)
def _imports_of(code: types.CodeType) -> frozenset[str]:
    """What the code's own `import` statements name, and for each name after a `from`, the module that it may be."""
    names = set()
    module = ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            module = instruction.argval
            names.add(module)
        elif instruction.opname == "IMPORT_FROM":
            names.add(f"{module}.{instruction.argval}")
    if not {"import_module", "__import__"}.isdisjoint(code.co_names):
        names.add(ANY_MODULE)
    return frozenset(names)
