#!/bin/bash
# Counts the lines of Rust that go into a trusted program: Motte's own, and its dependencies' apart.
# Blank lines, comments and tests are left out. Run it after `make`.
#
# Usage: trusted-size.sh [monitor|application|agent]
set -euo pipefail
cd "$(dirname "$0")/.."

# The compiler lists the files that it read for each crate.
case ${1:-monitor} in
monitor)
    lists=(build/cargo/x86_64-unknown-{none,linux-gnu}/bare/deps)
    trees=("--package motte-monitor --package motte-page-cipher --target x86_64-unknown-none")
    ;;
application)
    lists=(build/cargo/x86_64-unknown-none/libos/deps build/cargo/libos-cipher/x86_64-unknown-linux-gnu/bare/deps)
    trees=("--package libos-kernel --features application,network,volumes --target x86_64-unknown-none" "--package libos-cipher")
    ;;
agent)
    lists=(build/cargo/x86_64-unknown-linux-gnu/agent/deps)
    trees=("--package motte-agent")
    ;;
*)
    echo "usage: trusted-size.sh [monitor|application|agent]" >&2
    exit 2
    ;;
esac
if [[ ! -d ${lists[0]} ]]; then
    echo "trusted-size: it is not built; run make" >&2
    exit 1
fi

count() {
    xargs -r awk 'FNR == 1 { in_tests = 0 }
        /^mod tests \{/ { in_tests = 1 }
        !in_tests && !/^[[:space:]]*(\/\/|$)/ { lines++ }
        END { print lines + 0 }' | awk '{ sum += $1 } END { print sum + 0 }'
}

# Where features or versions differ between builds of a crate, the one with the most files counts.
sources() {
    local name=${1//-/_} list
    [[ $name == libos_kernel ]] && name=libos
    find "${lists[@]}" -name "$name-*.d" | while read -r list; do
        echo "$(sed -n 's/\.rs:$/.rs/p' "$list" | xargs -r ls 2>/dev/null | wc -l) $(stat --format %Y "$list") $list"
    done | sort -k1,1n -k2,2n | tail -n 1 | cut -d ' ' -f 3 | xargs -r sed -n 's/\.rs:$/.rs/p'
}

for tree in "${trees[@]}"; do
    # shellcheck disable=SC2086 # it is several words
    cargo tree --quiet --locked $tree --edges normal,no-proc-macro --prefix none
done | cut -d ' ' -f 1 | grep . | sort -u |
    while read -r crate; do
        echo "$crate $(sources "$crate" | count)"
    done |
    awk '/^(motte|libos)-/ { own += $2; printf "%7d %s\n", $2, $1; next }
        { others += $2; crates++ }
        END { printf "%7d in all\n%7d in %d crates of others\n", own, others, crates }'
