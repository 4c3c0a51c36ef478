//! The runner's raw terminal as the far side of one of the kernel's.

use alloc::rc::Rc;
use core::net::SocketAddr;

use libos_core::{OutOfMemory, Volatile};
use libos_host::{Channel, Endpoint};
use libos_memory::Buffer;
use libos_task::{Errno, Events, Result};

use super::{Terminal, Window};

pub struct Link {
    input: Channel,
    output: Channel,
}

impl Link {
    /// Sends what output it can, and asks for what input fits.
    pub fn pump(&self, terminal: &Terminal) {
        let mut output = terminal.output.borrow_mut();
        let mut buffer = Buffer::source(&*output.make_contiguous());
        let _ = self.output.send(&mut buffer);
        let sent = buffer.done();
        output.drain(..sent);
        match terminal.input.borrow().room() {
            0 => {}
            room => self.input.request(room),
        }
    }
}

impl Terminal {
    pub fn for_host(window: Window, uid: u32, gid: u32) -> Result<Rc<Self>> {
        let terminal = Self::new(uid, gid)?;
        terminal.window.set(window);
        terminal.settings.update(|settings| super::Termios {
            input: settings.input | linux_raw_sys::general::IUTF8,
            ..settings
        });
        let [input, output] =
            [0, 1].map(|number| Channel::standard(number, Rc::downgrade(&terminal) as _));
        terminal
            .host
            .get_or_init(|| Link { input, output })
            .pump(&terminal);
        Ok(terminal)
    }

    /// Whether output has yet to be handed to the host.
    pub fn has_unsent_output(&self) -> bool {
        !self.is_hung_up.get() && !self.output.borrow().is_empty()
    }
}

impl Endpoint for Terminal {
    fn received(
        self: Rc<Self>,
        data: Volatile,
        _sender: Option<SocketAddr>,
    ) -> core::result::Result<(), OutOfMemory> {
        if data.is_empty() {
            self.hang_up();
            return Ok(());
        }
        (0..data.len()).for_each(|index| self.put_input(data.skip(index).read()));
        self.changed(Events::READABLE | Events::WRITABLE);
        Ok(())
    }

    fn writable(self: Rc<Self>) {
        self.changed(Events::WRITABLE);
    }

    fn failed(self: Rc<Self>, _error: Errno) {
        self.hang_up();
    }
}
