//! A request or an answer is one line of words. An answer is `ok VALUE` or `error REASON`.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use motte_tls::Transport;

/// A policy of half this size fits, in hexadecimal.
pub const LONGEST: usize = 256 << 10;

pub type Result<T> = core::result::Result<T, String>;

pub fn text(error: impl ToString) -> String {
    error.to_string()
}

pub fn read(stream: &mut impl Transport) -> Result<String> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while line.len() <= LONGEST {
        match (stream.receive(&mut byte).map_err(text)?, byte) {
            (0, _) => return Err("the connection ended within a line".into()),
            (_, [b'\n']) => return String::from_utf8(line).map_err(text),
            _ => line.extend(byte),
        }
    }
    Err(format!("a line is longer than {LONGEST} bytes"))
}

pub fn write(stream: &mut impl Transport, line: &str) -> Result<()> {
    stream.send(format!("{line}\n").as_bytes()).map_err(text)
}

pub fn answer(outcome: Result<String>) -> String {
    match outcome {
        Ok(value) => format!("ok {value}"),
        Err(reason) => format!("error {}", reason.replace('\n', " ")),
    }
}

pub fn outcome(answer: &str) -> Result<String> {
    let value = answer.strip_prefix("ok ").map(String::from);
    value.ok_or_else(|| answer.strip_prefix("error ").unwrap_or(answer).into())
}
