//! Why a monitor failed, for the next one to log.

use core::fmt::{self, Display, Write};
use core::sync::atomic::Ordering::Relaxed;

use motte_hal::Machine;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Logs why the last monitor failed, if the reset has left that in RAM.
pub fn recall(machine: &Machine) {
    let place = &machine.epc_frames()[0];
    let words: [u64; Note::WORDS] = core::array::from_fn(|index| place[index].swap(0, Relaxed));
    let note: Note = zerocopy::transmute!(words);
    if note.tag == Note::TAG {
        log::error!("before this launch, the monitor failed: {note}");
    }
}

/// A line of printable ASCII, which waits at the start of the EPC for the next launch.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Note {
    tag: [u8; 8],
    length: u64,
    text: [u8; 240],
}

impl Note {
    const TAG: [u8; 8] = *b"MOTTE-F1";
    const WORDS: usize = size_of::<Self>() / 8;

    pub fn of(reason: &dyn Display) -> Self {
        let mut note = Self {
            tag: Self::TAG,
            length: 0,
            text: [0; _],
        };
        // What does not fit is left out.
        let _ = write!(note, "{reason}");
        note
    }

    pub fn leave(&self, machine: &Machine) {
        let words: [u64; Self::WORDS] = zerocopy::transmute!(*self);
        for (place, word) in machine.epc_frames()[0].iter().zip(words) {
            place.store(word, Relaxed);
        }
    }
}

impl Write for Note {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.text.iter_mut().skip(self.length as usize);
        for (place, byte) in room.zip(text.bytes()) {
            *place = byte;
            self.length += 1;
        }
        Ok(())
    }
}

/// Anyone may have written a recalled note.
impl Display for Note {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let printable = |&byte: &u8| if byte.is_ascii_graphic() { byte } else { b' ' };
        let mut bytes = self.text.iter().take(self.length as usize).map(printable);
        bytes.try_for_each(|byte| formatter.write_char(byte.into()))
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::string::ToString;

    use super::*;

    #[test]
    fn a_note_is_one_plain_line_that_fits() {
        assert_eq!(Note::of(&"a\n\x1b[2Jb").to_string(), "a  [2Jb");
        let mut note = Note::of(&"x".repeat(1000));
        note.length = u64::MAX;
        assert_eq!(note.to_string(), "x".repeat(note.text.len()));
    }
}
