//! A real server's event log is many times the emulator's, and its quotes must still fit.

use motte_abi::attestation::QUOTE_FIXED_SIZE;
use motte_verifier::boot::BootChain;
use motte_verifier::event_log::Event;
use motte_verifier::evidence::{PORTABLE_QUOTE_SIZE, Parts};
use motte_verifier::{Evidence, Quote};

const QUOTE: &[u8] = include_bytes!("samples/1/quote.bin");
const EV_NO_ACTION: u32 = 3;
const EV_IPL: u32 = 13;

/// An event with only a SHA-256 digest.
fn event(pcr: u32, kind: u32, data: &[u8]) -> Vec<u8> {
    let words = [pcr, kind, 1].map(u32::to_le_bytes);
    let size = (data.len() as u32).to_le_bytes();
    [
        words.as_flattened(),
        &[0x0b, 0],
        &[pcr as u8; 32],
        &size,
        data,
    ]
    .concat()
}

/// The sample's evidence with more events: as it is, and made portable.
fn with_events(events: &[u8]) -> [Vec<u8>; 2] {
    let sample = Quote::parse(QUOTE).unwrap().evidence;
    let parts = Parts {
        event_log: &[sample.parts.event_log, events].concat(),
        ..sample.parts
    };
    let portable = parts.to_portable_evidence(&sample.launch).unwrap();
    [parts.to_evidence(&sample.launch), portable]
}

/// Returns whether the descriptions are the same too.
fn assert_condensed(events: &[u8]) -> bool {
    let [whole, portable] = with_events(events);
    assert!(QUOTE_FIXED_SIZE + whole.len() > PORTABLE_QUOTE_SIZE);
    assert!(QUOTE_FIXED_SIZE + portable.len() <= PORTABLE_QUOTE_SIZE);
    let [whole, portable] = [&whole, &portable].map(|bytes| Evidence::parse(bytes).unwrap());
    assert_eq!(BootChain::of(&whole.log), BootChain::of(&portable.log));
    assert_eq!(whole.pcr_digest(), portable.pcr_digest());
    let [whole, portable] = [&whole, &portable].map(|evidence| evidence.log.events.iter());
    assert!(
        whole
            .clone()
            .map(Event::step)
            .eq(portable.clone().map(Event::step))
    );
    whole
        .map(Event::description)
        .eq(portable.map(Event::description))
}

#[test]
fn secure_boot_lists_and_device_paths_go_and_descriptions_stay() {
    let events = [
        event(0, EV_NO_ACTION, b"StartupLocality\0\x03"),
        event(7, EV_IPL, &[1; 40_000]),
        event(2, EV_IPL, &[1; 500]).repeat(20),
        event(8, EV_IPL, &[b'x'; 500]).repeat(20),
    ];
    assert!(assert_condensed(&events.concat()));
}

#[test]
fn a_boot_loaders_many_commands_lose_their_descriptions() {
    assert!(!assert_condensed(
        &event(8, EV_IPL, &[b'x'; 50]).repeat(105)
    ));
}

#[test]
fn a_log_that_fits_or_never_can_stays_whole() {
    for count in [0, 200] {
        let [whole, portable] = with_events(&event(8, EV_IPL, b"grub_cmd").repeat(count));
        assert_eq!(whole, portable);
    }
}
