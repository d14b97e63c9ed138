#!/bin/sh
# Prints so many made-up reads as FASTQ. The qualities of every fourth are 2 to 21, and those of the others 30 to 40.
awk -v count="$1" 'BEGIN {
    for (read = 1; read <= count; read++) {
        bases = qualities = ""
        for (base = 0; base < 50; base++) {
            bases = bases substr("ACGT", 1 + int(4 * rand()), 1)
            qualities = qualities sprintf("%c", 33 + (read % 4 ? 30 + int(11 * rand()) : 2 + int(20 * rand())))
        }
        printf "@read%d\n%s\n+\n%s\n", read, bases, qualities
    }
}'
