//! Volumes on a host in memory, which crashes, fills up and lies.

mod costs;
mod crashes;
mod full_disk;
mod host;
mod keys;
mod model;
mod operations;
mod sample;
mod tampering;
