//! The builder and the reader, against each other and against the tools that users have.

mod archives;
mod common;
mod containers;
mod folders;
mod hostile;
mod reader;
