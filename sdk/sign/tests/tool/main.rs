//! Tests of `sgx_sign` and of the files that it reads and writes.

mod commands;
mod configuration;
mod elf_files;
mod fixed_sample;
mod keys;
mod support;
