#!/bin/sh
# The builds of environments on one disk. The arguments name one of these functions, and its own arguments.
#
# An environment has the folder `environments/KEY-SYSTEM`, and each try to build it has a numbered folder in that. To
# make the next number is to take the lock, so a builder that was killed leaves no lock to be broken. A build has:
#
#   builder   the machine and the pid of its supervisor      status   the installer's exit status, once it is over
#   beat      a count that grows while the supervisor lives  ready    a checksum of its listing, if it can be used
#   log       what the installer prints                      run      the launcher, through which tasks enter it

KILLED=137

# Pids mean something only within one machine and container.
machine() {
    echo "$(uname -n)$(readlink /proc/self/ns/pid 2>/dev/null)"
}

remove() {
    chmod -R u+rwx -- "$@" 2>/dev/null
    rm -rf -- "$@"
}

# Sets $tool to the program $1, if this host has one that runs or an earlier build has installed one in $tools.
find_tool() {
    for tool in "$(command -v "$1")" "$HOME/.local/bin/$1" "$HOME/.cargo/bin/$1" "${MAMBA_EXE:-}" "$tools/$1"; do
        [ "${tool##*/}" = "$1" ] && "$tool" --version >/dev/null 2>&1 </dev/null && return
    done
    return 1
}

# A checksum that changes when a file of the build $1 is added, removed or written.
listing() {
    (cd "$1" && find prefix source image -name __pycache__ -prune -o ! -type d -print -newer built -print) 2>/dev/null |
        LC_ALL=C sort | cksum
}

# Whether the build $1 works on this host, which may share the disk with its builder and still lack its Python.
works_here() {
    if [ -e "$1/prefix/pyvenv.cfg" ]; then
        "$1/prefix/bin/python" -I -c ''
    elif [ -e "$1/image" ]; then
        (cd "$1" && sh "$1/run" image '' -- /bin/sh -c :)
    fi </dev/null >&2
}

# Looks for a build of the environment $2 under the root $1, and keeps it for the run $3. The other arguments are the
# tools that a build could be made with. Each line that it prints is a word and a value.
find_build() {
    # Hosts that share a disk may have different systems, and each then needs a build of its own.
    system=$({ uname -sm; grep -E '^(ID|VERSION_ID)=' /etc/os-release; } 2>/dev/null | cksum | cut -d ' ' -f 1)
    folder=$1/environments/$2-$system tools=$1/environments/tools/$system
    (umask 077 && mkdir -p "$folder/runs") && touch "$folder/runs/$3" "$folder/used" || exit
    echo "folder $folder"
    latest=0
    while [ -d "$folder/$((latest + 1))" ]; do latest=$((latest + 1)); done
    # This comes before the search, so that a build which ends meanwhile is not taken for one that has failed.
    [ "$latest" = 0 ] || [ -e "$folder/$latest/status" ] || echo "running $latest"
    echo "next $((latest + 1))"
    for ready in "$folder"/*/ready; do
        build=${ready%/ready}
        [ -s "$ready" ] || continue
        if [ "$(listing "$build")" != "$(cat "$ready")" ]; then
            mv -f "$ready" "$build/spoiled"
            echo "spoiled ${build##*/}"
        elif works_here "$build" 2>/dev/null; then
            echo "ready ${build##*/}"
            sed 's/^/program /' "$build/programs"
            sed 's/^/package /' "$build/packages"
            return
        fi
    done
    echo "system $(uname -sm)"
    shift 3
    for name; do
        ! find_tool "$name" || return 0
    done
    echo "lacks $name"
}

# Starts the build $1 from the archive $2, unless another host has started it. $3 is shared by all versions of one
# environment file, and the other arguments are for install.sh.
start_build() {
    build=$1 archive=$2 lineage=$3
    shift 3
    umask 022
    if ! refusal=$(mkdir "$build" 2>&1); then
        [ -d "$build" ] || { echo "$refusal" >&2 && exit 1; }
        return
    fi
    echo "$(machine) $$" >"$build/builder"
    echo "$lineage" >"$build/../lineage"
    (unpack "$archive") || { echo 1 >"$build/status"; exit 1; }
    set -- sh "$build/builds.sh" supervise "$build" "$@"
    if command -v setsid >/dev/null; then
        set -- setsid "$@"
    elif command -v perl >/dev/null; then
        set -- perl -e 'setpgrp; exec @ARGV' "$@"
    fi
    # An agent ends all that it has started, but for what has this variable.
    GLEANER_BUILD=$build nohup "$@" </dev/null >"$build/log" 2>&1 &
    echo "$(machine) $!" >"$build/builder.new" && mv -f "$build/builder.new" "$build/builder"
    echo started
}

