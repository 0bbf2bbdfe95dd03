# shellcheck shell=bash
# Turns the series in $BENCH_RESULTS into the rows of a Markdown table.

median() {
  sort -n "$BENCH_RESULTS/$1" | awk '{ v[NR] = $1 } END { print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'
}

lowest() { sort -n "$BENCH_RESULTS/$1" | sed -n 1p; }
highest() { sort -n "$BENCH_RESULTS/$1" | tail -n 1; }

# figure SERIES UNIT
figure() { printf '%.2f %s (%.2f-%.2f)' "$(median "$1")" "$2" "$(lowest "$1")" "$(highest "$1")"; }

# verdict VALUE LIMIT: the hosts are noisy, so a time within 10% of its limit is a tie.
verdict() {
  awk -v value="$1" -v limit="$2" 'BEGIN {
    print limit "x: " (value < 0.9 * limit ? "met" : value <= 1.1 * limit ? "tie" : "missed")
  }'
}

row() {
  printf '| %s ' "$@"
  echo '|'
}

report_header() {
  row Measure boot Against Ratio 'Must reach' 'Aim for'
  row --- --- --- --- --- ---
}

# compare TITLE SERIES OTHER-SERIES MUST [AIM]
compare() {
  local ratio
  ratio=$(awk -v ours="$(median "$2")" -v theirs="$(median "$3")" 'BEGIN { printf "%.3g", ours / theirs }')
  row "$1" "$(figure "$2" s)" "$(figure "$3" s)" "${ratio}x" "$(verdict "$ratio" "$4")" "${5:+$(verdict "$ratio" "$5")}"
}

# report_memory TITLE SERIES LIMIT: every run must stay under the limit.
report_memory() {
  row "$1" "$(figure "$2" MB)" '' '' \
    "$(awk -v peak="$(highest "$2")" -v limit="$3" 'BEGIN { print limit " MB: " (peak < limit ? "met" : "missed") }')" ''
}
