//! No bytes panic the verifier, and none is accepted unless it says what the sample says.
#![no_main]

use std::sync::LazyLock;

use motte_verifier::{Policy, Quote, verify};

const SAMPLE: &[u8] = include_bytes!("../tests/samples/1/quote.bin");
static POLICY: LazyLock<Policy> =
    LazyLock::new(|| Policy::parse(include_bytes!("../tests/samples/1/policy.toml")).unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(quote) = Quote::parse(bytes)
        && verify(&quote, &POLICY, None).is_accepted()
    {
        let sample = Quote::parse(SAMPLE).unwrap();
        assert!(quote.signed == sample.signed && quote.evidence.bytes == sample.evidence.bytes);
    }
});
