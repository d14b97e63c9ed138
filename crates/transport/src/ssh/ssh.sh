#!/bin/sh
# Stands first on the PATH of a ProxyCommand that gleaner runs, and gives gleaner's options to the ssh in it.
guards=${0%/*}
real=$(PATH=${PATH#*"$guards":} command -v ssh) && [ "$real" != "$0" ] || exit 127

# -q would hide a refusal. Further on, and without -W, it may belong to a remote command such as nc.
case " $* " in *" -W"*) has_no_command=yes ;; *) has_no_command= ;; esac
is_first=yes
for word; do
  shift
  if [ "$word" != -q ] || [ -z "$is_first$has_no_command" ]; then set -- "$@" "$word"; fi
  is_first=
done
exec "$real" OPTIONS "$@"
