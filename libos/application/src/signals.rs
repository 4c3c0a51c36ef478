//! The signals that a manifest can take from the host: those that the runner passes on.

use anyhow::{Context, Result};

const NAMES: [(&str, u8); 10] = [
    ("HUP", 1),
    ("INT", 2),
    ("QUIT", 3),
    ("USR1", 10),
    ("USR2", 12),
    ("ALRM", 14),
    ("TERM", 15),
    ("CONT", 18),
    ("TSTP", 20),
    ("WINCH", 28),
];

pub fn number(name: &str) -> Result<u8> {
    let upper = name.to_ascii_uppercase();
    let bare = upper.strip_prefix("SIG").unwrap_or(&upper);
    let found = NAMES.iter().find(|(known, _)| *known == bare);
    found.map(|(_, number)| *number).with_context(|| {
        let names = NAMES.map(|(name, _)| name).join(", ");
        format!("the host cannot send the signal {name:?}, but only {names}")
    })
}

pub fn name(number: u8) -> String {
    let found = NAMES.iter().find(|(_, known)| *known == number);
    found.map_or(number.to_string(), |(name, _)| name.to_string())
}
