#!/bin/sh
# Runs a task in the image beside this file: `run NAME VARIABLES OPTION... -- COMMAND...`. VARIABLES are the names of
# those that the task sets itself, and the options are for `apptainer exec`.

gleaner_build=${0%/*}
read -r gleaner_tool <"$gleaner_build/apptainer"
# Other variables pass too, but the image's own would win over them.
for gleaner_variable in $2; do
    eval "export APPTAINERENV_$gleaner_variable=\"\${$gleaner_variable-}\""
done
shift 2

gleaner_is_command=false
for gleaner_word; do
    shift
    if [ "$gleaner_word" = -- ] && ! "$gleaner_is_command"; then
        gleaner_is_command=true
        # Apptainer's own exit status for a missing program is that of any failure of its own.
        set -- "$@" "$gleaner_build/image" /bin/sh -c 'exec "$@"' sh
    else
        set -- "$@" "$gleaner_word"
    fi
done
# The home folder is in the container, and packages that pip has put there would hide the image's.
export PYTHONNOUSERSITE=1 PATH="${gleaner_tool%/*}:$PATH"
exec "$gleaner_tool" --silent exec --no-eval --no-privs --pwd "$PWD" "$@"
