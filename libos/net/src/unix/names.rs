//! The names of sockets: paths, and the abstract namespace.

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::RefCell;

use libos_core::{cpu, kernel_local};
use libos_task::{Errno, Result, ensure};
use libos_vfs::{Content, Permission};
use linux_raw_sys::net::AF_UNIX;

use super::Unix;
use crate::options::Setting;
use crate::{Caller, Type};

const FAMILY: [u8; 2] = (AF_UNIX as u16).to_ne_bytes();
const MAX_LENGTH: usize = 108;
/// An automatic name has five hexadecimal digits.
const AUTOMATIC_NAMES: u64 = 1 << 20;

/// An abstract one starts with a zero. A path has none, not even at its end.
pub type Name = Rc<[u8]>;

kernel_local! {
    /// Each type of socket has its own names.
    static ABSTRACT: RefCell<BTreeMap<(Type, Name), Weak<Unix>>> = RefCell::new(BTreeMap::new());
}

/// It is empty if the address is only a family.
fn parse(address: &[u8]) -> Result<&[u8]> {
    match address
        .strip_prefix(&FAMILY)
        .filter(|name| name.len() <= MAX_LENGTH)
        .ok_or(Errno::EINVAL)?
    {
        name @ [0, ..] => Ok(name),
        path => Ok(path.split(|&byte| byte == 0).next().unwrap_or(path)),
    }
}

pub fn encode(name: Option<&Name>) -> Vec<u8> {
    match name.map_or(&[][..], |name| name) {
        path @ [1..=u8::MAX, ..] => [&FAMILY, path, &[0]].concat(),
        name => [&FAMILY, name].concat(),
    }
}

impl Unix {
    fn take_abstract_name(&self, name: &[u8]) -> Result {
        let (key, mut names) = ((self.common.kind, Name::from(name)), ABSTRACT.borrow_mut());
        ensure(!names.contains_key(&key), Errno::EADDRINUSE)?;
        self.name.get_or_init(|| key.1.clone());
        names.insert(key, self.this.clone());
        Ok(())
    }

    fn autobind(&self) -> Result {
        if self.name.get().is_some() {
            return Ok(());
        }
        let start = cpu::random() % AUTOMATIC_NAMES;
        let mut names = (start..start + AUTOMATIC_NAMES)
            .map(|number| alloc::format!("\0{:05x}", number % AUTOMATIC_NAMES));
        ensure(
            names.any(|name| self.take_abstract_name(name.as_bytes()).is_ok()),
            Errno::ENOSPC,
        )
    }

    /// As on Linux, SO_PASSCRED gives a socket a name when it first connects or sends a datagram.
    pub(super) fn autobind_for_credentials(&self) -> Result {
        if self.common.options.has(Setting::PassCredentials) {
            self.autobind()
        } else {
            Ok(())
        }
    }

    pub(super) fn take_name(&self, address: &[u8], caller: &dyn Caller) -> Result {
        let name = parse(address)?;
        match name {
            [] => self.autobind(),
            _ if self.name.get().is_some() => Err(Errno::EINVAL),
            [0, ..] => self.take_abstract_name(name),
            path => {
                let mode = self
                    .inode
                    .get()
                    .map_or(0o777, |inode| inode.attributes().mode & 0o7777);
                let inode = caller.create_socket_inode(path, mode);
                let inode = inode.map_err(|error| {
                    if error == Errno::EEXIST {
                        Errno::EADDRINUSE
                    } else {
                        error
                    }
                })?;
                if let Content::Socket(bound) = &inode.content {
                    bound.replace(Some(self.this.clone()));
                }
                self.name.get_or_init(|| path.into());
                Ok(())
            }
        }
    }

    /// A connection has its listener's name, but does not hold it.
    pub(super) fn release_name(&self) {
        if let Some(name) = self.name.get() {
            let (key, mut names) = ((self.common.kind, name.clone()), ABSTRACT.borrow_mut());
            if names
                .get(&key)
                .is_some_and(|holder| holder.ptr_eq(&self.this))
            {
                names.remove(&key);
            }
        }
    }

    /// The socket of the same type that has this address.
    pub(super) fn find(&self, address: &[u8], caller: &dyn Caller) -> Result<Rc<Self>> {
        let found = match parse(address)? {
            [] => return Err(Errno::EINVAL),
            name @ [0, ..] => ABSTRACT
                .borrow()
                .get(&(self.common.kind, name.into()))
                .and_then(Weak::upgrade),
            path => {
                let inode = caller.resolve(path)?;
                inode.check(&caller.credentials(), Permission::WRITE)?;
                match &inode.content {
                    Content::Socket(bound) => bound
                        .borrow()
                        .as_ref()
                        .and_then(|socket| socket.upgrade()?.downcast().ok()),
                    _ => None,
                }
            }
        };
        let found: Rc<Self> = found
            .filter(|socket| !socket.is_closed.get())
            .ok_or(Errno::ECONNREFUSED)?;
        ensure(found.common.kind == self.common.kind, Errno::EPROTOTYPE).map(|()| found)
    }
}
