"""Finds the code that calls need: the caller's own modules, which are sent, and the versions of installed packages."""

import ast
import functools
import importlib.util
import os
import re
import struct
import sys
import sysconfig
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from pkgutil import iter_modules

from ._host.formats import Module, encode
from ._packing import ANY_MODULE, digest_of
from ._settings import Setting, settings_in
from .errors import GleanerWarning

#: Hosts need none of these from the caller.
_NEVER_SENT = frozenset({"__main__", "__mp_main__", "cloudpickle"})
#: A file's time moves in steps, so one that is this new can be edited again and keep its time.
_TIME_STEP_NS = 20_000_000

_IMPORTED_AT = time.time()

_Stamp = tuple[int, int, int] | None


@dataclass(frozen=True)
class Snapshot:
    """The code as it was at one moment."""

    #: As `formats.read_code` takes it.
    encoded: bytes
    digest: str
    packages: Mapping[str, str]
    _stamps: Mapping[str, _Stamp]
    #: What was not found, or could be imported by a name that is not known, may be there once more has been imported.
    _module_count: int
    _settings: Sequence[Setting]

    def is_current(self) -> bool:
        are_same = (stamp is not None and _stamp(path) == stamp for path, stamp in self._stamps.items())
        is_set_alike = (setting.is_current() for setting in self._settings)
        return len(sys.modules) == self._module_count and all(are_same) and all(is_set_alike)


def take_snapshot(imports: Iterable[str], folder: Path) -> Snapshot:
    """Follows the imports through the caller's own modules. Their paths are given relative to `folder`."""
    modules: dict[str, Module] = {}
    stamps: dict[str, _Stamp] = {}
    packages: dict[str, str] = {}
    sources: dict[str, ModuleSpec] = {}
    seen: set[str] = set()
    left = list(imports)
    while left:
        name = left.pop()
        top = name.partition(".")[0]
        if name in seen or top in _NEVER_SENT or not top:
            continue
        seen.add(name)
        if name == ANY_MODULE:
            left += [name for name, module in sys.modules.copy().items() if _is_own(getattr(module, "__spec__", None))]
            continue
        if top == "gleaner":
            # A module that uses this package may also hold a function to call, and so has to be importable on hosts.
            modules |= _this_package()
            left += ["joblib"] if name == "gleaner.joblib" else []
            continue
        top_spec = _find(top)
        if not _is_own(top_spec):
            if top_spec and top not in sys.stdlib_module_names:
                packages |= _versions(top)
            continue
        spec = _find(name)
        if spec is None:
            continue
        left.append(name.rpartition(".")[0])
        is_package = spec.submodule_search_locations is not None
        if not spec.has_location or spec.origin is None:
            modules[name] = Module("", is_package, b"")
            continue
        stamp = _stamp(spec.origin)
        stamps[spec.origin] = stamp if stamp and time.time_ns() - stamp[0] > _TIME_STEP_NS else None
        contents = _read(spec)
        modules[name] = Module(_path_for_hosts(spec, folder), is_package, contents)
        if spec.origin.endswith(".py"):
            sources[name] = spec
            found = _imports_in(contents, spec.parent or "")
            left += found
            if ANY_MODULE in found and spec.parent:
                left += _modules_in(spec.parent)
    settings = settings_in({name: modules[name].contents for name in sources})
    for setting in settings:
        path, is_package, contents = modules[setting.module]
        assignment = setting.assignment(_may_be_edited(sources[setting.module]))
        modules[setting.module] = Module(path, is_package, contents + assignment)
    plain = {name: tuple(module) for name, module in sorted(modules.items())}
    encoded = encode((plain, dict(sorted(packages.items()))))
    fingerprints = "".join(map(_fingerprint, sorted(packages)))
    digest = digest_of(encoded + fingerprints.encode())
    return Snapshot(encoded, digest, packages, stamps, len(sys.modules), settings)


def requirements_of(packages: Iterable[str]) -> str:
    """A requirements file that pins these distributions, and all that they need, at the versions that are here."""
    pinned: dict[str, str] = {}
    left = list(packages)
    while left:
        name = re.sub(r"[-_.]+", "-", left.pop()).lower()
        if name in pinned or name == "gleaner":
            continue
        try:
            distribution = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            # It is needed only on other systems.
            continue
        pinned[name] = distribution.version.partition("+")[0]
        needed = (line for line in distribution.requires or [] if not re.search(r"\bextra\b", line.partition(";")[2]))
        left += [re.split(r"[^\w.-]", line)[0] for line in needed]
    return "".join(f"{name}=={version}\n" for name, version in sorted(pinned.items()))


@functools.cache
def _this_package() -> dict[str, Module]:
    root = Path(__file__).parent
    modules = {}
    for file in root.rglob("*.py"):
        path = file.relative_to(root.parent)
        name = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
        modules[name] = Module(str(path), file.stem == "__init__", file.read_bytes())
    return modules


