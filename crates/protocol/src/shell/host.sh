#!/bin/sh
# Functions that the service sends to a host's `sh`, and then calls one line at a time.
#
# The shell reads commands from the same stream as data, and may read ahead. So the service sends
# data only after a function has printed `ready`.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/gleaner

# Whatever a login printed before this line is skipped.
mark() {
    printf '\n%s\n' "$1"
}

# Prints what keeps an agent from living in the folder $1, if anything: `noexec`, or `tickets` if the folder can be read
# only with a Kerberos ticket, which ends with the login or some hours later.
folder_fault() {
    folder=$1
    while [ ! -d "$folder/" ]; do folder=${folder%/*}; done
    [ -w "$folder/" ] || { echo unwritable && return; }
    awk -v folder="$(cd "$folder/" && pwd -P)/" '
        { gsub(/\\040/, " ", $2) }
        ($2 == "/" || index(folder, $2 "/") == 1) && length($2) >= longest { longest = length($2); mount = $3 "," $4 }
        END { print (mount ~ /^(afs|auristorfs),|sec=krb5/ ? "tickets" : mount ~ /,noexec/ ? "noexec" : "") }' /proc/mounts || echo
} 2>/dev/null

# Moves the cache to a local disk if the home will not do, unless the session $1 has begun there. Prints the home's fault.
choose_cache() {
    fault=$(folder_fault "$cache")
    echo "$fault"
    if [ -z "$fault" ] || [ -d "$cache/sessions/$1-$(uname -n)" ]; then return; fi
    for spare in /var/tmp /tmp; do
        spare=$spare/gleaner-cache-$(id -u)
        (umask 077 && mkdir "$spare") 2>/dev/null
        # Anybody can make a folder or a link of that name.
        if [ -n "$(find "$spare" -prune -type d -user "$(id -u)" -perm 700 2>/dev/null)" ] && [ -z "$(folder_fault "$spare")" ]; then
            cache=$spare
            return
        fi
    done
}

# Prints the system, then what the agent says when tried.
try_agent() {
    case $1 in
    /*) agent=$1 ;;
    *) agent=$cache/agents/$1/gleaner ;;
    esac
    uname -sm
    greeting=$("$agent" agent greet 2>&1 </dev/null | head -n 1)
    printf '%s\n' "$greeting"
}

# Takes $2 bytes as the agent with hash $1. Hosts can share a home, so it appears whole, and one that is there
# stays: on a network disk, a program that is replaced crashes on the other machines that run it.
receive_agent() {
    part=$cache/agents/$1/part.$3
    echo ready
    head -c "$2" | { mkdir -p "${part%/*}" && cat >"$part"; cat >/dev/null; }
    if [ "$(($(wc -c <"$part")))" = "$2" ] && chmod 755 "$part" && ! ln "$part" "$agent" 2>/dev/null; then
        { [ -x "$agent" ] && [ "$(sums "$agent")" = "$(sums "$part")" ]; } || mv -f "$part" "$agent"
    fi
    rm -f "$part"
}

# Does the same, removes old agents, and tries the new one.
install_agent() {
    receive_agent "$@"
    find "$cache/agents" -mindepth 1 -maxdepth 1 -mtime +30 -exec rm -rf {} + 2>/dev/null
    try_agent "$1"
}

# Names the session $1 on this machine, which may share its home with others.
name_session() {
    session=$cache/sessions/$1-$(uname -n)
    printf '%s\n' "$HOME" "$cache" "${session##*/}"
}

