#!/bin/sh
# The steps of search.xml. Training is gradient descent on x² + 10 y², whose best rate is 1/11.
set -eu
case $1 in
rates)
    awk -v count="$2" 'BEGIN { for (k = 1; k <= count; k++) printf "%.2f\n", k / 100 }' ;;
train)
    awk -v rate="$2" -v round="$3" 'BEGIN {
        x = y = 1
        for (step = 0; step < 8 * 2 ^ round; step++) { x -= rate * 2 * x; y -= rate * 20 * y }
        print "rate=" rate, "loss=" x * x + 10 * y * y
    }' ;;
pick)
    left=$((($(find "$2" -type f | wc -l) + 1) / 2))
    cat "$2"/* | sort -t= -k3,3g | head -n "$left" | sed 's/rate=//; s/ .*//' >"$3"
    echo "left=$left" ;;
esac
