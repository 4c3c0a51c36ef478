#![no_main]

#[path = "../tests/rules/random/mod.rs"]
mod random;
#[allow(dead_code)]
#[path = "../tests/rules/rig.rs"]
mod rig;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| random::play(bytes, true, None));
