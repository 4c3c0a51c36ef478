//! An enclave as the first release signed it: `enclave.c` with `every-element.xml`. Every later
//! release must load it as the same pages. Never regenerate the file; add one for a new version.

use motte_image::Enclave;
use motte_sign::config::Config;
use motte_sign::{Allowances, Unsigned};

use crate::configuration::EVERY_ELEMENT;

pub const SAMPLE: &[u8] = include_bytes!("../data/version-1.signed.so");

#[test]
fn version_1_gives_the_pages_that_were_signed() {
    let enclave = Enclave::parse(SAMPLE).unwrap();
    assert_eq!(enclave.measure(), enclave.sigstruct().enclave_hash);
    assert!(!enclave.is_simulation());

    let runs: Vec<_> = enclave.runs().collect();
    let shapes = runs
        .iter()
        .map(|run| (run.offset, run.size, run.secinfo_flags, run.measured));
    let up_to_first_thread = [
        (0x0, 0x1000, 0x205, true),
        (0x1000, 0x1000, 0x203, true),
        (0x2000, 0x3000, 0x203, true),
        (0x15000, 0x9000, 0x203, false),
        (0x2e000, 0x5000, 0x207, false),
        (0x43000, 0x4000, 0x203, false),
        (0x57000, 0x3000, 0x203, true),
        (0x5a000, 0x1000, 0x100, true),
        (0x5b000, 0x6000, 0x203, true),
    ];
    assert_eq!(shapes.take(9).collect::<Vec<_>>(), up_to_first_thread);
    assert_eq!(runs.len(), 9 + 2 * 4);

    let layout = enclave.layout();
    assert!(layout.threads.tcs_offsets().eq([0x5a000, 0x88000, 0xb6000]));
    assert_eq!(
        (layout.enclave_size, layout.marshal_buffer_size),
        (1 << 20, 0x8000)
    );
    assert_eq!((layout.tcs_policy, layout.desired_misc_select), (0, 1));
    assert_eq!((layout.tls.image.size, layout.tls.size), (4, 5120));
}

/// Data sealed to MRENCLAVE would be lost if a newer signer placed the same file differently.
#[test]
fn signing_version_1_again_keeps_its_measurement() {
    let (config, _) = Config::parse(EVERY_ELEMENT.as_bytes()).unwrap();
    let allow = Allowances {
        already_signed: true,
        ..Allowances::default()
    };
    let again = Unsigned::new(SAMPLE, &config, allow).unwrap();
    let signed = Enclave::parse(SAMPLE).unwrap();
    assert_eq!(again.pages.measure(), signed.sigstruct().enclave_hash);
}
