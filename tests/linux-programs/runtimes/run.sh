#!/bin/bash
# Usage: run.sh BUILD
# Runs a Go program, Node, Java and an interactive shell on an emulated server, on Linux and under motte run.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
build=$(realpath "$1")
usr=$(realpath "$build/deps/runtimes")/usr
jdk=$usr/lib/jvm/java-17-openjdk-amd64
work=$build/runtimes
mkdir -p "$work"
cd "$work"

# The packages' links to their settings and modules lead to where they would be installed.
find "$usr" -type l -lname '/*' | while read -r link; do
    [[ ! -e $usr/..$(readlink "$link") ]] || ln -sfn "$usr/..$(readlink "$link")" "$link"
done
export LD_LIBRARY_PATH=$usr/lib/x86_64-linux-gnu
GOROOT=$usr/lib/go-1.19 GOCACHE=$work/go-cache CGO_ENABLED=0 "$usr/lib/go-1.19/bin/go" build -o go-program "$here/program.go"
"$jdk/bin/javac" -d . "$here/Program.java"

"$build/bin/motte" vm --firmware bios --epc 768M --memory 2G --timeout 1500 -- "$here/compare.sh" "$usr" "$jdk" </dev/null
