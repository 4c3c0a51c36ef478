//! The requests that both sides of a terminal take.

use alloc::rc::Rc;

use libos_memory::AddressSpace;
use libos_task::{Errno, Events, Result, ensure};
use linux_raw_sys::general::{
    CAP_SYS_ADMIN, ICANON, IXON, TCIFLUSH, TCIOFLUSH, TCION, TCOFLUSH, TCOOFF, TCOON,
};
use linux_raw_sys::ioctl::{
    FIONREAD, TCFLSH, TCGETA, TCGETS, TCGETS2, TCSBRK, TCSBRKP, TCSETA, TCSETAF, TCSETAW, TCSETS,
    TCSETS2, TCSETSF, TCSETSF2, TCSETSW, TCSETSW2, TCXONC, TIOCGETD, TIOCGLCKTRMIOS, TIOCGPGRP,
    TIOCGSID, TIOCGWINSZ, TIOCNOTTY, TIOCOUTQ, TIOCSCTTY, TIOCSPGRP, TIOCSWINSZ,
};

use super::{Terminal, Termios};
use crate::process::{Group, Pid, current};
use crate::signal::Signal;

impl Terminal {
    fn configure(&self, settings: Termios, flushes: bool) {
        let (old, mut input) = (self.settings.replace(settings), self.input.borrow_mut());
        if flushes {
            input.clear();
        }
        if old.has_local(ICANON) != settings.has_local(ICANON) {
            input.change_mode(settings.has_local(ICANON));
        }
        if old.has_input(IXON) && !settings.has_input(IXON) {
            self.is_stopped.set(false);
        }
    }

    fn flush(&self, which: u32) -> Result {
        ensure(
            matches!(which, TCIFLUSH | TCOFLUSH | TCIOFLUSH),
            Errno::EINVAL,
        )?;
        // Output has left the terminal as soon as it is written.
        if which != TCOFLUSH {
            self.input.borrow_mut().clear();
        }
        Ok(())
    }

    pub(super) fn ioctl(
        self: &Rc<Self>,
        request: u32,
        argument: u64,
        memory: &AddressSpace,
        is_master: bool,
    ) -> Result {
        let thread = current().ok_or(Errno::ENOTTY)?;
        let (process, changes) = (
            &thread.process,
            [
                TCSETS, TCSETSW, TCSETSF, TCSETS2, TCSETSW2, TCSETSF2, TCSETA, TCSETAW, TCSETAF,
                TCFLSH, TCXONC, TIOCSPGRP,
            ],
        );
        if changes.contains(&request) && !is_master {
            self.check_foreground(Signal::TTOU)?;
        }
        let check_session = || ensure(is_master || self.controls(process), Errno::ENOTTY);
        match request {
            TCGETS => return memory.write(argument, &self.settings.get()),
            TCGETA => return memory.write(argument, &self.settings.get().to_termio()),
            // No setting can be locked.
            TIOCGLCKTRMIOS => return memory.write(argument, &[0u8; size_of::<Termios>()]),
            // A pseudo-terminal's speeds mean nothing.
            TCGETS2 => {
                return memory.write(argument, &self.settings.get()).and_then(|()| {
                    memory.write(argument + size_of::<Termios>() as u64, &[38_400u32; 2])
                });
            }
            TIOCGWINSZ => return memory.write(argument, &self.window.get()),
            FIONREAD => {
                return memory.write(argument, &(self.input.borrow().readable_bytes() as u32));
            }
            TIOCOUTQ | TIOCGETD => return memory.write(argument, &0u32),
            TIOCGPGRP => {
                return check_session().and_then(|()| memory.write(argument, &self.foreground()));
            }
            TIOCGSID => {
                return check_session().and_then(|()| {
                    memory.write(
                        argument,
                        &self.session.borrow().upgrade().ok_or(Errno::ENOTTY)?.id,
                    )
                });
            }
            TCSBRK | TCSBRKP => return Ok(()),
            TCSETS | TCSETSW | TCSETSF | TCSETS2 | TCSETSW2 | TCSETSF2 => self.configure(
                memory.read(argument)?,
                matches!(request, TCSETSF | TCSETSF2),
            ),
            TCSETA | TCSETAW | TCSETAF => self.configure(
                self.settings.get().with_termio(memory.read(argument)?),
                request == TCSETAF,
            ),
            TCFLSH => self.flush(argument as u32)?,
            TCXONC if matches!(argument as u32, TCOOFF | TCOON) => {
                self.is_stopped.set(argument as u32 == TCOOFF)
            }
            TCXONC => ensure(argument as u32 <= TCION, Errno::EINVAL)?,
            TIOCSWINSZ => self.resize(memory.read(argument)?),
            TIOCSPGRP => {
                ensure(self.controls(process), Errno::ENOTTY)?;
                let id: Pid = memory.read(argument)?;
                ensure(id >= 0, Errno::EINVAL)?;
                ensure(
                    Group::find(id).ok_or(Errno::ESRCH)?.session.id == process.session().id,
                    Errno::EPERM,
                )?;
                self.foreground.set(id);
            }
            TIOCSCTTY if self.controls(process) && process.leads_session() => {}
            TIOCSCTTY => {
                let steals = argument == 1
                    && thread.credentials.borrow().is_capable(CAP_SYS_ADMIN)
                    && process.leads_session()
                    && process.terminal().is_none();
                ensure(steals || self.is_free_for(process), Errno::EPERM)?;
                self.give_to(process);
            }
            TIOCNOTTY if self.controls(process) && process.leads_session() => self.lose_session(),
            _ => return Err(Errno::ENOTTY),
        }
        self.changed(Events::READABLE | Events::WRITABLE);
        Ok(())
    }
}
