"""The folder that holds calls on their way to hosts, and the outcomes that come back."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

#: Projects leave out what has such a name.
SPOOL_NAME = ".gleaner-python"


class Spool:
    """Its files are named after their contents, so any number of processes may share it.

    Paths are relative to the sweep's `folder`, as tasks need them.
    """

    def __init__(self, folder: Path, inside: str = SPOOL_NAME) -> None:
        self.folder = folder
        self._inside = inside

    def path(self, *names: str) -> str:
        return "/".join([self._inside, *names])

    def outcomes(self, task: str) -> str:
        return self.path("outcomes", task)

    def add_blobs(self, blobs: Mapping[str, memoryview]) -> list[str]:
        return [self.add(data, "blobs", name) for name, data in blobs.items()]

    def add(self, data: bytes | memoryview, *names: str) -> str:
        """Gives the file's path. One that is there already is left alone."""
        path = self.path(*names)
        file = self.folder / path
        if not file.exists():
            self._make_folders(file.parent)
            descriptor, temporary = tempfile.mkstemp(dir=file.parent)
            try:
                with open(descriptor, "wb") as opened:
                    opened.write(data)
                os.replace(temporary, file)
            except BaseException:
                os.unlink(temporary)
                raise
        return path

    def remove(self, path: str) -> None:
        (self.folder / path).unlink(missing_ok=True)

    def _make_folders(self, innermost: Path) -> None:
        top = self.folder / Path(self._inside).parts[0]
        if not top.is_dir():
            # Arguments and results can be anything, so they are for their user alone, and not for git.
            top.mkdir(mode=0o700, exist_ok=True)
            (top / ".gitignore").write_text("*\n")
        innermost.mkdir(parents=True, exist_ok=True)
