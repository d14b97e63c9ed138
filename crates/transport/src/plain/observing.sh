#!/bin/sh
# Each of these functions prints a path, a state, and whether the file mentions parameters. An empty path means that
# there is no such file.

say() {
    printf '%s\0' "$1" "$2" "$3"
}

# Prints each path with its size and time. GNU and BSD each have their own flag for the whole time.
# shellcheck disable=SC2016
sizes_and_times='export TZ=UTC LC_ALL=C
    { ls -dlLn --full-time "$@" || ls -dlLnT "$@"; } 2>/dev/null | awk "{ \$1 = \$2 = \$3 = \$4 = \"\"; print }"'

hashed() {
    say "$1" "$(cksum <"$1")" "$(grep -c GLEANER_PARAM "$1" | grep -vx 0)"
} 2>/dev/null

program() {
    found=$1
    case $1 in
    */*) ;;
    *) found=$(IFS=: && set -f && for folder in $2; do
        if [ -f "$folder/$1" ] && [ -x "$folder/$1" ]; then printf '%s\n' "$folder/$1" && break; fi
    done) ;;
    esac
    if [ -f "$found" ]; then hashed "$found"; else say; fi
}

file() {
    case $1 in
    /dev/shm/*) ;;
    /proc/* | /sys/* | /dev/* | [!/]*) say && return ;;
    esac
    if [ ! -f "$1" ] || [ ! -s "$1" ]; then
        say
    elif [ -n "$(find -L "$1" -size +32768)" ]; then
        resident "$1"
    else
        hashed "$1"
    fi
}

folder() {
    case $1 in
    /dev/shm/*) ;;
    /proc | /proc/* | /sys | /sys/* | /dev | /dev/* | [!/]*) say && return ;;
    esac
    if [ -d "$1" ] && [ ! -k "$1" ]; then resident "$1"; else say; fi
}

# Prints the start of the file, $2 bytes at most, in place of whether it mentions parameters.
module() {
    if [ -f "$1" ]; then say "$1" "$(cksum <"$1")" "$(head -c "$2" "$1" | tr -d '\000')"; else say; fi
} 2>/dev/null

# The same for what a link leads to. Unless $3 says that its name is a script's, it has to begin like one.
script() {
    [ ! -L "$1" ] || set -- "$(readlink -f "$1")" "$2" "$3"
    if [ "$3" = true ] || [ "$(head -c 2 "$1")" = '#!' ]; then module "$1" "$2"; else say; fi
} 2>/dev/null

matches() {
    # shellcheck disable=SC2086
    listed=$(IFS= && find -L $1 -prune -type f -exec sh -c "$sizes_and_times" sh {} + 2>/dev/null)
    if [ -n "$listed" ]; then say "$1" "$(printf '%s\n' "$listed" | cksum)"; else say; fi
}

resident() {
    [ -e "$1" ] || { say && return; }
    say "$1" "$(find -L "$1" -name __pycache__ -prune -o -type f -exec sh -c "$sizes_and_times" sh {} + | LC_ALL=C sort | cksum)"
} 2>/dev/null

