//! The line discipline: editing, echo, the keys that make signals, and the processing of output.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use libos_memory::Buffer;
use libos_task::clock::{self, MILLISECOND};
use libos_task::{Errno, Result, scheduler};
use linux_raw_sys::general::{
    ECHO, ECHOCTL, ECHOE, ECHOK, ECHOKE, ECHONL, ICANON, ICRNL, IEXTEN, IGNCR, INLCR, ISIG, ISTRIP,
    IUTF8, IXANY, IXON, NOFLSH, OCRNL, ONLCR, ONOCR, OPOST, TABDLY, VEOF, VEOL, VEOL2, VERASE,
    VINTR, VKILL, VLNEXT, VMIN, VQUIT, VREPRINT, VSTART, VSTOP, VSUSP, VTIME, VWERASE, XTABS,
};

use super::{OUTPUT_CAPACITY, Terminal, Termios};
use crate::signal::Signal;

const INPUT_CAPACITY: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Item {
    Byte(u8),
    /// A read stops here. After Ctrl-D on an empty line, it is all that the line has.
    EndOfLine,
}

#[derive(Default)]
pub struct Input {
    ready: VecDeque<Item>,
    /// The line that is being edited.
    line: Vec<u8>,
    /// After Ctrl-V.
    is_literal: bool,
    /// When VTIME ends the read that waits.
    deadline: Option<u64>,
}

impl Input {
    /// How many more bytes it takes. A line that is too long loses its end instead.
    pub fn room(&self) -> usize {
        INPUT_CAPACITY.saturating_sub(self.ready.len())
    }

    pub fn readable_bytes(&self) -> usize {
        self.ready
            .iter()
            .filter(|&&item| item != Item::EndOfLine)
            .count()
    }

    pub fn is_readable(&self, settings: &Termios) -> bool {
        let is_counted = !settings.has_local(ICANON) && settings.characters[VTIME as usize] == 0;
        self.ready.len()
            >= if is_counted {
                settings.characters[VMIN as usize].max(1).into()
            } else {
                1
            }
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    fn end_line(&mut self) {
        self.ready
            .extend(self.line.drain(..).map(Item::Byte).chain([Item::EndOfLine]));
    }

    pub fn change_mode(&mut self, is_canonical: bool) {
        self.ready.retain(|&item| item != Item::EndOfLine);
        self.ready.extend(self.line.drain(..).map(Item::Byte));
        if is_canonical && !self.ready.is_empty() {
            self.end_line();
        }
    }

    /// Whether a read outside canonical mode has what VMIN and VTIME ask for.
    fn is_satisfied(&mut self, settings: &Termios, wanted: usize) -> bool {
        let (least, time) = (
            usize::from(settings.characters[VMIN as usize]),
            u64::from(settings.characters[VTIME as usize]),
        );
        if self.ready.len() >= least.max(1).min(wanted) || (least, time) == (0, 0) {
            return true;
        }
        if time == 0 || (least > 0 && self.ready.is_empty()) {
            return false;
        }
        let deadline = *self
            .deadline
            .get_or_insert_with(|| clock::after(time * 100 * MILLISECOND));
        scheduler::current().inspect(|task| task.wake_at(deadline));
        deadline <= clock::monotonic()
    }

    pub fn read(&mut self, settings: &Termios, buffer: &mut Buffer) -> Result {
        let is_ready = if settings.has_local(ICANON) {
            !self.ready.is_empty()
        } else {
            self.is_satisfied(settings, buffer.remaining())
        };
        if !is_ready {
            return Err(Errno::EAGAIN);
        }
        self.deadline = None;
        let as_byte = |item: &Item| {
            if let Item::Byte(byte) = item {
                Some(*byte)
            } else {
                None
            }
        };
        let bytes: Vec<u8> = self
            .ready
            .iter()
            .map_while(as_byte)
            .take(buffer.remaining())
            .collect();
        self.ready.drain(..buffer.put_bytes(&bytes)?);
        self.ready.pop_front_if(|item| *item == Item::EndOfLine);
        Ok(())
    }
}

fn is_shown_as_control(settings: &Termios, byte: u8) -> bool {
    settings.has_local(ECHOCTL) && byte.is_ascii_control() && byte != b'\t' && byte != b'\n'
}

fn is_continuation(settings: &Termios, byte: u8) -> bool {
    settings.has_input(IUTF8) && byte & 0xc0 == 0x80
}

impl Terminal {
    pub(super) fn put_output(&self, bytes: &[u8]) {
        let (mut output, settings) = (self.output.borrow_mut(), self.settings.get());
        let has = |flag: u32| settings.output & flag != 0;
        if !has(OPOST) {
            return output.extend(bytes);
        }
        for &byte in bytes {
            let column = self.column.get();
            let (bytes, column): (&[u8], _) = match byte {
                b'\n' if has(ONLCR) => (b"\r\n", 0),
                b'\r' if has(ONOCR) && column == 0 => (b"", 0),
                b'\r' if has(OCRNL) => (b"\n", column),
                b'\r' => (b"\r", 0),
                b'\t' if settings.output & TABDLY == XTABS => {
                    (&b"        "[column % 8..], column + 8 - column % 8)
                }
                b'\t' => (b"\t", column + 8 - column % 8),
                b'\x08' => (b"\x08", column.saturating_sub(1)),
                _ => (
                    &[byte],
                    column
                        + usize::from(
                            !byte.is_ascii_control() && !is_continuation(&settings, byte),
                        ),
                ),
            };
            output.extend(bytes);
            self.column.set(column);
        }
    }

