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

#: The `code` of an error with which a command exits with 3, as when it cannot reach its server.
COULD_NOT_RUN = "could_not_run"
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
    """Runs a command with `--json`. A status other than 0 is no error by itself, as it also tells how a sweep went."""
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
        error = error_of(document)
        raise ServiceError(str(error), COULD_NOT_RUN) if done.returncode == 3 else error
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