# Makes the folders of run $2 and session $3 in the data folder $1, or else in the cache $4.
# Hosts that print the same marker share a disk. $6 is the limit of its cache, if it has one.
open_workspace() {
    case $1 in
    '') datadir='' root=$4 ;;
    /*) datadir=$1 ;;
    \~ | \~/*) datadir=$HOME${1#\~} ;;
    *) datadir=$HOME/$1 ;;
    esac
    [ -z "$datadir" ] || root=$datadir/.gleaner-$(id -u)
    run=$root/work/$2
    own=$run/sessions/$3
    # Another session's last act can be to remove an empty parent, hence the second try.
    mkdir -p "$datadir/" && (umask 077 && { mkdir -p "$own" 2>/dev/null || mkdir -p "$own"; } && mkdir -p "$run/inputs" "$root/cache") || exit
    marker=$root/cache/disk
    if [ ! -s "$marker" ]; then
        echo "$5" >"$own/disk" || exit
        ln "$own/disk" "$marker" 2>/dev/null || [ -s "$marker" ] || cp "$own/disk" "$marker"
    fi
    [ -z "$6" ] || echo "$6" >"$own/limit"
    printf '%s\n' "$datadir" "$root" "$(cat "$marker")"
}

# Removes a session's folder in a run, and the run's if no other session has one.
close_workspace() {
    run=${1%/sessions/*} root=${1%/work/*} limit=
    [ ! -s "$1/limit" ] || read -r limit <"$1/limit"
    remove "$1"
    rmdir "$run/sessions" || return 0
    if ! rmdir "$run/inputs" "$run"; then
        remove "$run"
        trim_cache "$root/cache" "$limit" 0
    fi
    rmdir "$root/work" && [ "$limit" = 0 ] && rm -f "$root/cache/disk" && rmdir "$root/cache" "$root"
    return 0
} 2>/dev/null

# Evicts from the cache $1, least recently used first, until $3 more bytes fit under the limit $2.
# An entry with a second name is in use. With no limit, it gets a quarter of the room that it could take, up to 20G.
trim_cache() (
    unset BLOCK_SIZE LS_BLOCK_SIZE QUOTING_STYLE
    cd "$1" || return 0
    [ "$3" != 0 ] || trim_projects ../projects "$2"
    find . -name '*.part' -mtime +0 -exec rm -f {} +
    # shellcheck disable=SC2012
    ls -lntr | awk -v limit="$2" -v coming="$3" -v free="$(df -Pk . | awk 'NR == 2 { print $4 }')" '
        /^-/ && length($NF) == 64 { total += $5; if ($2 == 1) { name[++count] = $NF; size[count] = $5 } }
        END {
            share = (free * 1024 + total) / 4
            if (limit == "") limit = share < 20 * 2 ^ 30 ? share : 20 * 2 ^ 30
            for (i = 1; i <= count && total + coming > limit + 0; i++) { print name[i]; total -= size[i] }
        }' | xargs rm -f
    return 0
) 2>/dev/null

# Evicts snapshots from the folder of projects $1: those beyond the limit $2 or beyond a project's latest two, and those
# that are unused for 30 days. A snapshot whose listing has a second name is in use. The usual limit is the cache's.
trim_projects() (
    cd "$1" || return 0
    # Names here are hashes. `du` counts a file that snapshots share for the first of them, which is the latest.
    # shellcheck disable=SC2012,SC2046
    du -sk $(ls -t ./*/*/listing | sed 's|/listing$||') /dev/null | awk -v limit="$2" -v free="$(df -Pk . | awk 'NR == 2 { print $4 }')" '
        /^[0-9]+[ \t]+\.\// { size[++count] = $1 * 1024; name[count] = $2; total += $1 * 1024 }
        END {
            share = (free * 1024 + total) / 4
            if (limit == "") limit = share < 20 * 2 ^ 30 ? share : 20 * 2 ^ 30
            for (i = 1; i <= count; i++) {
                split(name[i], part, "/")
                kept += size[i]
                is_spare = kept > limit + 0 || ++seen[part[2]] > 2
                print name[i], (is_spare ? "" : "-mtime +30")
            }
        }' | while read -r snapshot age; do
        # shellcheck disable=SC2086
        [ -z "$(find "$snapshot/listing" -links 1 $age)" ] || { mv "$snapshot" "$snapshot.gone" && remove "$snapshot.gone"; }
    done
    remove ./*/*.gone
    rmdir ./*
    rmdir "$PWD"
    return 0
) 2>/dev/null

# Prints the file $2 of the folder $1, which the submitter has just written, or else what is amiss with the folder.
# A network file system may answer from what it knew before, until the folder is listed.
read_shared() {
    if [ ! -d "$1" ]; then
        echo absent
    elif [ ! -e "$2" ] && { ls "$1" >/dev/null; [ ! -e "$2" ]; }; then
        echo another
    elif [ ! -w "$1" ]; then
        echo read-only
    else
        cat "$2"
    fi
}

# Runs the shell text $1, then the other arguments as a command. People write `source`, so prefer bash, for which the
# service has put `setup.bash` in $setup_runner. What an rc file prints must not reach the command's standard output.
after_setup() {
    [ -n "$1" ] || { shift && exec "$@"; }
    # shellcheck disable=SC2154
    ! command -v bash >/dev/null || exec bash -c "$setup_runner" setup "$@" 8<&0 9>&1 </dev/null >&2
    # sh has only `set -e`, which is switched off for the insides of what the text sources.
    # shellcheck disable=SC2016
    exec sh -c 'gleaner_source() { set +e; command . "$@"; set -- $?; set -e; return "$1"; }
        gleaner_setup() { set -e; eval "$gleaner_text"; }
        alias .=gleaner_source source=gleaner_source
        gleaner_text=$1 && shift
        trap "echo \"setup failed with exit code \$?\" >&2; exit 1" EXIT
        gleaner_setup </dev/null >&2
        trap - EXIT
        exec "$@"' setup "$@"
}

# Joins this connection to the session's agent, which outlives it.
serve() {
    exec "$agent" agent attach "$session"
}

remove() {
    rm -rf -- "$@" 2>/dev/null || { chmod -R u+rwx -- "$@" 2>/dev/null; rm -rf -- "$@"; }
}

# What follows stands in for the agent where none can run.

# Prints the CPU count, the kernel's counters, the system and the machine's id. Then it reads folders of runs, to close
# when the connection ends, and answers each empty line.
hold() {
    getconf _NPROCESSORS_ONLN 2>/dev/null || echo 1
    head -n 1 /proc/stat 2>/dev/null || echo
    uname -sm
    boot=$(cat /proc/sys/kernel/random/boot_id 2>/dev/null) || boot=
    pids=$(readlink /proc/self/ns/pid 2>/dev/null) || boot=
    echo "${boot:+$boot $pids}"
    trap '' HUP PIPE
    while IFS= read -r folder; do
        if [ -n "$folder" ]; then set -- "$@" "$folder"; else echo; fi
    done 2>/dev/null
    for folder; do close_workspace "$folder"; done
    exit
}

missing_programs() {
    setup=$1
    shift
    # shellcheck disable=SC2016
    (after_setup "$setup" sh -c 'for name; do command -v "$name" >/dev/null || printf "%s\n" "$name"; done' sh "$@")
}

receive() {
    echo ready
    if [ "$2" = 0 ]; then cat >"$1"; else cat >>"$1"; fi
}

sums() {
    for path; do cksum <"$path" || return; done
}

# These two take a cached file's pin, entry, part and sum, and print the part's length unless the pin is then sound.
claim() {
    (umask 077 && mkdir -p "${1%/*}" "${3%/*}") || return
    [ -z "$2" ] || ln "$2" "$1" 2>/dev/null
    if [ -e "$1" ]; then
        [ "$(sums "$1")" != "$4" ] || { enter "$@"; return; }
        rm -f "$1" ${2:+"$2"}
    fi
    if [ -e "$3" ]; then echo $(($(wc -c <"$3"))); else echo 0; fi
}

seal() {
    [ "$(sums "$3")" = "$4" ] || { rm -f "$3" && echo 0; return; }
    mv -f "$3" "$1" && chmod 444 "$1" && enter "$@"
}

enter() {
    [ -z "$2" ] || { touch "$1" && ln "$1" "$2"; } 2>/dev/null
    echo "$4" >"$1.sum"
}

move() {
    [ -e "$1" ] || [ ! -e "$2" ] || return 0
    if [ -e "$2" ] && [ "$3" != true ]; then
        echo "$2 exists" >&2
        return 1
    fi
    [ ! -d "$2" ] || remove "$2"
    mkdir -p "${2%/*}" && mv -f "$1" "$2"
}

# Removes paths inside the folder $1, but not those that lead out of it through a link.
prune() {
    folder=$1
    shift
    for path; do
        parent=${path%/*}
        while [ ${#parent} -gt ${#folder} ] && [ ! -L "$parent" ]; do parent=${parent%/*}; done
        [ "$parent" != "$folder" ] || remove "$path"
    done
}

# Copies the pin $1 to $2 with the mode $3. Its time is $4 as for `touch -d`, or else $5 as for `touch -t`.
copy_input() {
    if [ -e "$2" ]; then
        cmp -s "$1" "$2" || { echo "$2 is there already, and differs" >&2 && false; }
    elif [ -e "$1" ] && { cp "$1" "$2.$$" || return; } && [ "$(sums "$2.$$")" = "$(cat "$1.sum")" ]; then
        [ -z "$4" ] || touch -d "$4" "$2.$$" 2>/dev/null || TZ=UTC0 touch -t "$5" "$2.$$" || return
        chmod "$3" "$2.$$" && mv -f "$2.$$" "$2"
    else
        rm -f "$2.$$"
        echo "the disk's copy is damaged or gone" >&2 && false
    fi
}

link_input() {
    [ -e "$2" ] || { ls -d "$1" >/dev/null && ln -s "$1" "$2"; }
}

# Runs a task in folder $2 with its streams in $3, $4 and $5, and prints the exit status of its first process.
# It is ended when a line comes, or the connection closes. `follow_leftovers` must come next.
run_task() {
    setup=$1 cwd=$2 stdin=$3 stdout=$4 stderr=$5
    shift 5
    # Given the files themselves, the task would empty them by opening /dev/stdout, and could ignore a write that fails.
    pipes=$(mktemp -d 2>/dev/null || mktemp -d "$HOME/.gleaner-pipes.XXXXXX") && mkfifo "$pipes/1" "$pipes/2" || exit
    cat -u <"$pipes/1" >>"$stdout" &
    stdout_copier=$!
    cat -u <"$pipes/2" >>"$stderr" &
    stderr_copier=$!
    # These stay open while the task runs, so that the copiers' pids cannot pass to other processes.
    exec 4>"$pipes/1" 5>"$pipes/2"
    if [ "$stdout" = "$stderr" ]; then exec 6>&4; else exec 6>&5; fi
    rm -r "$pipes"
    # Processes that leave the task's group are known by this variable.
    task_mark=GLEANER_MARK=$$.${pipes##*/}
    set -- env "$task_mark" "$@"
    # shellcheck disable=SC2016
    set -- sh -c 'cd "$0" && exec nice -n 19 "$@"' "$cwd" "$@"
    if command -v setsid >/dev/null; then
        # shellcheck disable=SC2016
        set -- setsid sh -c 'for try in 1 2 3 4 5 6 7 8; do
            if [ ! -e /proc/self/autogroup ] || echo 19 >/proc/self/autogroup; then break; fi 2>/dev/null
            sleep 0.1
        done; exec "$@"' sh "$@"
    elif command -v perl >/dev/null; then
        set -- perl -e 'setpgrp; exec @ARGV' "$@"
    fi
    if chrt -i 0 true 2>/dev/null; then set -- chrt -i 0 "$@"; fi
    if ionice -c 3 true 2>/dev/null; then set -- ionice -c 3 "$@"; fi
    exec 3<&0
    echo ready
    (after_setup "$setup" "$@") <"$stdin" >&4 2>&6 3<&- 4>&- 5>&- 6>&- &
    task=$!
    (exec 4>&- 5>&- 6>&-; read -r _ <&3; end_task) >/dev/null 2>&1 &
    watcher=$!
    wait "$task" 2>/dev/null
    echo "$?"
    exec 4>&- 5>&- 6>&-
}

