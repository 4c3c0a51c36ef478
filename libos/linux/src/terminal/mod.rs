//! Terminals.
//!
//! A [`Terminal`] has a line discipline, and on its far side either a pseudo-terminal's master or the
//! runner's raw terminal. Programs use its slave.

mod discipline;
mod host;
mod ioctl;
mod job_control;
mod master;
mod settings;
mod slave;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::{Rc, Weak};
use alloc::string::ToString;
use core::cell::{Cell, OnceCell, RefCell};

use libos_core::kernel_local;
use libos_task::{Errno, Events, Result, WaitQueue};
use libos_vfs::{Attributes, Content, Inode, Kind};

pub use master::open_master;
pub use settings::{Termios, Window};
pub use slave::{open_controlling, open_slave};

use crate::fs::{device_number, pseudo_terminals};
use crate::process::{Pid, Session};
use crate::signal::Signal;

const SLAVE_MAJOR: u64 = 136;
const MAX_TERMINALS: u32 = 4096;
/// Writers wait while so much output is unread.
const OUTPUT_CAPACITY: usize = 16 << 10;

kernel_local! {
    /// By the device numbers of their slaves.
    static TERMINALS: RefCell<BTreeMap<u64, Weak<Terminal>>> = RefCell::new(BTreeMap::new());
}

pub struct Terminal {
    /// Its name in `/dev/pts`.
    index: u32,
    inode: Rc<Inode>,
    settings: Cell<Termios>,
    window: Cell<Window>,
    input: RefCell<discipline::Input>,
    output: RefCell<VecDeque<u8>>,
    column: Cell<usize>,
    /// By Ctrl-S.
    is_stopped: Cell<bool>,
    session: RefCell<Weak<Session>>,
    foreground: Cell<Pid>,
    /// `None` until the first is opened.
    open_slaves: Cell<Option<usize>>,
    is_locked: Cell<bool>,
    is_hung_up: Cell<bool>,
    host: OnceCell<host::Link>,
    /// For both sides.
    queue: WaitQueue,
}

impl Terminal {
    fn new(uid: u32, gid: u32) -> Result<Rc<Self>> {
        let (mut terminals, device) = (TERMINALS.borrow_mut(), |index: u32| {
            device_number(SLAVE_MAJOR, index.into())
        });
        let index = (0..MAX_TERMINALS)
            .find(|&index| !terminals.contains_key(&device(index)))
            .ok_or(Errno::ENOSPC)?;
        let (folder, attributes) = (
            pseudo_terminals(),
            Attributes {
                device: device(index),
                ..Attributes::new(0o620, uid, gid)
            },
        );
        let inode = Inode::new(
            &folder.file_system,
            Kind::CharacterDevice,
            Content::Device,
            attributes,
        );
        folder.attach(index.to_string().as_bytes(), &inode);
        let terminal = Rc::new(Self {
            index,
            inode,
            settings: Cell::new(Termios::DEFAULT),
            window: Cell::default(),
            input: RefCell::default(),
            output: RefCell::default(),
            column: Cell::new(0),
            is_stopped: Cell::new(false),
            session: RefCell::default(),
            foreground: Cell::new(0),
            open_slaves: Cell::new(None),
            is_locked: Cell::new(false),
            is_hung_up: Cell::new(false),
            host: OnceCell::new(),
            queue: WaitQueue::new(),
        });
        terminals.insert(device(index), Rc::downgrade(&terminal));
        Ok(terminal)
    }

    pub fn device(&self) -> u64 {
        self.inode.attributes().device
    }

    pub fn resize(&self, window: Window) {
        if self.window.replace(window) != window {
            self.signal_foreground(Signal::WINCH);
        }
    }

    /// Passes on new output, and wakes whoever may now go on.
    fn changed(&self, events: Events) {
        if let Some(link) = self.host.get() {
            link.pump(self);
        }
        self.queue.wake(events);
    }

    /// The far side is gone.
    fn hang_up(&self) {
        if !self.is_hung_up.replace(true) {
            pseudo_terminals().detach(self.index.to_string().as_bytes());
            self.hang_up_session();
            self.queue.wake(Events::all());
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        TERMINALS.borrow_mut().remove(&self.device());
    }
}
