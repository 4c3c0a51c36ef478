//! Makes this process the stand-in for the program: it gets the program's signals, stops when that
//! stops, and ends as that ends.

mod offer;
mod program;
mod signals;
mod startup;
mod terminal;

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use libos_abi::request::{Request, Words};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::stdio::{stderr, stdin, stdout};

use crate::application::ApplicationFile;
use crate::{Options, Outcome, Runner, Vcpu, reply_word};
pub(crate) use signals::{die_of, set_action};
use startup::Block;
use terminal::Terminal;

/// The exit status when Motte has failed, and not the program.
const FAILURE: i32 = 125;

pub struct Process {
    pub runner: Runner,
    /// It is there if the program's session is interactive.
    terminal: Option<Terminal>,
    /// Those that a built application takes.
    named_signals: Option<Vec<u8>>,
}

/// For the signal handlers.
static PROCESS: OnceLock<Process> = OnceLock::new();

fn restore_terminal() {
    if let Some(Process {
        terminal: Some(terminal),
        ..
    }) = PROCESS.get()
    {
        terminal.restore();
    }
}

fn complain(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("motte: {message:#}\n").as_bytes());
}

/// Other threads are still running, so no destructor may.
fn exit(status: i32) -> ! {
    // SAFETY: it has no precondition.
    unsafe { libc::_exit(status) }
}

/// Ends the process, because Motte has failed.
pub fn fail(message: impl Display) -> ! {
    if let Some(process) = PROCESS.get() {
        signals::stop_forwarding();
        let _ = process.runner.reactor.flush_output();
    }
    restore_terminal();
    complain(message);
    exit(FAILURE)
}

impl Process {
    /// Finds the program and binds its ports. If there is no such program, it exits as a shell does.
    pub fn new(options: &Options) -> Result<&'static Self> {
        let name = &options.command[0];
        let program = program::find(name).unwrap_or_else(|error| {
            complain(format_args!("cannot run {}: {error}", name.display()));
            exit(motte_common::process::status_of_failed_start(&error).into())
        });
        let terminal = Terminal::in_foreground();
        let startup = Block::inherited(program, terminal.is_some())?.encode(options)?;
        Self {
            runner: Runner::new(&options.publish, [stdin(), stdout(), stderr()], startup)?,
            terminal,
            named_signals: None,
        }
        .install()
    }

    /// Binds the application's ports, and opens its volumes.
    pub fn for_application(options: &Options, file: &ApplicationFile) -> Result<&'static Self> {
        let application = &file.head.application;
        let startup = offer::startup(options, application)?;
        let runner = Runner::new(&options.publish, [stdin(), stdout(), stderr()], startup)?;
        Self {
            runner: runner.with_disks(offer::disks(options, file)?),
            terminal: None,
            named_signals: Some(application.host.signals.clone()),
        }
        .install()
    }

    fn install(self) -> Result<&'static Self> {
        // Each connection of each process in the enclave takes one of the runner's descriptors.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        );
        PROCESS
            .set(self)
            .map_err(|_| anyhow!("a process can run only one program"))?;
        Ok(PROCESS.wait())
    }

    /// Hands the signals and the terminal to the program. Call it just before the kernel starts.
    pub fn attach(&self) {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore_terminal();
            report(panic);
            exit(FAILURE)
        }));
        signals::forward(self.named_signals.as_deref());
        if let Some(terminal) = &self.terminal {
            terminal.make_raw();
        }
    }

    /// `machine` serves the requests that concern the enclave itself, given their first argument.
    #[inline]
    pub fn serve(
        &self,
        vcpu: &Vcpu,
        words: Words,
        machine: impl FnOnce(Request, u64) -> std::io::Result<()>,
    ) -> Words {
        let (request, argument) = match self.runner.serve(vcpu, words) {
            Outcome::Reply(reply) => return reply,
            Outcome::Unserved(request) => (request, words[1]),
        };
        match request {
            Request::Exit => self.exit(argument as i32),
            Request::Panic => {
                let message = self.runner.data(argument);
                fail(format_args!(
                    "the enclave's kernel has failed: {}",
                    String::from_utf8_lossy(&message)
                ))
            }
            Request::Stop => self.stop(argument as i32),
            Request::Log => self.log(self.runner.data(argument)),
            _ => return [reply_word(machine(request, argument).map(|()| 0)), 0, 0, 0],
        }
        [0; 4]
    }

    fn log(&self, mut line: Vec<u8>) {
        let is_raw = self.terminal.is_some() && std::io::stderr().is_terminal();
        line.extend(if is_raw { "\r\n" } else { "\n" }.bytes());
        self.runner.reactor.log(line);
    }

    fn stop(&self, signal: i32) {
        let _ = self.runner.reactor.flush_output();
        restore_terminal();
        signals::stop_with(signal);
    }

    fn exit(&self, status: i32) -> ! {
        signals::stop_forwarding();
        let output = self.runner.finish();
        restore_terminal();
        if let Err(error) = output {
            complain(format_args!("cannot write the program's output: {error}"));
            if status == 0 {
                exit(FAILURE);
            }
        }
        if libc::WIFSIGNALED(status) {
            die_of(libc::WTERMSIG(status));
        }
        exit(libc::WEXITSTATUS(status))
    }
}
