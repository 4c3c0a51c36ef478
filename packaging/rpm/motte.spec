# build.sh fills in the version, and puts each package's files, list and scripts beside this file.

# The files are built and stripped already, and must stay the bytes that the Debian packages have.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global __provides_exclude_from ^/usr/lib/motte/
%global __requires_exclude ^libsgx_

Name: motte
Version: @VERSION@
Release: 1
Summary: SGX enclaves on any AMD or Intel server
License: MIT
Requires: motte-dkms = %{version}, motte-runtime = %{version}, efibootmgr, kmod, systemd-udev, util-linux
Requires(post): shadow-utils
Recommends: openssl
Suggests: sbsigntools
Conflicts: sgx-aesm-service

%description
The monitor, the motte command and the quoting service. Installing this package
changes nothing about the boot; "motte setup" does.

%package dkms
Summary: Motte's kernel module, as source for DKMS
License: MIT OR GPL-2.0-only
Requires: dkms
Recommends: kernel-devel

%description dkms
It launches the monitor, and provides /dev/sgx_enclave.

%package runtime
Summary: Motte's libraries for applications with enclaves
Conflicts: libsgx-dcap-ql, libsgx-dcap-quote-verify, libsgx-enclave-common, libsgx-epid, libsgx-launch, libsgx-quote-ex, libsgx-uae-service

%description runtime
libsgx_urts, and the libraries that make and verify quotes.

%package sdk
Summary: Motte's SDK, in the layout of the Intel SGX SDK
Requires: gcc-c++, make, openssl

%description sdk
Source /usr/lib/motte/sgxsdk/environment to build with it.

%install
cp -a %{_sourcedir}/motte{,-dkms,-runtime,-sdk}/. %{buildroot}

%post -f %{_sourcedir}/motte.post
%preun -f %{_sourcedir}/motte.preun
%postun -f %{_sourcedir}/motte.postun
%post dkms -f %{_sourcedir}/motte-dkms.post
%preun dkms -f %{_sourcedir}/motte-dkms.preun
%post runtime -p /sbin/ldconfig
%postun runtime -p /sbin/ldconfig

%files -f %{_sourcedir}/motte.files
%files dkms -f %{_sourcedir}/motte-dkms.files
%files runtime -f %{_sourcedir}/motte-runtime.files
%files sdk -f %{_sourcedir}/motte-sdk.files
