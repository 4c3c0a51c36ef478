//! The application's own program.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use libos_manifest::Application;
use rustix::process::Pid;

pub struct Program(Command);

fn check(result: libc::c_int) -> io::Result<()> {
    (result == 0)
        .then_some(())
        .ok_or_else(io::Error::last_os_error)
}

impl Program {
    /// It gets the agent's arguments and environment, which the kernel has put together.
    pub fn new(application: &Application) -> Result<Self> {
        let mut arguments = std::env::args_os().skip(1);
        let (path, name) =
            (arguments.next().zip(arguments.next())).context("there is no program")?;
        // Without a slash it would be searched for.
        let mut command = Command::new(std::path::absolute(path)?);
        command.arg0(name).args(arguments);
        let (uid, gid, groups) = (application.uid, application.gid, application.groups.clone());
        // SAFETY: these calls are safe between fork and exec, and each pointer is valid for its size.
        unsafe {
            command.pre_exec(move || {
                let nothing = std::mem::zeroed();
                check(libc::sigprocmask(
                    libc::SIG_SETMASK,
                    &nothing,
                    std::ptr::null_mut(),
                ))?;
                check(libc::setgroups(groups.len(), groups.as_ptr()))?;
                check(libc::setgid(gid))?;
                check(libc::setuid(uid))
            })
        };
        Ok(Self(command))
    }

    pub fn set_variable(&mut self, name: &str, value: &[u8]) -> Result<()> {
        ensure!(
            !value.contains(&0),
            "it has a zero byte, which no variable can hold; ask for a file"
        );
        self.0.env(name, OsStr::from_bytes(value));
        Ok(())
    }

    /// Becomes the program.
    pub fn execute(mut self) -> ! {
        let error = self.0.exec();
        self.exit_for(error)
    }

    pub fn spawn(&mut self) -> io::Result<Pid> {
        self.0.spawn().map(|child| Pid::from_child(&child))
    }

    /// With a shell's status for a program that cannot start.
    pub fn exit_for(self, error: io::Error) -> ! {
        crate::say(format_args!(
            "cannot run {}: {error}",
            self.0.get_program().display()
        ));
        std::process::exit(if error.kind() == ErrorKind::NotFound {
            127
        } else {
            126
        })
    }
}