@functools.cache
def _fingerprint(distribution: str) -> str:
    """What was installed from a folder or a repository can be installed again with other code and the same version."""
    found = metadata.distribution(distribution)
    records = (found.read_text("RECORD") or "").splitlines() if found.read_text("direct_url.json") else []
    return "".join(line for line in records if ".dist-info/" not in line and "__pycache__" not in line)


def _find(name: str) -> ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, it imports no package to look into it."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent, _, last = name.rpartition(".")
    if not parent:
        return importlib.util.find_spec(name)
    package = _find(parent)
    if package is None or package.submodule_search_locations is None:
        return None
    # By its full name, a namespace package would be looked for in its parent, which need not have been imported.
    found = PathFinder.find_spec(last, list(package.submodule_search_locations))
    if found is None:
        return None
    if found.origin:
        return importlib.util.spec_from_file_location(name, found.origin)
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [os.path.join(folder, last) for folder in package.submodule_search_locations]
    return spec


def _modules_in(package: str) -> Iterator[str]:
    spec = _find(package)
    folders = [folder for folder in (spec and spec.submodule_search_locations) or [] if os.path.isdir(folder)]
    for found in iter_modules(folders, prefix=f"{package}."):
        yield found.name
        if found.ispkg:
            yield from _modules_in(found.name)


def _is_own(spec: ModuleSpec | None) -> bool:
    """Whether a module is neither Python's nor installed. A package that is installed as editable is the caller's."""
    if not isinstance(spec, ModuleSpec):
        return False
    places = [spec.origin] if spec.has_location and spec.origin else list(spec.submodule_search_locations or [])
    return bool(places) and not any(_is_installed(place, spec.name.partition(".")[0]) for place in places)


@functools.cache
def _is_installed(path: str, top: str) -> bool:
    place = Path(path)
    if not {"site-packages", "dist-packages"}.isdisjoint(place.parts):
        return True
    if place.is_relative_to(sysconfig.get_path("stdlib")) or not place.exists():
        return True
    # `pip install --target` puts packages in any folder, and leaves its records beside them.
    beside = (folder.parent for folder in [place, *place.parents] if folder.name.partition(".")[0] == top)
    return any(any(folder.glob("*.dist-info")) for folder in beside) and bool(_versions(top))


@functools.cache
def _versions(top: str) -> dict[str, str]:
    """It is cached, as this process goes on with what it has imported even if that is upgraded."""
    if top not in _distributions():
        # It may have been installed since, as is common in a notebook.
        _distributions.cache_clear()
    return {name: metadata.version(name) for name in _distributions().get(top, [])}


_distributions = functools.cache(metadata.packages_distributions)


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino


def _read(spec: ModuleSpec) -> bytes:
    assert spec.origin
    source = Path(spec.origin)
    if spec.name in sys.modules and spec.cached and _is_outdated(Path(spec.cached), source):
        message = f"{source} has changed since it was imported; hosts run it as it is now, and so would a reload here"
        warnings.warn(message, GleanerWarning, stacklevel=1)
    return source.read_bytes()


def _may_be_edited(spec: ModuleSpec) -> bool:
    """Whether the module's file may be newer than what was imported."""
    assert spec.origin
    if spec.cached and os.path.exists(spec.cached):
        return _is_outdated(Path(spec.cached), Path(spec.origin))
    return os.stat(spec.origin).st_mtime > _IMPORTED_AT


def _is_outdated(compiled: Path, source: Path) -> bool:
    """An import leaves the source's time and size in the compiled file's header, as PEP 552 lays out."""
    try:
        with compiled.open("rb") as file:
            _, flags, modified, size = struct.unpack("<4sIII", file.read(16))
    except (OSError, struct.error):
        return False
    status = source.stat()
    return flags == 0 and (modified, size) != (int(status.st_mtime) & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF)


def _path_for_hosts(spec: ModuleSpec, folder: Path) -> str:
    """A module from outside the folder is placed as its name says."""
    assert spec.origin
    file = Path(spec.origin).resolve()
    if file.is_relative_to(folder):
        return str(file.relative_to(folder))
    return os.path.join(*(spec.parent or "").split("."), file.name)


@functools.lru_cache(maxsize=4096)
def _imports_in(source: bytes, package: str) -> frozenset[str]:
    """Every module that the source may import, also inside functions."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        # The host says what is wrong, if it does import the module.
        return frozenset()
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
            module = ".".join(filter(None, [*above, node.module]))
            names.add(module)
            for alias in node.names:
                names.update(_modules_in(module) if alias.name == "*" else [f"{module}.{alias.name}"])
        elif getattr(node, "id", getattr(node, "attr", None)) in ("import_module", "__import__"):
            names.add(ANY_MODULE)
    return frozenset(names)
