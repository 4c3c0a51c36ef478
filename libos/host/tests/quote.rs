//! The kernel takes from its host only a bounded quote that holds its own report.

use libos_abi::layout::TRANSFER;
use libos_core::{VolatileMut, host};
use libos_task::{Errno, Result};

const HEADER: usize = 48;
const BODY: usize = 384;

/// The host puts the report where a quote has it, changes one byte, and claims a size.
fn quote(changed: usize, size: u64) -> Result<usize> {
    let run = move || {
        let (manifest, buffer) = libos_core::test_settings();
        libos_core::simulate(manifest, buffer, move |_| {
            let mut quote = [0; 2 * BODY];
            VolatileMut::from(&mut quote[HEADER..]).copy_from(host::bytes(TRANSFER).read_only());
            quote[changed] ^= 1;
            host::bytes(TRANSFER).copy_from(quote[..].into());
            [size, 0, 0, 0]
        });
        libos_host::quote::get(&[7; 64]).map(|quote| quote.len())
    };
    std::thread::spawn(run).join().unwrap()
}

#[test]
fn another_report_or_a_false_size_is_an_error() {
    assert_eq!(quote(HEADER + BODY, 2000), Ok(2000));
    for changed in [HEADER, HEADER + 64, HEADER + BODY - 1] {
        assert_eq!(quote(changed, 2000), Err(Errno::EIO));
    }
    for size in [0, (HEADER + BODY - 1) as u64, 1 << 20, -11i64 as u64] {
        assert_eq!(quote(HEADER + BODY, size), Err(Errno::EIO));
    }
}
