//! The terminal of an interactive session. It is raw, since the line discipline is the kernel's.
//!
//! All of this is safe in a signal handler.

use std::io::IsTerminal;

use rustix::process::getpgrp;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr};

pub struct Terminal {
    original: Termios,
}

/// In the background, the terminal's settings are another job's.
fn is_in_foreground() -> bool {
    tcgetpgrp(stdin()) == Ok(getpgrp())
}

fn apply(settings: &Termios) {
    if is_in_foreground() {
        let _ = tcsetattr(stdin(), OptionalActions::Now, settings);
    }
}

/// Rows in the upper half and columns in the lower, or 0 without a terminal.
pub fn window() -> u32 {
    let size = [stdout(), stderr(), stdin()]
        .into_iter()
        .find_map(|stream| tcgetwinsize(stream).ok());
    size.map_or(0, |size| {
        u32::from(size.ws_row) << 16 | u32::from(size.ws_col)
    })
}

impl Terminal {
    pub fn in_foreground() -> Option<Self> {
        let original = tcgetattr(stdin()).ok()?;
        (stdout().is_terminal() && is_in_foreground()).then_some(Self { original })
    }

    pub fn make_raw(&self) {
        let mut settings = self.original.clone();
        settings.make_raw();
        apply(&settings);
    }

    pub fn restore(&self) {
        apply(&self.original);
    }
}