# The pause before KILL ends when its caller does.
end_task() {
    signal_task TERM
    sleep 2 &
    trap 'kill $!; exit' TERM
    wait $! && signal_task KILL
}

signal_task() {
    kill -s "$1" -- "-$task" || kill -s "$1" "$task"
    for pid in $(marked_processes); do
        grep -q ") . [0-9]* $task " "/proc/$pid/stat" || kill -s "$1" "$pid"
    done
}

marked_processes() {
    grep -lF "$task_mark" /proc/[0-9]*/environ | cut -d/ -f3
}

# Prints the pids of the task's living processes.
leftovers() {
    if [ -e /proc/self/stat ]; then
        { marked_processes; grep -l ") [^Z] [0-9]* $task " /proc/[0-9]*/stat | cut -d/ -f3; } | sort -u
    else
        ps -A -o pid= -o pgid= -o stat= | awk -v group="$task" '$2 == group && $3 !~ /^Z/ { print $1 }'
    fi
} 2>/dev/null

# Prints, for the processes that have the variable $1, their CPU milliseconds, whether one wants a CPU, and the bytes
# that they have written if the kernel counts those. It prints nothing where there is no Linux /proc.
activity() {
    task_mark=$1
    for pid in $(marked_processes); do
        sed 's/.*) /process /' "/proc/$pid/stat"
        sed 's/.*) /thread /' "/proc/$pid/task/"*/stat
        cat "/proc/$pid/io"
    done | awk -v ticks="$(getconf CLK_TCK || echo 100)" '
        $1 == "process" { found = 1; cpu += $13 + $14 + $15 + $16 }
        $1 == "thread" && $2 == "R" { runnable = 1 }
        $1 == "wchar:" { counted = 1; written += $2 }
        END { if (found) printf "%.0f %d %s\n", 1000 * cpu / ticks, runnable, counted ? sprintf("%.0f", written) : "-" }'
} 2>/dev/null

