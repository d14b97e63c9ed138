#!/bin/sh
# Passes on the FASTQ reads of standard input whose mean quality is at least the argument.
awk -v least="$1" '
    BEGIN { for (code = 33; code < 127; code++) quality[sprintf("%c", code)] = code - 33 }
    { record = record $0 "\n" }
    NR % 4 == 0 {
        sum = 0
        for (base = 1; base <= length($0); base++) sum += quality[substr($0, base, 1)]
        if (sum >= least * length($0)) printf "%s", record
        record = ""
    }'