# Large files lie beside the archive $1. They get a second name, as the sweep's folder can go before the build ends.
unpack() {
    cd "$build" && tar -x -o -f "$1" && mkdir large || exit
    while read -r name _; do
        [ -e "large/$name" ] || ln "${1%/*}/$name" large 2>/dev/null || cp "${1%/*}/$name" large || exit
    done <large.list
}

# Runs install.sh for the build $1 at idle priority, and records how that ended.
supervise() {
    build=$1
    cd "$build" || exit
    { echo 19 >/proc/self/autogroup; echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null
    beat &
    set -- nice -n 19 sh "$build/install.sh" "$@"
    if chrt -i 0 true 2>/dev/null; then set -- chrt -i 0 "$@"; fi
    if ionice -c 3 true 2>/dev/null; then set -- ionice -c 3 "$@"; fi
    "$@"
    status=$?
    if [ "$status" = 0 ] && [ ! -e status ]; then
        touch built && listing "$build" >ready.new && mv -f ready.new ready || status=1
    fi
    [ "$status" = 0 ] || remove prefix source image large
    echo "$status" >status.new && mv -f status.new status
    [ "$status" != 0 ] || trim
    kill -s KILL -- "-$$"
}

# Shows other hosts that the supervisor lives. It ends the build if that has gone, if the build has been given up, or
# if no sweep has asked for it in a day.
beat() {
    beats=0
    while kill -0 $$ && [ -e builder ] && { [ ! -e status ] || [ -e ready ]; } && [ -z "$(find ../used -mtime +0)" ]; do
        beats=$((beats + 1))
        echo "$beats" >beat
        sleep 1
    done
    kill -s KILL -- "-$$"
} 2>/dev/null

# Prints the status of the build $1 or a dash, its beat, and the end of its log.
follow_build() {
    touch "$1/../used"
    # The second look is for a shell that has just handed the build to its supervisor, and left.
    if read -r where pid <"$1/builder" && [ "$where" = "$(machine)" ] && ! kill -0 "$pid" &&
        [ "$(cat "$1/builder")" = "$where $pid" ]; then
        give_up "$1"
    fi
    if [ -s "$1/status" ]; then cat "$1/status"; elif [ -d "$1" ]; then echo -; else echo "$KILLED"; fi
    echo "beat $(cat "$1/beat")"
    tail -c 20000 "$1/log" | tr '\r' '\n'
    return 0
} 2>/dev/null

# Records that the build $1 was killed, unless it has ended by itself.
give_up() {
    [ -e "$1/status" ] || echo "$KILLED" >"$1/status"
}

# Whether a live run uses the environment in the folder $1.
is_in_use() {
    for run in "$1"/runs/*; do
        [ ! -e "$1/../../work/${run##*/}" ] || return 0
        rm -f "$run"
    done
    return 1
}

discard() {
    for stopped in "$1"/[0-9]*; do
        # Its supervisor needs a moment to notice.
        [ ! -d "$stopped" ] || [ -e "$stopped/status" ] || { give_up "$stopped"; sleep 2; }
    done
    mv "$1" "${1%/*}/.discarded.${1##*/}.$$" && remove "${1%/*}"/.discarded.*
}

# After the build $build, removes what killed builders left of its environment, all but the three latest versions of
# that, and environments that have not been used for 30 days.
trim() {
    for earlier in "${build%/*}"/[0-9]*; do
        [ "$(cat "$earlier/status")" = 0 ] || [ -e "$earlier/ready" ] || [ "${earlier##*/}" -gt "${build##*/}" ] ||
            remove "$earlier/prefix" "$earlier/source" "$earlier/image" "$earlier/large"
    done
    lineage=$(cat "$build/../lineage") versions=0
    # shellcheck disable=SC2012
    ls -t "${build%/*/*}"/*/used | while IFS= read -r used; do
        folder=${used%/used}
        if [ "$(cat "$folder/lineage")" = "$lineage" ]; then
            versions=$((versions + 1))
            [ "$versions" -gt 3 ] || continue
        elif [ -z "$(find "$used" -mtime +30)" ]; then
            continue
        fi
        is_in_use "$folder" || discard "$folder"
    done
} 2>/dev/null

# Removes the environments in the folder $1 that no live run uses, and with the last of them the tools.
clean_environments() {
    is_empty=true
    for folder in "$1"/*-*; do
        [ -d "$folder" ] || continue
        if is_in_use "$folder"; then is_empty=false; else discard "$folder"; fi
    done
    ! "$is_empty" || remove "$1/tools" "$1"/.discarded.*
    rmdir "$1" 2>/dev/null
    return 0
}

"$@"
