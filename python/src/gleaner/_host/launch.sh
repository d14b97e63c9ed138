#!/bin/sh
# Finds a Python on the host, and makes it the task. The caller fills in the words between at signs.
wanted=@VERSION@
runtime=@RUNTIME@

# The agent takes a process that has this variable for a leftover of the attempt, and the interpreter is to outlast that.
attempt=${GLEANER_ATTEMPT-}
unset GLEANER_ATTEMPT

# This has to parse in any Python, to say which one it is.
start='
import os, sys
wanted, runtime = sys.argv[1:3]
found = "%d.%d" % sys.version_info[:2]
if found != wanted:
    sys.stderr.write(
        "error: %s has Python %s (%s), but the caller has Python %s; "
        "give environment=\"auto\", an environment with a .python-version of %s, or python=\"PATH\"\n"
        % (os.environ.get("GLEANER_HOST"), found, sys.executable, wanted, wanted))
    sys.exit(127)
sys.path[:] = [os.path.abspath(runtime)] + [path for path in sys.path if path]
from _gleaner_host.task import main
main(*sys.argv[2:])
'
# shellcheck disable=SC2043
for python in @PYTHONS@; do
    if command -v "$python" >/dev/null; then
        exec "$python" -B -S -c "$start" "$wanted" "$runtime" "$attempt" "$@"
    fi
done
echo "error: ${GLEANER_HOST-} has no $python, and the caller has Python $wanted; give environment=\"auto\", or python=\"PATH\"" >&2
exit 127
