#!/bin/sh
# The three stages of a bootstrap. Each has its own generator (Park and Miller's), as awks differ in theirs.
random='function random() { state = state * 16807 % 2147483647; return state / 2147483647 }'
export LC_ALL=C
case $1 in
sample)
    # 5000 exponential numbers, in rising order.
    awk "$random"' BEGIN { state = 20270104; for (i = 0; i < 5000; i++) printf "%.6f\n", -log(random()) }' | sort -n
    ;;
resample)
    # The medians of 50 draws, with replacement, from the sample on standard input.
    awk -v state="$(($2 * 7919))" "$random"' { value[NR] = $1 } END {
        for (draw = 0; draw < 50; draw++) {
            split("", count)
            for (i = 0; i < NR; i++) count[int(random() * NR) + 1]++
            for (seen = rank = 0; seen < NR / 2;) seen += count[++rank]
            print value[rank]
        }
    }'
    ;;
gather)
    # The middle 99% of all medians in a folder.
    sort -n "$2"/* | awk '{ value[NR] = $1 } END {
        printf "bound,median\nlow,%s\nhigh,%s\n", value[int(NR * 0.005) + 1], value[int(NR * 0.995)]
    }'
    ;;
esac
