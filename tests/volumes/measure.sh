#!/bin/sh
# Usage: measure.sh BUILD, under `motte vm --icount`, where a nanosecond is an instruction.
# Prints what a volume costs at two sizes. Its file is in the guest's memory.
set -eu

# The guest's clock leaps whenever it waits for a file of the outer machine.
mkdir -p /run/volumes/root/bin
cd /run/volumes
cp -r "$1/bin" .
mkdir -p lib/motte
cp "$1/lib/motte/application.elf" lib/motte
cp "$1/system-tests/volumes/costs" root/bin
printf '%s\n' 'memory = "16M"' 'cpus = 1' 'host.arguments = true' >app.toml
bin/motte build --from root --output app --key "$1/test-signing-key.pem" --manifest app.toml --name costs --volume /data -- /bin/costs /data >/dev/null

for size in 16 160; do
    rm -f data.volume
    printf '%s MiB: ' "$size"
    bin/motte run app --volume /data=data.volume -- write "$size"
    bin/motte run app --volume /data=data.volume -- read "$size"
    echo "file-KiB=$(($(stat -c %s data.volume) / 1024))"
done
