#!/bin/sh
# The steps of words.xml.
set -eu
case $1 in
write) # Word k stands in each line whose number k divides.
    awk -v lines="$2" 'BEGIN { for (n = 1; n <= lines; n++) { for (k = 1; k <= 9; k++) if (n % k == 0) printf "w%d ", k; print "" } }' ;;
split)
    mkdir -p "$3"
    split -l 3000 "$2" "$3/" ;;
count)
    awk '{ for (i = 1; i <= NF; i++) seen[$i]++ } END { for (word in seen) print word, seen[word] }' | sort ;;
merge)
    awk '{ seen[$1] += $2 } END { for (word in seen) print word, seen[word] }' "$2"/* | sort -k2,2nr ;;
esac
