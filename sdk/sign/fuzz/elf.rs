//! Any file is either refused, or gives ordered pages inside the enclave.

#![no_main]

use motte_image::{Enclave, Run};
use motte_sign::config::Config;
use motte_sign::{Allowances, Unsigned};

fn check(runs: impl Iterator<Item = Run>, enclave_size: u64) {
    let mut end = 0;
    for run in runs {
        assert!(end <= run.offset);
        end = run.offset + run.size;
    }
    assert!(end <= enclave_size);
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if let Ok(enclave) = Enclave::parse(file) {
        check(enclave.runs(), enclave.layout().enclave_size);
    }
    let allow = Allowances {
        already_signed: true,
        text_relocations: true,
        init_section: true,
    };
    if let Ok(Unsigned { pages, .. }) = Unsigned::new(file, &Config::default(), allow) {
        check(pages.runs(), pages.layout().enclave_size);
    }
});
