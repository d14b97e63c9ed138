#!/bin/sh
# Fills $1 x $1 grids at random with density $2, and writes to $3 how often a path leads from top to bottom.
awk -v n="$1" -v p="$2" 'BEGIN {
    srand(1)
    trials = 200
    for (trial = 0; trial < trials; trial++) {
        for (i = 0; i < n * n; i++) open[i] = rand() < p
        top = 0
        for (i = 0; i < n; i++) stack[top++] = i
        while (top > 0) {
            i = stack[--top]
            if (i < 0 || !open[i]) continue
            if (i >= n * (n - 1)) { crossings++; break }
            open[i] = 0
            stack[top++] = i - n
            if (i % n > 0) stack[top++] = i - 1
            if (i % n < n - 1) stack[top++] = i + 1
            stack[top++] = i + n
        }
    }
    printf "%d,%s,%.3f\n", n, p, crossings / trials
}' >"$3"
