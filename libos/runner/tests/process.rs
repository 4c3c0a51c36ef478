//! The runner as a process: its exit status, signals and terminal. This program starts itself as the
//! runner, over a kernel that acts out the scene which the program's first argument names.

mod kernel;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use clap::Parser;
use kernel::Kernel;
use libos_abi::message::{Completion, Submission};
use libos_abi::request::{FOREVER, Request, Startup};
use libos_runner::process::Process;
use libos_runner::{Options, Vcpu};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use zerocopy::FromBytes;

const AS_RUNNER: &str = "AS_RUNNER";

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: Options,
}

fn act(options: &Options) {
    let (process, vcpu) = (Process::new(options).unwrap(), Vcpu::new(0).unwrap());
    process.attach();
    let host = Box::new(move |words| process.serve(&vcpu, words, |_, _| unreachable!()));
    let kernel = Kernel {
        buffer: process.runner.buffer(),
        host,
    };
    let block = kernel.transfer(Request::Startup, [0; 3], &[]).unwrap();
    let (startup, rest) = Startup::read_from_prefix(&block).unwrap();
    let say = |request, text: &[u8]| kernel.transfer(request, [text.len() as u64, 0, 0], text);
    let status = match options.command[1].as_bytes() {
        b"startup" => {
            kernel.send(1, &rest[4 * startup.groups as usize..]);
            (startup.ignored_signals >> (libc::SIGPIPE - 1) & 1) << 8
        }
        b"order" => {
            kernel.send(2, b"one ");
            say(Request::Log, b"two").unwrap();
            kernel.send(2, b"three");
            3 << 8
        }
        b"panic" => say(Request::Panic, b"on purpose").map(|_| 0).unwrap(),
        b"signals" => {
            kernel.send(1, b"ready\n");
            let signal = kernel.expect(Completion::Signal, 0).value;
            kernel.call(Request::Stop, [libc::SIGSTOP as u64, 0, 0]);
            assert_eq!(
                kernel.expect(Completion::Signal, 0).value,
                libc::SIGCONT as u32
            );
            signal.into()
        }
        _ => {
            assert_eq!((startup.is_interactive, startup.terminals), (1, 0b011));
            kernel.send(1, b"ready\n");
            assert_eq!(kernel.expect(Completion::Resized, 0).value, 30 << 16 | 100);
            kernel.submit(Submission::Grant, 0, 1, &[]);
            kernel.call(Request::Poll, [FOREVER, 0, 0]);
            u64::from(kernel.expect(Completion::Received, 0).payload[0]) << 8
        }
    };
    kernel.call(Request::Exit, [status, 0, 0]);
}

fn runner(program: &str, scene: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .env_clear()
        .env(AS_RUNNER, "")
        .env("PATH", "/absent:/bin")
        .args(["--", program, scene]);
    command
}

fn the_startup_block_holds_bytes() {
    let output = runner("true", "startup")
        .arg(OsStr::from_bytes(b"\xff"))
        .current_dir("/")
        .output()
        .unwrap();
    assert!(
        output
            .stdout
            .ends_with(b"\0/\0/bin/true\0true\0startup\0\xff\0AS_RUNNER=\0PATH=/absent:/bin\0")
    );
    assert_eq!(output.status.code(), Some(0));
    let mut ignoring = runner("true", "startup");
    // SAFETY: `signal` is safe after a fork.
    unsafe { ignoring.pre_exec(|| Ok(_ = libc::signal(libc::SIGPIPE, libc::SIG_IGN))) };
    assert_eq!(ignoring.output().unwrap().status.code(), Some(1));
}

fn failures_have_a_status_and_a_message() {
    let full = || File::options().write(true).open("/dev/full").unwrap();
    for (program, scene, status, message) in [
        ("absent", "", 127, "command not found"),
        ("/dev/null", "", 126, "Permission denied"),
        ("true", "panic", 125, "on purpose"),
        ("true", "startup", 125, "No space left"),
        ("true", "order", 3, "one two\nthree"),
    ] {
        let output = runner(program, scene).stdout(full()).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(message),
            "{output:?}"
        );
    }
}

fn signals_pass_both_ways() {
    let mut child = runner("true", "signals")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.take().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    let pid = Pid::from_child(&child);
    kill_process(pid, Signal::QUIT).unwrap();
    assert!(
        waitpid(Some(pid), WaitOptions::UNTRACED)
            .unwrap()
            .unwrap()
            .1
            .stopped()
    );
    kill_process(pid, Signal::CONT).unwrap();
    let status = child.wait().unwrap();
    assert_eq!(
        (status.signal(), status.core_dumped()),
        (Some(libc::SIGQUIT), false)
    );
}

fn the_terminal_is_raw_while_the_program_runs() {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut master = File::from(openpt(flags).unwrap());
    unlockpt(&master).unwrap();
    let terminal = ioctl_tiocgptpeer(&master, flags).unwrap();
    let is_raw = || {
        !tcgetattr(&terminal)
            .unwrap()
            .local_modes
            .contains(LocalModes::ICANON)
    };
    let mut command = runner("true", "terminal");
    command
        .stdin(terminal.try_clone().unwrap())
        .stdout(terminal.try_clone().unwrap())
        .stderr(Stdio::piped());
    let take_terminal = || {
        rustix::process::setsid()
            .and_then(|_| rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()))
    };
    // SAFETY: it makes only system calls.
    let child = unsafe { command.pre_exec(move || Ok(take_terminal()?)) }
        .spawn()
        .unwrap();
    master.read_exact(&mut [0; 6]).unwrap();
    assert!(is_raw());
    tcsetwinsize(
        &master,
        Winsize {
            ws_row: 30,
            ws_col: 100,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
    )
    .unwrap();
    master.write_all(b"\x03").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    assert!(!is_raw());
}

fn main() {
    if std::env::var_os(AS_RUNNER).is_some() {
        return act(&Arguments::parse().options);
    }
    the_startup_block_holds_bytes();
    failures_have_a_status_and_a_message();
    signals_pass_both_ways();
    the_terminal_is_raw_while_the_program_runs();
}
