//! What a socket needs to know of the process that uses it.

use alloc::rc::Rc;
use core::cell::Cell;

use libos_core::kernel_local;
use libos_task::Result;
use libos_vfs::{Credentials, Inode};

libos_abi::plain_data! {
    /// A `struct ucred`.
    #[derive(Debug, PartialEq, Eq)]
    pub struct Identity {
        pub pid: u32,
        pub uid: u32,
        pub gid: u32,
    }
}

impl Identity {
    /// What Linux reports for a message that came without credentials.
    pub(crate) const NOBODY: Self = Self {
        pid: 0,
        uid: 65534,
        gid: 65534,
    };
}

pub trait Caller {
    fn pid(&self) -> u32;

    fn credentials(&self) -> Rc<Credentials>;

    /// Makes an inode of the kind `Socket` at `path`, with `mode` less the umask.
    fn create_socket_inode(&self, path: &[u8], mode: u32) -> Result<Rc<Inode>>;

    fn resolve(&self, path: &[u8]) -> Result<Rc<Inode>>;
}

kernel_local! {
    static IDENTIFY: Cell<fn() -> Identity> = Cell::new(|| Identity::NOBODY);
}

/// `identify` gives the running process, with its real ids. A plain `write` has no [`Caller`], but its
/// receiver may ask who sent it.
pub fn identify_senders_with(identify: fn() -> Identity) {
    IDENTIFY.set(identify);
}

pub(crate) fn sender() -> Identity {
    IDENTIFY.get()()
}
