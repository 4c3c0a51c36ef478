#!/bin/sh
# suites: soak
# timeout: 86400
# For $1 seconds, 64 enclaves and more in all modes share a small EPC, under NMIs and `kill -9`.
set -eu
. "$TEST_LIB"

end=$(($(date +%s) + $1))

# stay MODE: four enclaves that work until the end, so that their number does not depend on speed.
stay() {
    TEST_MODE=$1 MOTTE_MODE=$1 paging/app 4 128 1000000000 &
    sleep $((end - $(date +%s)))
    kill -9 $!
    wait $! && status=0 || status=$?
    echo "$1 $status" >>"$TMPDIR/stayed"
}

# work NUMBER MODE: four enclaves at a time. Every other process is killed at a random moment.
work() {
    run=$1
    while [ "$(date +%s)" -lt "$end" ]; do
        run=$((run + 1))
        rounds=$((run % 2 ? 1000000 : 8))
        TEST_MODE=$2 MOTTE_MODE=$2 paging/app 4 128 "$rounds" &
        if [ $((run % 2)) = 1 ]; then
            sleep $(($(od -An -N1 -tu1 /dev/urandom) % 120))
            kill -9 $!
        fi
        wait $! && status=0 || status=$?
        echo "$2 $status" >>"$TMPDIR/ends"
    done
}

insmod "probe/$MOTTE_VM_KERNEL/cpu_probe.ko" send_nmis=1
for number in $(seq 22); do
    mode=$(echo gu hu p | cut -d ' ' -f $((number % 3 + 1)))
    if [ "$number" -le 16 ]; then stay "$mode"; else work "$number" "$mode"; fi &
done
most=0 paged=0
while [ "$(date +%s)" -lt "$end" ]; do
    motte status --json >"$TMPDIR/status"
    alive=$(grep -c '"mrenclave"' "$TMPDIR/status" || true)
    most=$((alive > most ? alive : most))
    ! grep -q '"evicted_pages": [1-9]' "$TMPDIR/status" || paged=$((paged + 1))
    sleep 5
done
wait
rmmod cpu_probe

echo "at most $most enclaves; processes by mode and status:"
sort "$TMPDIR/ends" | uniq -c
! grep -v -e ' 0$' -e ' 137$' "$TMPDIR/ends" || fail "a process failed"
expect_equal "the number of processes that worked to the end" "$(grep -c ' 137$' "$TMPDIR/stayed")" 16
expect_equal "the number of ways in which processes ended" "$(sort -u "$TMPDIR/ends" | wc -l)" 6
[ "$most" -ge 64 ] || fail "too few enclaves"
[ "$paged" -gt 0 ] || fail "no page was evicted"
expect_each_nmi_once
