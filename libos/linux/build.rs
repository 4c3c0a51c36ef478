//! Compiles the vDSO.

use std::process::Command;

fn main() {
    let output = format!(
        "{}/vdso.so",
        std::env::var("OUT_DIR").expect("cargo sets it")
    );
    println!("cargo::rerun-if-changed=vdso");
    let status = Command::new("cc")
        .args(["-O2", "-Wall", "-Wextra", "-Werror", "-fPIC", "-fno-stack-protector", "-fcf-protection=none", "-mgeneral-regs-only"])
        .args(["-shared", "-nostdlib", "-s", "-T", "vdso/vdso.ld", "vdso/vdso.c", "-o", &output])
        .arg("-Wl,-soname=linux-vdso.so.1,--hash-style=both,--eh-frame-hdr,--build-id=none,--no-undefined")
        .status();
    assert!(
        status.expect("cc runs").success(),
        "cannot compile the vDSO"
    );
}
