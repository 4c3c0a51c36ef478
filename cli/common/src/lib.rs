//! What the `motte` command, its libraries and the launcher share.

pub mod command_line;
pub mod control;
pub mod efi;
pub mod encryption;
pub mod files;
pub mod installation;
pub mod mode;
pub mod output;
pub mod pem;
pub mod process;
pub mod prometheus;
pub mod region;
pub mod size;
pub mod tools;
pub mod weakness;
