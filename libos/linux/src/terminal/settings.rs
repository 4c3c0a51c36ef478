//! A terminal's modes and size.

use linux_raw_sys::general::{
    B38400, CREAD, CS8, ECHO, ECHOCTL, ECHOE, ECHOK, ECHOKE, ICANON, ICRNL, IEXTEN, ISIG, IXON,
    ONLCR, OPOST,
};

libos_abi::plain_data! {
    /// The kernel's `termios`.
    pub struct Termios {
        pub input: u32,
        pub output: u32,
        pub control: u32,
        pub local: u32,
        pub discipline: u8,
        pub characters: [u8; 19],
    }

    /// The older `termio`, with the low halves of the flags and the first characters.
    pub struct Termio {
        flags: [u16; 4],
        discipline: u8,
        characters: [u8; 8],
        padding: u8,
    }

    /// A `winsize`.
    #[derive(Default, PartialEq, Eq)]
    pub struct Window {
        rows: u16,
        columns: u16,
        pixels: [u16; 2],
    }
}

impl Termios {
    pub const DEFAULT: Self = Self {
        input: ICRNL | IXON,
        output: OPOST | ONLCR,
        control: B38400 | CS8 | CREAD,
        local: ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
        discipline: 0,
        characters: *b"\x03\x1c\x7f\x15\x04\0\x01\0\x11\x13\x1a\0\x12\x0f\x17\x16\0\0\0",
    };

    pub fn to_termio(self) -> Termio {
        Termio {
            flags: [self.input, self.output, self.control, self.local].map(|flags| flags as u16),
            discipline: self.discipline,
            characters: core::array::from_fn(|index| self.characters[index]),
            padding: 0,
        }
    }

    pub fn with_termio(mut self, termio: Termio) -> Self {
        let all = [
            &mut self.input,
            &mut self.output,
            &mut self.control,
            &mut self.local,
        ];
        for (flags, low) in all.into_iter().zip(termio.flags) {
            *flags = *flags & !0xffff | u32::from(low);
        }
        self.discipline = termio.discipline;
        self.characters[..8].copy_from_slice(&termio.characters);
        self
    }

    pub fn has_input(&self, flag: u32) -> bool {
        self.input & flag != 0
    }

    pub fn has_local(&self, flag: u32) -> bool {
        self.local & flag != 0
    }

    /// Whether `byte` is the control character with this index. Zero disables one.
    pub fn is(&self, index: u32, byte: u8) -> bool {
        byte != 0 && self.characters[index as usize] == byte
    }
}

impl Window {
    pub fn new(rows: u16, columns: u16) -> Self {
        Self {
            rows,
            columns,
            pixels: [0; 2],
        }
    }
}
