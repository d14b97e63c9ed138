"""Puts the `gleaner` binary into the wheel, as a script."""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BinaryHook(BuildHookInterface):  # type: ignore[type-arg]
    """Takes the binary that `GLEANER_BINARY` names, or else builds one with cargo."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        given = os.environ.get("GLEANER_BINARY")
        binary = Path(given).resolve(strict=True) if given else self._build()
        build_data["shared_scripts"] = {str(binary): "gleaner"}
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")

    def _build(self) -> Path:
        workspace = Path(self.root).parent
        target = workspace / "target"
        subprocess.run(["cargo", "build", "--locked", "--release", "--target-dir", target], cwd=workspace, check=True)
        return target / "release" / "gleaner"
