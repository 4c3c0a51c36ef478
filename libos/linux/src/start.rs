//! The first process, which stands for the whole enclave to the host.

use alloc::rc::Rc;
use alloc::string::String;
use core::cell::Cell;

use libos_host::startup::Startup;
use libos_memory::frames;
use libos_task::clock::NEVER;
use libos_task::{Errno, Result};
use libos_vfs::{Credentials, Inode, Resolver};
use linux_raw_sys::general::RLIMIT_NOFILE;

#[cfg(feature = "application")]
use crate::application;
use crate::exec::{Arguments, Image};
use crate::process::{self, Directories, FIRST_PID, Limit, MAX_DESCRIPTORS, Process, Status};
use crate::signal::{Signal, SignalInfo, SignalSet};
use crate::{fs, syscall, unsupported};

pub fn start() {
    libos_task::set_reclaimer(frames::make_room);
    // It sets the clocks.
    libos_host::poll(NEVER);
    let (startup, root) = prepare().unwrap_or_else(|error| fail(b"the program", error));
    let program = startup.program.clone();
    if let Err(error) = start_first_process(startup, root) {
        fail(&program, error);
    }
}

/// Whether `motte build` made this enclave. If not, it is a debug enclave with a program of the host's.
pub fn is_application() -> bool {
    libos_core::manifest().application_size != 0
}

/// How to start the first process, and its root.
fn prepare() -> Result<(Startup, Rc<Inode>)> {
    #[cfg(feature = "application")]
    if let Some(application) = application::get() {
        application::check_signature(application);
        let mut startup = application::startup(application)?;
        let root = application::mount(application, core::mem::take(&mut startup.files))?;
        return Ok((startup, root));
    }
    #[cfg(feature = "host-files")]
    if !is_application() {
        let (startup, root) = (
            Startup::fetch(libos_abi::request::Startup::MAX_SIZE, usize::MAX)?,
            fs::mount_all(fs::host::root()?),
        );
        fs::redirect_name_servers(&root, &credentials(&startup)?);
        return Ok((startup, root));
    }
    panic!("the manifest is for another kernel")
}

fn credentials(startup: &Startup) -> Result<Credentials> {
    let (header, groups) = (&startup.header, &startup.groups[..]);
    frames::reserve(size_of_val(groups))?;
    Ok(Credentials::new(header.uid, header.gid, groups.into()))
}

fn fail(program: &[u8], error: Errno) -> ! {
    let cause = match error {
        Errno::ENOENT => "it or its interpreter was not found",
        Errno::ENOEXEC | Errno::ELIBBAD => "it is neither a script nor a 64-bit x86 ELF program",
        Errno::EACCES => "permission denied",
        Errno::ENOMEM => "out of memory; raise --memory, or give Motte more EPC",
        Errno::E2BIG => "its arguments and environment are too long",
        _ => "it cannot be read",
    };
    libos_host::log(format_args!(
        "motte: cannot run {}: {cause} ({error:?})",
        String::from_utf8_lossy(program)
    ));
    libos_host::exit(if error == Errno::ENOENT { 127 } else { 126 } << 8)
}

fn start_first_process(startup: Startup, root: Rc<Inode>) -> Result {
    let credentials = Rc::new(credentials(&startup)?);
    fs::attestation::mount(&root, &credentials)?;
    let Startup {
        header,
        ports,
        host_name,
        directory,
        program,
        arguments,
        variables,
        ..
    } = startup;
    let current =
        match Resolver::new(&root, &Credentials::default()).resolve(&root, &directory, true) {
            Ok(current) => current,
            // On Linux, too, the program could start but find nothing there.
            Err(Errno::EACCES) => root.clone(),
            Err(_) => {
                libos_host::log(format_args!(
                    "motte: the enclave does not see the current folder; start in another"
                ));
                libos_host::exit(125 << 8)
            }
        };
    let directories = Directories {
        root: root.into(),
        current: current.into(),
        umask: Cell::new(header.umask & 0o777),
    };
    syscall::set_host_name(&host_name);
    #[cfg(feature = "network")]
    ports
        .iter()
        .for_each(|port| libos_net::publish(port.port, port.is_udp != 0));
    #[cfg(not(feature = "network"))]
    drop(ports);

    let thread = Process::first(directories, credentials);
    let process = &thread.process;
    let [soft, hard] = header.open_files.map(|limit| limit.min(MAX_DESCRIPTORS));
    process.set_limit(
        RLIMIT_NOFILE as usize,
        Limit {
            soft: soft.min(hard),
            hard,
        },
    );
    process.ignore_signals(SignalSet::from_bits(header.ignored_signals));
    fs::streams::open_standard(process, &header)?;
    let image = Image::load(
        &thread,
        None,
        program,
        Arguments {
            arguments,
            variables,
        },
    )?;
    image.install(&thread, &mut thread.context.borrow_mut());
    thread.task.wake();
    Ok(())
}

/// For a signal that the runner has got. Those that a terminal makes go to the whole job.
pub fn forward_signal(number: u8) {
    let (Ok(signal), Some(first)) = (Signal::new(number.into()), process::find(FIRST_PID)) else {
        return;
    };
    #[cfg(feature = "application")]
    if let Some(application) = application::get()
        && !application.host.signals.contains(&number)
    {
        // The host could end the enclave anyway. This way the volumes lose nothing.
        use linux_raw_sys::general::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
        match number.into() {
            // The agent ends all processes, and then pins the last state.
            SIGHUP | SIGINT | SIGQUIT | SIGTERM if application.has_pins() => {
                _ = first.send(SignalInfo::from_kernel(signal))
            }
            SIGHUP | SIGINT | SIGQUIT | SIGTERM => end(Status::Killed(signal)),
            _ => {}
        }
        return;
    }
    match signal {
        Signal::INT | Signal::QUIT | Signal::TSTP | Signal::CONT | Signal::WINCH => {
            first.group().send(signal)
        }
        _ => _ = first.send(SignalInfo::from_kernel(signal)),
    }
}

/// Whether the standard stream with this number leads to the host.
pub fn passes_stream(number: u32) -> bool {
    #[cfg(feature = "application")]
    if let Some(application) = application::get() {
        let host = &application.host;
        return [host.stdin, host.stdout, host.stderr][number as usize];
    }
    number < 3
}

/// The enclave ends, with the first process's status.
pub fn end(status: Status) -> ! {
    fs::streams::drain();
    #[cfg(feature = "volumes")]
    fs::volume::unmount_all();
    #[cfg(feature = "application")]
    if application::get().is_some_and(|application| !application.host.exit_status) {
        libos_host::exit(0);
    }
    if status != Status::Exited(0) {
        unsupported::give_hint();
    }
    libos_host::exit(status.encode())
}
