//! This instance's side of the volumes' pins. `motte_key_protocol::pins` has the idea.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use libos_volume::State;
use motte_key_protocol::pins::{InstanceId, LEASE, Pins, Stage, Update};
use motte_key_protocol::{Answer, Request};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::device::parse_state;
use crate::key_service::{Service, unexpected};

/// Between two updates.
pub const INTERVAL: Duration = Duration::from_secs(1);
/// Enough for the lease of an instance that has just crashed to run out.
const ATTEMPTS_TO_START: u64 = LEASE.as_secs() / INTERVAL.as_secs() + 3;

pub struct Instance {
    id: InstanceId,
    sequence: u64,
    /// Of the latest update.
    pub sent_at: Instant,
}

fn check(volume: &State, pin: &State) -> Result<()> {
    let path = &volume.path;
    ensure!(
        volume.id == pin.id,
        "the volume {path} is not the one that is pinned: it is new, or another"
    );
    ensure!(
        volume.is_at_or_after(pin),
        "the volume {path} is an older or diverged copy: it is at generation {} and position {}, \
         and its pin at {} and {}",
        volume.latest.generation,
        volume.latest.position,
        pin.latest.generation,
        pin.latest.position
    );
    Ok(())
}

impl Instance {
    /// Succeeds once the service has pinned these states, and takes updates from this instance alone.
    pub fn start(
        service: &impl Service,
        volumes: &[State],
        mut sleep: impl FnMut(Duration),
    ) -> Result<Self> {
        let mut instance = Self {
            id: [0; _],
            sequence: 0,
            sent_at: Instant::now(),
        };
        getrandom(&mut instance.id, GetRandomFlags::empty())?;
        for _ in 0..ATTEMPTS_TO_START {
            let pins = match service.ask(Request::Pins)? {
                Answer::Pins(pins) => pins,
                other => return Err(unexpected(other)),
            };
            for volume in volumes {
                if let Some(pin) = pins.get(&volume.path) {
                    check(volume, &parse_state(pin)?)?;
                }
            }
            match instance.update(service, Stage::Starting(pins), volumes)? {
                Answer::Updated => return Ok(instance),
                Answer::Busy => sleep(INTERVAL),
                other => return Err(unexpected(other)),
            }
        }
        bail!("another instance of the application is running")
    }

    pub fn update(
        &mut self,
        service: &impl Service,
        stage: Stage,
        volumes: &[State],
    ) -> Result<Answer> {
        let pin = |volume: &State| {
            // Only the volume needs its history.
            let state = State {
                earlier: Vec::new(),
                ..volume.clone()
            };
            (volume.path.clone(), state.to_string())
        };
        (self.sequence, self.sent_at) = (self.sequence + 1, Instant::now());
        service.ask(Request::Update(Update {
            instance: self.id,
            sequence: self.sequence,
            stage,
            pins: Pins::from_iter(volumes.iter().map(pin)),
        }))
    }
}

#[cfg(test)]
mod tests;
