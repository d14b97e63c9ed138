#!/bin/sh
# Runs a task in the virtual or conda environment beside this file: `run NAME VARIABLES -- COMMAND...`. NAME is for
# messages, and VARIABLES are the names of those that the task sets itself.

gleaner_prefix=${0%/*}/prefix gleaner_name=$1 gleaner_own=$2
# Packages write their activation scripts for bash.
if [ -z "${BASH_VERSION:-}" ] && [ -d "$gleaner_prefix/conda-meta" ] && command -v bash >/dev/null; then
    exec bash --norc "$0" "$@"
fi
shift 3

for gleaner_variable in $gleaner_own; do
    eval "gleaner_own_$gleaner_variable=\${$gleaner_variable-}"
done
unset PYTHONHOME
export PATH="$gleaner_prefix/bin:$PATH" PYTHONNOUSERSITE=1
if [ -d "$gleaner_prefix/conda-meta" ]; then
    unset VIRTUAL_ENV
    # A function, so that no script sees or changes the task's arguments.
    gleaner_activate() {
        # shellcheck source=/dev/null
        . "${gleaner_prefix%/*}/activate"
    }
    gleaner_activate </dev/null >&2
else
    # With the last two, `uv run` takes this environment as it is.
    export VIRTUAL_ENV="$gleaner_prefix" UV_PROJECT_ENVIRONMENT="$gleaner_prefix" UV_NO_SYNC=1
fi
for gleaner_variable in $gleaner_own; do
    [ "$gleaner_variable" = PATH ] || eval "export $gleaner_variable=\"\$gleaner_own_$gleaner_variable\""
done

if [ "${1#*/}" = "$1" ] && ! command -v "$1" >/dev/null; then
    echo "$1: command not found, in the environment $gleaner_name or on the host" >&2
    exit 127
fi
exec "$@"
