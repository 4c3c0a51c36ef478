# shellcheck shell=bash disable=SC2154 # run.sh sets $build, $work and $debs, and lib.sh $output
# What the owner and a relying party check on their own machine, and the checks that need no server.

motte() {
    "$build/bin/motte" "$@"
}

# expect_verdict STATUS POLICY QUOTE
expect_verdict() {
    expect_status "$1" motte verify --report-data 6e6f6e6365 --policy "$2" "$3"
}

# check_outside STAGE
check_outside() {
    case $1 in
    ?-setup) cmp results/motte.efi "$work/a-disk.done/older.efi" ;;
    a-launch) check_as_owner ;;
    b-launch) check_fleet launch older ;;
    b-upgraded)
        check_fleet upgraded newer
        expect_verdict 1 ../b-launch.done/policy.toml results/quote
        expect_output kernel
        ;;
    a-upgraded) expect_verdict 0 results/aesm-policy.toml results/aesm-quote ;;
    a-secure) enroll_mok ;;
    esac
}

# In place of MokManager, which wants a person. shim takes the list only if Linux cannot reach it, so
# this clears that attribute, which lies 56 bytes before the name in OVMF's store.
enroll_mok() {
    local offset
    offset=$(LC_ALL=C grep -obUaP 'M\0o\0k\0L\0i\0s\0t\0\0\0' variables | tail -n 1 | cut -d : -f 1 | tr -d '\0')
    printf '\3' | dd of=variables bs=1 seek=$((offset - 56)) conv=notrunc status=none
}

# The boot that was approved before, and the owner's own build of the image, account for all of the next one.
check_as_owner() {
    local review=(motte approve sign --dry-run --policy results/next-boot.toml
        --reference ../a-setup.done/results/next-boot.toml)
    expect_status 0 "${review[@]}" --image ../a-disk.done/newer.efi
    expect_output "Every measurement is accounted for" "^ok .*iommu=pt"
    echo "$output"
    expect_status 1 "${review[@]}"
    expect_status 1 "${review[@]}" --image ../a-disk.done/older.efi
}

# check_fleet STAGE KERNEL: one [[boot]] accepts both servers, and it follows from the image alone.
check_fleet() {
    local quotes=("../a-$1.done/results/quote" results/quote) quote
    local policy=(motte policy "$lenient" --enclave ../a-disk.done/example/enclave.signed.so --quote)
    "${policy[@]}" "${quotes[@]}" >policy.toml
    expect_equal "the number of [[boot]] tables" "$(grep -c '^\[\[boot' policy.toml)" 1
    expect_equal "the number of machines" "$(sed -n '/^keys/,/^]/p' policy.toml | grep -c '^ ')" 2
    sed '/^\[\[boot/,$d' policy.toml >computed.toml
    motte image show "../a-disk.done/$2.efi" | sed -n '/^\[\[boot/,$p' >>computed.toml
    "${policy[@]}" ../a-launch.done/results/quote ../b-launch.*/results/quote \
        --image "../a-disk.done/$2.efi" >predicted.toml
    for quote in "${quotes[@]}"; do
        for file in policy computed predicted; do
            expect_verdict 0 $file.toml "$quote"
        done
    done
}

# `motte vm` runs from the packages' files alone, and the RPM packages have the same programs.
stage_packages() {
    local package
    for package in "$debs"/*.deb; do
        dpkg-deb --extract "$package" deb
    done
    expect_status 0 env -i PATH=/usr/sbin:/usr/bin HOME="$1" deb/usr/bin/motte vm --cpus 1 -- \
        sh -c 'motte self-test && motte status'
    expect_output production

    mkdir rpm
    for package in "$build"/rpm/*.rpm; do
        rpm2archive - <"$package" | tar -xz -C rpm
    done
    diff -r deb/usr/bin rpm/usr/bin
    diff -r --exclude kernels --exclude qemu-fix.so deb/usr/lib/motte rpm/usr/lib/motte
    diff -r deb/usr/lib/x86_64-linux-gnu rpm/usr/lib64
    rm -r deb rpm
}
