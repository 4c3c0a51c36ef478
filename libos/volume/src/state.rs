//! What a key server pins, so that it notices an older copy of a volume.
//!
//! Counters alone cannot show that: a copy that runs for long enough has larger ones. But each mount has
//! a random id and one history, and a volume remembers where each of its last mounts ended.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use hex::FromHex;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// How many mounts a volume remembers. One that changes nothing does not count.
pub const MAX_MOUNTS: usize = 64;

/// How far one mount has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Point {
    pub mount: [u8; 16],
    /// Of the checkpoint, and in its log.
    pub generation: u64,
    pub position: u64,
}

/// Its text is a line of `/dev/attestation/volumes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub path: String,
    pub id: [u8; 16],
    pub latest: Point,
    pub hash: [u8; 32],
    /// Where the mounts before ended, the newest first.
    pub earlier: Vec<Point>,
}

impl State {
    /// Whether it is the state `pin`, or has grown from that.
    pub fn is_at_or_after(&self, pin: &Self) -> bool {
        let has_reached = |point: &Point| {
            point.mount == pin.latest.mount
                && (point.generation, point.position)
                    >= (pin.latest.generation, pin.latest.position)
        };
        self.id == pin.id && (has_reached(&self.latest) || self.earlier.iter().any(has_reached))
    }

    pub(crate) fn advance(&mut self, point: Point, hash: [u8; 32]) {
        // A new volume has the generation 0.
        if point.mount != self.latest.mount && self.latest.generation > 0 {
            self.earlier.insert(0, self.latest);
            self.earlier.truncate(MAX_MOUNTS - 1);
        }
        (self.latest, self.hash) = (point, hash);
    }

    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(7, ' ');
        let mut field = |name: &str| fields.next()?.strip_prefix(name)?.strip_prefix('=');
        let point = |mount: &str, generation: &str, position: &str| {
            Some(Point {
                mount: FromHex::from_hex(mount).ok()?,
                generation: generation.parse().ok()?,
                position: position.parse().ok()?,
            })
        };
        let earlier = |text: &str| {
            let mut parts = text.splitn(3, ':');
            point(parts.next()?, parts.next()?, parts.next()?)
        };
        Some(Self {
            id: FromHex::from_hex(field("id")?).ok()?,
            latest: point(field("mount")?, field("generation")?, field("position")?)?,
            hash: FromHex::from_hex(field("hash")?).ok()?,
            earlier: (field("earlier")?.split_terminator(',').map(earlier))
                .collect::<Option<_>>()?,
            path: field("path")?.replace("\\012", "\n").replace("\\134", "\\"),
        })
    }
}

impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "id={} mount={} generation={} position={} hash={} earlier=",
            hex::encode(self.id),
            hex::encode(self.latest.mount),
            self.latest.generation,
            self.latest.position,
            hex::encode(self.hash),
        )?;
        for (index, point) in self.earlier.iter().enumerate() {
            let (comma, mount) = (if index > 0 { "," } else { "" }, hex::encode(point.mount));
            let (generation, position) = (point.generation, point.position);
            write!(formatter, "{comma}{mount}:{generation}:{position}")?;
        }
        let path = self.path.replace('\\', "\\134").replace('\n', "\\012");
        write!(formatter, " path={path}")
    }
}

impl FromStr for State {
    type Err = &'static str;

    fn from_str(line: &str) -> Result<Self, Self::Err> {
        Self::parse(line).ok_or("this is not the state of a volume")
    }
}
