"""The `gleaner` command that came in the wheel."""

import json
import re
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from .errors import ServiceError

#: A document of the API, or of `--json`.
Document = dict[str, Any]

#: The service's advice is for the command line.
_OPTIONS_FOR_FLAGS = {"--rerun-changed": "rerun_changed=True", "--keep": "rerun_changed=False", "--force": "force=True"}


@cache
def _path() -> Path:
    scripts = (file for file in metadata.files("gleaner") or [] if file.parts[-2:] == ("bin", "gleaner"))
    found = next(scripts, None)
    if found is None:
        raise ServiceError("the `gleaner` command is missing from this installation; install the wheel again")
    return Path(found.locate()).resolve()


def run_command(*words: str, variables: dict[str, str], folder: Path | None = None) -> Document:
    """Runs a command with `--json`. The exit status is not looked at, as that also tells how a sweep went."""
    done = subprocess.run(
        [_path(), "--json", *words],
        env=variables,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        # Ctrl-C is for the caller, who may then need further commands to cancel its sweep.
        process_group=0,
    )
    try:
        document: Document = json.loads(done.stdout)
    except ValueError:
        raise ServiceError(done.stderr.decode(errors="replace").strip() or f"gleaner {words[0]} said nothing") from None
    if "errors" in document:
        raise error_of(document)
    return document


def error_of(document: Document) -> ServiceError:
    errors = document["errors"]
    return ServiceError("\n".join(map(sentence_of, errors)), errors[0].get("code"))


def sentence_of(problem: Document) -> str:
    """A warning or an error, with its advice."""
    message: str = problem["message"]
    suggestion = problem.get("suggestion")
    if not suggestion:
        return message
    message = message.removesuffix(f"; {suggestion}")
    for flag, option in _OPTIONS_FOR_FLAGS.items():
        suggestion = re.sub(rf"(?<!\S){flag}(?![\w-])", option, suggestion)
    return f"{message}; {suggestion}"
