//! Errors of work that is repeated for ever.

use anyhow::Result;

/// The last error, so that one which persists is logged once.
#[derive(Default)]
pub struct Problem(Option<String>);

impl Problem {
    pub fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        let text = result.as_ref().err().map(|error| format!("{error:#}"));
        match (&self.0, &text) {
            (before, Some(now)) if *before != text => eprintln!("error: {now}"),
            (Some(before), None) => eprintln!("resolved: {before}"),
            _ => {}
        }
        self.0 = text;
        result.ok()
    }
}
