# shellcheck shell=bash disable=SC2154 # build.sh sets $build, $version, $package and $root
# What each package holds beside the folder of its name here.

link() {
    mkdir -p "$(dirname "$root/$2")"
    ln -s "$1" "$root/$2"
}

# The trusted libraries hold code of these packages, and so does the self-test's enclave.
add_notices() {
    local source
    for source in musl-dev libssl-dev libbearssl-dev "libstdc++-$(g++ -dumpversion)-dev"; do
        install -D -m 644 "/usr/share/doc/$source/copyright" "$root/usr/share/doc/$package/copyright.$source"
    done
}

add_motte() {
    local unit
    install -D -s -t "$root/usr/bin" "$build/bin/motte"
    install -D -t "$root/usr/lib/motte" "$build"/lib/motte/motte-{launcher,init,agent}
    install -m 644 -t "$root/usr/lib/motte" "$build"/lib/motte/{monitor.bin,stub.elf,libos.elf,application.elf}
    cp -r "$build/lib/motte/self-test" "$root/usr/lib/motte"
    install -D -m 644 -t "$root/usr/share/doc/motte" docs/*.md
    add_notices
    # The boot image's /init and the agent are linked with it.
    install -m 644 /usr/share/doc/libc6/copyright "$root/usr/share/doc/motte/copyright.libc6"
    "$build/bin/motte" manual "$root/usr/share"
    gzip -9n "$root"/usr/share/man/man1/*
    for unit in motte-aesm.service motte-boot.service; do
        link "../$unit" "lib/systemd/system/multi-user.target.wants/$unit"
    done
    for unit in motte-keys.service motte-launched.service run-motte-proc.mount; do
        link "../$unit" "lib/systemd/system/sysinit.target.wants/$unit"
    done
}

add_motte-dkms() {
    install -D -m 644 -t "$root/usr/src/motte-$version" kernel-module/Kbuild kernel-module/*.[ch]
    sed "s/@VERSION@/$version/" packaging/dkms.conf >"$root/usr/src/motte-$version/dkms.conf"
    sed -i "s/@VERSION@/$version/" "$root/usr/lib/motte/build-module"
}

add_motte-runtime() {
    install -D -s -m 644 -t "$root/usr/lib/x86_64-linux-gnu" \
        "$build"/sgxsdk/lib64/libsgx_{urts.so,uae_service.so,{dcap_ql,dcap_quoteverify,quote_ex}.so.1} \
        "$build"/sgxsdk/lib64/libsgx_{enclave_common,epid,launch}.so.1
}

add_motte-sdk() {
    mkdir -p "$root/usr/lib/motte"
    cp -a "$build/sgxsdk" "$root/usr/lib/motte"
    rm -rf "$root"/usr/lib/motte/sgxsdk/rust/{target,Cargo.lock}
    add_notices
    link ../lib/motte/sgxsdk/bin/x64/sgx_edger8r usr/bin/sgx_edger8r
    link ../lib/motte/sgxsdk/bin/x64/sgx_sign usr/bin/sgx_sign
}

# As Installation::kernel has them. Bochs boots the cloud flavour, uncompressed.
add_motte-vm() {
    local kernel from to
    install -D -m 644 -t "$root/usr/lib/motte" "$build/lib/motte/qemu-fix.so"
    for kernel in 6.1/vmlinuz 6.1-cloud/vmlinux; do
        from=$build/deps/kernels/${kernel%/*} to=$root/usr/lib/motte/kernels/${kernel%/*}
        install -D -m 644 -t "$to" "$from"/{"${kernel#*/}",ready,release} "$build/lib/motte/kernels/${kernel%/*}/motte.ko"
        install -D -m 644 -t "$to/modules" "$from"/modules/{*.ko,modules.dep}
    done
    install -D -m 644 "$from"/usr/share/doc/linux-headers-*-common/copyright "$root/usr/share/doc/$package/copyright.linux"
}
