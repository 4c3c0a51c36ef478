//! The EDL compiler. [`Interface::load`] reads and checks a file with all that it imports, and
//! [`generate`] turns the result into C. `docs/edl.md` describes the language.
#![forbid(unsafe_code)]

mod ast;
mod check;
mod emit;
mod error;
mod imports;
mod interface;
mod lexer;
mod limits;
mod parser;
mod preprocess;

pub use emit::{GeneratedFile, Options, Side, generate};
pub use error::{Error, Result};
pub use interface::Interface;
