//! `motte build` and `motte inspect`.
//!
//! The user's [`settings`] and the image's own configuration become a manifest. [`build`] writes that with
//! the kernel and the root image into one signed file, and [`inspect`] checks such a file and describes it.

#![forbid(unsafe_code)]

pub mod build;
mod identity;
pub mod inspect;
mod localhost;
mod manifest;
mod paths;
mod progress;
pub mod root_image;
mod settings;
mod signals;
mod user;
