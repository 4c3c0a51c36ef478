//! Shows on stderr how far a build has come: on a terminal in one line, and else in a line for each stage.

use std::io::{IsTerminal, Write, stderr};

use libos_image_builder::Progress;

#[derive(Default)]
pub struct ProgressLine {
    shown: Option<(&'static str, Option<u64>)>,
}

const ERASE_LINE: &str = "\r\x1b[K";

impl ProgressLine {
    pub fn show(&mut self, Progress { stage, done, total }: Progress) {
        let percent = done.saturating_mul(100).checked_div(total);
        let text = match self.shown.replace((stage, percent)) {
            Some(shown) if shown == (stage, percent) => return,
            _ if stderr().is_terminal() => {
                let percent = percent.map(|percent| format!(": {percent}%"));
                format!("{ERASE_LINE}{stage}{}", percent.unwrap_or_default())
            }
            Some((shown, _)) if shown == stage => return,
            _ => format!("{stage}\n"),
        };
        let _ = stderr().write_all(text.as_bytes());
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if self.shown.is_some() && stderr().is_terminal() {
            let _ = stderr().write_all(ERASE_LINE.as_bytes());
        }
    }
}
