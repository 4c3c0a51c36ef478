//! Initramfs archives, as Linux's "initramfs buffer format" defines them: cpio archives one after
//! the other, each compressed or not. Also the index of kernel modules that goes into one, and the
//! names on which the image's builder, its `/init` and `motte setup` agree.

#![forbid(unsafe_code)]

pub mod compression;
pub mod layout;
pub mod modules;
pub mod read;
mod write;

pub use write::Archive;