    /// It is lost if nobody reads the output.
    fn put_echo(&self, bytes: &[u8]) {
        if self.output.borrow().len() < 2 * OUTPUT_CAPACITY {
            self.put_output(bytes);
        }
    }

    fn echo(&self, settings: &Termios, byte: u8) {
        match settings.has_local(ECHO) {
            true if is_shown_as_control(settings, byte) => self.put_echo(&[b'^', byte ^ 0x40]),
            true => self.put_echo(&[byte]),
            false if byte == b'\n' && settings.has_local(ECHONL) && settings.has_local(ICANON) => {
                self.put_echo(b"\n")
            }
            false => {}
        }
    }

    /// Takes back the last character.
    fn erase(&self, settings: &Termios, line: &mut Vec<u8>) {
        while line
            .pop_if(|byte| is_continuation(settings, *byte))
            .is_some()
        {}
        if let Some(byte) = line.pop().filter(|_| settings.has_local(ECHO)) {
            (0..1 + usize::from(is_shown_as_control(settings, byte)))
                .for_each(|_| self.put_echo(b"\x08 \x08"));
        }
    }

    fn edit(&self, settings: &Termios, input: &mut Input, byte: u8) {
        let (is, is_extended) = (
            |index: u32| settings.is(index, byte),
            settings.has_local(IEXTEN),
        );
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
        if is(VERASE) && settings.has_local(ECHOE) {
            self.erase(settings, &mut input.line);
        } else if is(VERASE) {
            input.line.pop().inspect(|_| self.echo(settings, byte));
        } else if is(VWERASE) && is_extended {
            for erases_word in [false, true] {
                while input
                    .line
                    .last()
                    .is_some_and(|last| is_word(last) == erases_word)
                {
                    self.erase(settings, &mut input.line);
                }
            }
        } else if is(VKILL) && settings.has_local(ECHOKE) {
            while !input.line.is_empty() {
                self.erase(settings, &mut input.line);
            }
        } else if is(VKILL) {
            input.line.clear();
            [byte, b'\n']
                .iter()
                .take(1 + usize::from(settings.has_local(ECHOK)))
                .for_each(|&byte| self.echo(settings, byte));
        } else if is(VLNEXT) && is_extended {
            input.is_literal = true;
        } else if is(VREPRINT) && is_extended {
            [byte, b'\n']
                .iter()
                .chain(&input.line)
                .for_each(|&byte| self.echo(settings, byte));
        } else if is(VEOF) {
            input.end_line();
        } else if byte == b'\n' || is(VEOL) || is(VEOL2) {
            self.echo(settings, byte);
            input.line.push(byte);
            input.end_line();
        } else {
            self.append(settings, input, byte);
        }
    }

    fn append(&self, settings: &Termios, input: &mut Input, byte: u8) {
        self.echo(settings, byte);
        if input.line.len() < INPUT_CAPACITY - 1 {
            input.line.push(byte);
        }
    }

    /// For a byte that the user has typed.
    pub(super) fn put_input(&self, byte: u8) {
        let (settings, mut input) = (self.settings.get(), self.input.borrow_mut());
        let byte = if settings.has_input(ISTRIP) {
            byte & 0x7f
        } else {
            byte
        };
        if core::mem::take(&mut input.is_literal) {
            return self.append(&settings, &mut input, byte);
        }
        if settings.has_input(IXON) && (settings.is(VSTOP, byte) || settings.is(VSTART, byte)) {
            return self.is_stopped.set(!settings.is(VSTART, byte));
        }
        let mut keys = [
            (VINTR, Signal::INT),
            (VQUIT, Signal::QUIT),
            (VSUSP, Signal::TSTP),
        ]
        .into_iter();
        let signal = keys.find(|(index, _)| settings.has_local(ISIG) && settings.is(*index, byte));
        if settings.has_input(IXON) && (signal.is_some() || settings.has_input(IXANY)) {
            self.is_stopped.set(false);
        }
        if let Some((_, signal)) = signal {
            if !settings.has_local(NOFLSH) {
                input.clear();
            }
            self.echo(&settings, byte);
            return self.signal_foreground(signal);
        }
        let byte = match byte {
            b'\r' if settings.has_input(IGNCR) => return,
            b'\r' if settings.has_input(ICRNL) => b'\n',
            b'\n' if settings.has_input(INLCR) => b'\r',
            _ => byte,
        };
        if settings.has_local(ICANON) {
            return self.edit(&settings, &mut input, byte);
        }
        self.echo(&settings, byte);
        input.ready.push_back(Item::Byte(byte));
        input.deadline = None;
    }
}
