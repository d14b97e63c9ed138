#!/bin/sh
# Functions for a server's `sh`, besides those of `host.sh`. A relay is installed as an agent is, but in a folder of its
# own, as a service may run from it for longer than agents are kept.

use_relays() {
    choose_cache relay >/dev/null
    cache=$cache/relays
}

install_relay() {
    receive_agent "$@"
    try_agent "$1"
}

# Prints `found` if the user has installed a gleaner here whose relay gives the greeting $1.
find_installed() {
    for agent in "$(command -v gleaner)" "$HOME/.local/bin/gleaner" "$HOME/.cargo/bin/gleaner"; do
        [ "$("$agent" agent attend --greet 2>/dev/null </dev/null)" = "$1" ] && echo found && return
    done
    echo none
}
