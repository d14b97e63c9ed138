"""Imports the caller's own modules. They are held in memory, as an interpreter outlasts the folder of each task."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec, SourceFileLoader
from importlib.util import decode_source
from types import ModuleType

from .formats import Module


class OwnModules:
    """A finder and a loader. It comes first, so that no copy of a module on the host is taken for the caller's."""

    def __init__(self) -> None:
        self._modules: dict[str, Module] = {}

    def can_take(self, modules: dict[str, Module]) -> bool:
        """False if another version of one has been imported. Only a new interpreter is sure to be rid of that."""
        imported = (name for name in modules if name in self._modules and name in sys.modules)
        return all(modules[name] == self._modules[name] for name in imported)

    def take(self, modules: dict[str, Module], import_anew: bool) -> None:
        if import_anew:
            for name in self._modules:
                sys.modules.pop(name, None)
        self._modules.update(modules)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        module = self._modules.get(name)
        if module is None:
            return None
        # A module that looks for data beside itself then finds the task's inputs.
        origin = os.path.abspath(module.path) if module.path else None
        spec = ModuleSpec(name, self, origin=origin, is_package=module.is_package)  # type: ignore[arg-type]
        spec.has_location = origin is not None
        if origin and module.is_package:
            spec.submodule_search_locations = [os.path.dirname(origin)]
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        module = self._modules[spec.name]
        if not _is_compiled(module):
            return None
        import tempfile

        # The system loads compiled code only from a file.
        with tempfile.NamedTemporaryFile(suffix=os.path.basename(module.path)) as file:
            file.write(module.contents)
            file.flush()
            loader = ExtensionFileLoader(spec.name, file.name)
            return loader.create_module(ModuleSpec(spec.name, loader, origin=file.name))

    def exec_module(self, created: ModuleType) -> None:
        assert created.__spec__
        name = created.__spec__.name
        module = self._modules[name]
        if _is_compiled(module):
            ExtensionFileLoader(name, module.path).exec_module(created)
        elif module.path:
            # With the relative path, a traceback names the file as the caller knows it.
            exec(compile(module.contents, module.path, "exec", dont_inherit=True), vars(created))

    def get_resource_reader(self, name: str) -> object:
        """`importlib.resources` then finds a package's data among the task's files."""
        from importlib.resources.readers import FileReader

        return FileReader(SourceFileLoader(name, os.path.abspath(self._modules[name].path)))

    def get_data(self, path: str) -> bytes:
        """`pkgutil.get_data` asks for this."""
        with open(path, "rb") as file:
            return file.read()

    def get_source(self, name: str) -> str | None:
        """Tracebacks and `inspect` ask for this."""
        module = self._modules[name]
        return None if _is_compiled(module) else decode_source(module.contents)


def _is_compiled(module: Module) -> bool:
    return bool(module.path.endswith(tuple(EXTENSION_SUFFIXES)))
