//! Pins: the latest states of an application's volumes that its key service has heard of.
//!
//! The service does not read them. An instance that starts fetches them, checks that its volumes are at
//! or after them, and replaces them by compare-and-swap. From then on it alone can advance them, until
//! another instance has done the same. A state is pinned only once it is durable, so after any crash the
//! true volume is still at or after its pin.
//!
//! None of that needs a clock. The lease does, but only decides which of two instances has to give way.

use alloc::collections::BTreeMap;
use alloc::string::String;
use core::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::Answer;

/// For this long after an instance's last update, no other can start.
pub const LEASE: Duration = Duration::from_secs(30);
/// An instance ends itself this long after it sent its last update that was stored, and so within its lease.
pub const MAX_OUTAGE: Duration = Duration::from_secs(25);

/// For each volume's path, its line from `/dev/attestation/volumes`.
pub type Pins = BTreeMap<String, String>;

/// Random, and new at each start.
pub type InstanceId = [u8; 16];

#[derive(Clone, BorshSerialize, BorshDeserialize)]
pub struct Update {
    pub instance: InstanceId,
    /// It grows with each update, because the host can hold one back and deliver it after a later one.
    pub sequence: u64,
    pub stage: Stage,
    pub pins: Pins,
}

#[derive(Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Stage {
    /// With all the pins that the service had, against which the instance has checked its volumes.
    Starting(Pins),
    Running,
    /// It gives up the lease.
    Ended,
}

/// What a service keeps of one application. It must store the encoding before it answers an update.
#[derive(Clone, Default, BorshSerialize, BorshDeserialize)]
pub struct Record {
    pins: Pins,
    holder: Option<InstanceId>,
    is_leased: bool,
    /// No connection outlives the service, so neither does an update that was held back.
    #[borsh(skip)]
    sequence: u64,
    /// Since the service's start.
    #[borsh(skip)]
    renewed_at: Duration,
}

impl Record {
    pub fn pins(&self) -> &Pins {
        &self.pins
    }

    /// `now` counts from the service's start.
    pub fn update(&mut self, update: Update, now: Duration) -> Answer {
        if self.holder != Some(update.instance) {
            let Stage::Starting(checked) = &update.stage else {
                return Answer::Refused(
                    "another instance has taken over, or a pin was reset".into(),
                );
            };
            let is_leased = self.is_leased && now.saturating_sub(self.renewed_at) < LEASE;
            if is_leased || *checked != self.pins {
                return Answer::Busy;
            }
        } else if update.sequence <= self.sequence {
            return Answer::Refused("the update is out of date".into());
        }
        // The pin of a volume that this version lacks stays, for a version that has it again.
        self.pins.extend(update.pins);
        (self.holder, self.sequence) = (Some(update.instance), update.sequence);
        (self.is_leased, self.renewed_at) = (update.stage != Stage::Ended, now);
        Answer::Updated
    }

    /// The next instance pins whichever volume it has at `path`. One that is running is refused.
    pub fn reset(&mut self, path: &str) -> bool {
        let was_pinned = self.pins.remove(path).is_some();
        if was_pinned {
            // Its lease stays, since it may not hear of this.
            self.holder = None;
        }
        was_pinned
    }
}
