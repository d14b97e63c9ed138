"""Whether a host has the caller's packages."""

import os
import sys

_ADVICE = 'give environment="auto", or an environment that pins it'
_checked: set[tuple[str, str]] = set()


class MismatchError(Exception):
    """This host cannot make the calls as the caller would. Another may."""


def check(packages: dict[str, str]) -> None:
    """A package that is missing passes, as the calls may never import it."""
    for name, wanted in sorted(packages.items() - _checked):
        # This import takes longer than a short call.
        from importlib import metadata

        try:
            found = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
        if _release(found) != _release(wanted):
            raise MismatchError(
                f"{_host()} has {name} {found}, but the caller has {name} {wanted}; "
                f"{_ADVICE}, or same_versions=False to go on with it"
            )
        _checked.add((name, wanted))


def missing(error: ModuleNotFoundError) -> MismatchError:
    return MismatchError(f"{_host()} has no module `{error.name}`, which the call needs; {_ADVICE}")


def _release(version: str) -> str:
    """Builds of one release count as the same, such as 2.5.1+cpu and 2.5.1+cu124."""
    return version.partition("+")[0]


def _host() -> str:
    return f"{os.environ.get('GLEANER_HOST')} ({sys.executable})"
