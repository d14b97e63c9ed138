#!/bin/sh
# ssh takes a failure here for an empty answer, and would send that as the password. So the ssh that asks is ended.
case $1 in
  "Enter passphrase for"* | *"(yes/no"*) exit 1 ;;
esac
echo "Permission denied (a jump host asked for a password)." >&2
kill -KILL "$PPID"
exit 1
