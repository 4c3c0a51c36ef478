#!/bin/bash
# Makes the packages in BUILD/deb or BUILD/rpm. Each is the folder of its name here, plus what make has built.
#
# Usage: packaging/build.sh BUILD deb|rpm, from the top of the checkout
set -euo pipefail
umask 022
# shellcheck source=contents.sh
. packaging/contents.sh

build=$1 format=$2
version=$("$build/bin/motte" --version | cut -d ' ' -f 2)
# So that each commit's packages upgrade those of the one before.
if committed=$(git log -1 --format=%ct 2>/dev/null); then
    version+=+$(date --utc --date "@$committed" +%Y%m%d%H%M%S)
    export SOURCE_DATE_EPOCH=$committed
fi
work=$(mktemp -d "$build/$format.XXXXXX")
trap 'rm -rf "$work"' EXIT

# gather PACKAGE: sets $package, and fills $root.
gather() {
    package=$1 root=$work/$1
    cp -r "packaging/$package" "$root"
    "add_$package"
    install -D -m 644 LICENSE "$root/usr/share/doc/$package/copyright"
    chmod -R u+w,go=rX "$root"
    sed -i "s/@VERSION@/$version/g" "$root"/DEBIAN/*
}

# The newest version of glibc's symbols that a program or library in $root refers to.
needed_glibc() {
    { find "$root" -type f ! -name '*.[aoh]' -exec readelf --version-info {} + 2>/dev/null || true; } |
        sed -n 's/.*Name: GLIBC_\([0-9.]*\) .*/\1/p' | sort -V | tail -n 1
}

# Links, unlike configuration files, go when the package does. Ours follow zz-update-grub.
link_kernel_hooks() {
    case $package in
    motte)
        link /usr/lib/motte/before-upgrade etc/kernel/preinst.d/motte
        link /usr/lib/motte/before-upgrade etc/kernel/prerm.d/00-motte
        link /usr/lib/motte/after-upgrade etc/kernel/postinst.d/zzz-motte
        link /usr/lib/motte/after-upgrade etc/kernel/postrm.d/zzz-motte
        link /usr/lib/motte/after-upgrade etc/kernel/header_postinst.d/zzz-motte
        link /usr/lib/motte/after-initramfs etc/initramfs/post-update.d/motte
        ;;
    motte-dkms)
        link /usr/lib/motte/build-module etc/kernel/postinst.d/motte-dkms
        link /usr/lib/motte/build-module etc/kernel/header_postinst.d/motte-dkms
        ;;
    esac
}

make_deb() {
    for package in motte motte-dkms motte-runtime motte-sdk motte-vm; do
        gather $package
        link_kernel_hooks
        sed -i -e "s/@GLIBC@/$(needed_glibc)/" -e "1i Package: $package\nVersion: $version\nArchitecture: amd64\n\
Maintainer: The Motte project\nPriority: optional\nInstalled-Size: $(du -sk --apparent-size "$root" | cut -f 1)" \
            "$root/DEBIAN/control"
        [[ ! -d $root/etc ]] || find "$root/etc" -type f -printf '/etc/%P\n' | sort >"$root/DEBIAN/conffiles"
        (cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
        dpkg-deb --root-owner-group -Zzstd --build "$root" "$work/output" >/dev/null
    done
}

# scriptlet DEBIAN_NAME RPM_NAME FIRST_LINE: that line gives the script the argument that dpkg would.
scriptlet() {
    [[ ! -e $root/DEBIAN/$1 ]] || { echo "$3" && sed '1d; s/%/%%/g' "$root/DEBIAN/$1"; } >"$root.$2"
}

# There is no motte-vm, since `motte vm` knows only where Debian keeps its emulators' firmware.
# rpmbuild works out the versions of glibc itself.
# shellcheck disable=SC2016 # for the scriptlets
make_rpm() {
    for package in motte motte-dkms motte-runtime motte-sdk; do
        gather $package
        scriptlet postinst post 'set -- configure'
        scriptlet prerm preun 'if [ "$1" = 0 ]; then set -- remove; else set -- upgrade; fi'
        scriptlet postrm postun 'if [ "$1" = 0 ]; then set -- purge; else set -- upgrade; fi'
        rm -rf "$root"/{DEBIAN,etc/apt}
        case $package in
        motte)
            mv "$root"/lib/* "$root/usr/lib"
            rmdir "$root/lib"
            install -D -t "$root/usr/lib/kernel/install.d" packaging/rpm/95-motte.install
            ;;
        motte-runtime)
            mv "$root/usr/lib/x86_64-linux-gnu" "$root/usr/lib64"
            chmod +x "$root"/usr/lib64/*
            ;;
        esac
        (cd "$root" && find . -type d -path '*motte*' -printf '%%dir "/%P"\n' -o \
            ! -type d -path './etc/*' -printf '%%config(noreplace) "/%P"\n' -o ! -type d -printf '"/%P"\n') >"$root.files"
    done
    sed "s/@VERSION@/$version/" packaging/rpm/motte.spec >"$work/motte.spec"
    rpmbuild --quiet -bb --define "_topdir $work/top" --define "_sourcedir $work" --define "_rpmdir $work/output" \
        --define '_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' --define "_dbpath $work/database" \
        --define '_buildshell /bin/bash' --define '_buildhost motte' --define '_binary_payload w3.zstdio' \
        --define 'use_source_date_epoch_as_buildtime 1' --define 'clamp_mtime_to_source_date_epoch 1' "$work/motte.spec"
}

mkdir "$work/output"
"make_$format"
rm -rf "${build:?}/$format"
mv "$work/output" "$build/$format"
ls -d "$build/$format"/*
