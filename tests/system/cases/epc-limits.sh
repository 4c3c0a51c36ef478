#!/bin/sh
# suites: small-epc
# A cgroup's EPC limit holds, only the host's root sets it, and containers each have a share.
set -eu
. "$TEST_LIB"

export CGROUPS="$TMPDIR/cgroups"
mkdir "$CGROUPS" "$TMPDIR/container"
mount -t cgroup2 none "$CGROUPS"
trap 'umount "$CGROUPS"' EXIT
./stock-interface epc-limits container-share

cgroup=$CGROUPS/a\"service
mkdir "$cgroup"
inside() {
    sh -c 'echo 0 >"$0/cgroup.procs" && exec "$@"' "$cgroup" "$@"
}

expect_status 0 motte epc-limit "$cgroup" 5M
taken=$(inside growth/app hold | cut -d ' ' -f 1)
[ $((taken >= 2 && taken < 5)) = 1 ] || fail "malloc took $taken MiB under a limit of 5"
expect_status 0 motte status
expect_output '5.0 MiB .*/a"service$'
expect_status 0 motte status --prometheus
expect_output '^motte_cgroup_epc_limit_bytes{cgroup="/a\\"service"} 5242880$' \
    '^motte_cgroup_epc_refusals_total{cgroup="/a\\"service"} [1-9]'

# What a container sees of the hierarchy does not let it raise its limit, even with every capability.
mount --bind "$cgroup" "$TMPDIR/container"
expect_status 1 inside motte epc-limit "$TMPDIR/container" 8M
umount "$TMPDIR/container"
expect_output "a mount of the whole hierarchy"
expect_status 1 unshare --map-root-user motte epc-limit "$cgroup" 8M
expect_output "permission denied"
expect_status 1 unshare --map-root-user sh -c ': </proc/driver/motte'
expect_status 1 motte epc-limit "$TMPDIR" 8M
expect_output "no folder of cgroup v2"

expect_status 0 motte epc-limit "$cgroup" none
taken=$(inside growth/app hold | cut -d ' ' -f 1)
[ "$taken" -ge 10 ] || fail "malloc took $taken MiB without a limit"
