//! The kernel's image.

#![no_std]
#![no_main]

libos_core::entry!(libos_linux::run_vcpu);