# The next three functions print records, each of which ends in two slashes and a new line, as no path holds those.

# While the task has processes or open streams, prints what they do and a survey of the arguments, again and again.
# The service decides when to end them.
follow_leftovers() {
    while kill -0 "$watcher"; do
        pids=$(leftovers)
        if kill -0 "$stdout_copier"; then
            echo stdout//
        elif [ -z "$pids" ] && ! kill -0 "$stderr_copier" && [ -z "$(leftovers)" ]; then
            # The second look is for a process that has forked and exited during the first.
            break
        fi
        for pid in $pids; do
            if name=$(cat "/proc/$pid/comm" || ps -o comm= -p "$pid"); then printf 'program %s//\n' "$name"; fi
            if grep -q ') R ' "/proc/$pid/task/"*/stat || ps -o stat= -p "$pid" | grep -q R; then echo runnable//; fi
            # A link's own mode says how its file is open.
            find "/proc/$pid/fd" -type l -perm -200 -exec stat -L -c 'open %d %i//' {} +
        done
        survey "$@"
        echo look//
        sleep 0.25 || sleep 1
    done
    kill "$watcher"
    for copier in "$stdout_copier" "$stderr_copier"; do
        kill "$copier"
        wait "$copier"
        case $? in 0 | 143) ;; *) echo cut// ;; esac
    done
    return 0
} 2>/dev/null

