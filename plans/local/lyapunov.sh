#!/bin/sh
# Prints r and the Lyapunov exponent of the logistic map x -> r x (1 - x). Above zero, it is chaotic.
exec awk -v r="$1" 'BEGIN {
    steps = 500000
    x = 0.3
    for (i = -1000; i < steps; i++) {
        x = r * x * (1 - x)
        slope = r * (1 - 2 * x)
        if (i >= 0) sum += log(slope * slope + 1e-300) / 2
    }
    printf "%s,%.4f\n", r, sum / steps
}'
