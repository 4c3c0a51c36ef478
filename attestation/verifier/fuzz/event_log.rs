//! Any bytes give a log or an error, and no description can end a policy's comment.
#![no_main]

use motte_verifier::boot::BootChain;
use motte_verifier::event_log::EventLog;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(log) = EventLog::parse(bytes) {
        BootChain::of(&log).pcr_values();
        assert!(
            log.events
                .iter()
                .all(|event| !event.description().contains(char::is_control))
        );
    }
});