# Prints those of the paths whose disk or quota is full.
check_disks() {
    for path; do
        while [ ! -d "$path/" ]; do path=${path%/*}; done
        trial=$path/.gleaner-trial.$$
        if [ -w "$path" ] && { df -Pk "$path" | awk 'NR == 2 { full = $4 < 1024 && $4 < $2 / 4 } END { exit !full }' ||
            ! dd if=/dev/zero of="$trial" bs=65536 count=1; }; then
            printf 'full %s//\n' "$path"
        fi
        rm -f "$trial"
    done
    return 0
} 2>/dev/null

# Prints the status of each file and folder under the arguments. A link gets a second record, for itself.
survey() {
    if stat -c %i / >/dev/null 2>&1; then
        flag=-c format='%d %i %f %h %s %.9Y %.9Z %n//'
    elif stat -f %i / >/dev/null; then
        flag=-f format='%d %i %Xp %l %z %Fm %Fc %N//'
    else
        return 1
    fi
    [ $# != 0 ] || return 0
    LC_ALL=C find -L "$@" -exec stat -L "$flag" "file $format" {} + -exec stat "$flag" "link $format" {} + 2>/dev/null
    return 0
}

# Prints the last $1 bytes of file $2, after its size.
excerpt() {
    size=$(($(wc -c <"$2" || echo 0)))
    echo "$size"
    { tail -c "$1" "$2"; dd if=/dev/zero bs="$1" count=1; } 2>/dev/null | head -c $((size < $1 ? size : $1))
}
