//! Who may replace the pins. The agent's tests have the volumes' side.

use std::time::Duration;

use motte_key_protocol::pins::{LEASE, Pins, Record, Stage, Update};
use motte_key_protocol::{Answer, decode, encode};

const START: Duration = Duration::ZERO;

fn pins(state: &str) -> Pins {
    [("/data".into(), state.into())].into()
}

fn send(
    record: &mut Record,
    (instance, sequence): (u8, u64),
    stage: Stage,
    state: &str,
    now: Duration,
) -> &'static str {
    let update = Update {
        instance: [instance; 16],
        sequence,
        stage,
        pins: pins(state),
    };
    match record.update(decode(&encode(&update)).unwrap(), now) {
        Answer::Updated => "updated",
        Answer::Busy => "busy",
        _ => "refused",
    }
}

/// Instance 1 runs, and has pinned `a`.
fn running() -> Record {
    let (mut record, stage) = (Record::default(), Stage::Starting(Pins::new()));
    assert_eq!(send(&mut record, (1, 1), stage, "a", START), "updated");
    record
}

fn start_second(record: &mut Record, checked: &str, now: Duration) -> &'static str {
    send(record, (2, 1), Stage::Starting(pins(checked)), checked, now)
}

#[test]
fn a_second_instance_waits_for_the_lease_and_then_ends_the_first() {
    let record = &mut running();
    assert_eq!(start_second(record, "a", LEASE / 2), "busy");
    assert_eq!(send(record, (1, 2), Stage::Running, "a", LEASE), "updated");
    assert_eq!(start_second(record, "a", LEASE), "busy");
    assert_eq!(start_second(record, "a", 2 * LEASE), "updated");
    for stage in [Stage::Running, Stage::Ended] {
        assert_eq!(send(record, (1, 3), stage, "b", 9 * LEASE), "refused");
    }
    assert_eq!(*record.pins(), pins("a"));
}

#[test]
fn a_start_counts_only_against_the_latest_pins() {
    let record = &mut running();
    assert_eq!(send(record, (1, 2), Stage::Ended, "b", START), "updated");
    assert_eq!(start_second(record, "a", 9 * LEASE), "busy");
    assert_eq!(start_second(record, "b", START), "updated");
}

#[test]
fn an_update_that_was_held_back_does_not_lower_the_pin() {
    let record = &mut running();
    assert_eq!(send(record, (1, 3), Stage::Running, "c", START), "updated");
    assert_eq!(send(record, (1, 2), Stage::Running, "b", START), "refused");
    assert_eq!(*record.pins(), pins("c"));
}

#[test]
fn the_holder_and_its_lease_outlive_the_service() {
    let record = &mut decode(&encode(&running())).unwrap();
    assert_eq!(start_second(record, "a", START), "busy");
    assert_eq!(send(record, (1, 2), Stage::Running, "b", START), "updated");
}

#[test]
fn a_reset_ends_the_holder_and_admits_any_volume() {
    let record = &mut running();
    assert!(!record.reset("/other"));
    assert_eq!(send(record, (1, 2), Stage::Running, "b", START), "updated");
    assert!(record.reset("/data"));
    assert_eq!(send(record, (1, 3), Stage::Running, "c", START), "refused");
    let stage = Stage::Starting(Pins::new());
    assert_eq!(send(record, (2, 1), stage.clone(), "new", START), "busy");
    assert_eq!(send(record, (2, 2), stage, "new", START + LEASE), "updated");
}

#[test]
fn the_stored_form_stays() {
    let stored = format!(
        "01000000050000002f64617461010000006101{}01",
        "01".repeat(16)
    );
    assert_eq!(encode(&running()), stored);
}
