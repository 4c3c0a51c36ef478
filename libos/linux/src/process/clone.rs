//! New threads and processes.

use alloc::rc::Rc;
use core::cell::RefCell;

use libos_core::SegmentBases;
use libos_memory::frames;
use libos_task::{Errno, Priority, Result, ensure};
use linux_raw_sys::general::{
    CAP_SYS_RESOURCE, CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_CLEAR_SIGHAND,
    CLONE_DETACHED, CLONE_FILES, CLONE_FS, CLONE_IO, CLONE_PARENT, CLONE_PARENT_SETTID,
    CLONE_PIDFD, CLONE_PTRACE, CLONE_SETTLS, CLONE_SIGHAND, CLONE_SYSVSEM, CLONE_THREAD,
    CLONE_UNTRACED, CLONE_VFORK, CLONE_VM, RLIMIT_NPROC,
};

use super::{Pid, Process, Thread, new_pid};
use crate::call::{Call, OnSignal};
use crate::fs::pidfd;
use crate::signal::Signal;
use crate::unsupported::unsupported;

const KNOWN: u64 = CLONE_CLEAR_SIGHAND
    | (CLONE_VM
        | CLONE_FS
        | CLONE_FILES
        | CLONE_SIGHAND
        | CLONE_PIDFD
        | CLONE_PTRACE
        | CLONE_VFORK
        | CLONE_PARENT
        | CLONE_THREAD
        | CLONE_SYSVSEM
        | CLONE_SETTLS
        | CLONE_PARENT_SETTID
        | CLONE_CHILD_CLEARTID
        | CLONE_DETACHED
        | CLONE_UNTRACED
        | CLONE_CHILD_SETTID
        | CLONE_IO) as u64;

#[derive(Default)]
pub struct CloneArguments {
    pub flags: u64,
    pub exit_signal: Option<Signal>,
    /// The new RSP, or 0.
    pub stack: u64,
    pub parent_tid: u64,
    pub child_tid: u64,
    pub pidfd: u64,
    pub tls: u64,
}

impl CloneArguments {
    fn has(&self, flags: u32) -> bool {
        self.flags & u64::from(flags) == flags.into()
    }

    fn check(&self) -> Result {
        ensure(
            !self.has(CLONE_THREAD) || (self.has(CLONE_SIGHAND) && !self.has(CLONE_PIDFD)),
            Errno::EINVAL,
        )?;
        ensure(
            !self.has(CLONE_SIGHAND) || self.has(CLONE_VM),
            Errno::EINVAL,
        )?;
        if self.flags & !KNOWN != 0 {
            return Err(unsupported("namespaces or cgroups", Errno::EINVAL));
        }
        if self.has(CLONE_SIGHAND) && !self.has(CLONE_THREAD | CLONE_FS | CLONE_FILES) {
            return Err(unsupported(
                "a clone that shares signal handlers but is no ordinary thread",
                Errno::EINVAL,
            ));
        }
        Ok(())
    }
}

fn new_process(call: &Call, arguments: &CloneArguments, pid: Pid) -> Result<Rc<Process>> {
    let parent = call.process;
    let memory = if arguments.has(CLONE_VM) {
        call.memory.clone()
    } else {
        call.memory.fork()?
    };
    let descriptors = parent.descriptors.borrow().clone();
    let descriptors = if arguments.has(CLONE_FILES) {
        descriptors
    } else {
        Rc::new(descriptors.fork()?)
    };
    let directories = if arguments.has(CLONE_FS) {
        parent.directories.clone()
    } else {
        Rc::new((*parent.directories).clone())
    };
    // A sibling ends with the caller's own signal, or any process could kill its parent.
    let (parent_pid, exit_signal) = if arguments.has(CLONE_PARENT) {
        (parent.parent_pid.get(), parent.exit_signal.get())
    } else {
        (parent.pid, arguments.exit_signal)
    };
    let child = Process {
        memory: RefCell::new(Some(memory)),
        descriptors: RefCell::new(descriptors),
        executable: parent.executable.clone(),
        name: call.thread.name.clone(),
        signals: parent.signals.fork(),
        exit_signal: exit_signal.into(),
        has_no_new_privileges: parent.has_no_new_privileges.clone(),
        oom_adjustment: parent.oom_adjustment.clone(),
        is_dumpable: parent.is_dumpable.clone(),
        report_inputs: parent.report_inputs.fork(),
        ..Process::new(
            pid,
            parent_pid,
            parent.group(),
            directories,
            call.credentials(),
            parent.limits.borrow().clone(),
        )
    };
    let child = child.register();
    if arguments.flags & CLONE_CLEAR_SIGHAND != 0 {
        child.reset_handlers();
    }
    child.arm_cpu_limit();
    Ok(child)
}

/// With CLONE_VFORK, waits until the child no longer uses the memory.
pub fn clone(call: &mut Call, arguments: &CloneArguments) -> Result<Pid> {
    let child = match call.kept::<Process>() {
        Some(child) => child,
        None => {
            let thread = start(call, arguments)?;
            if !arguments.has(CLONE_VFORK) || arguments.has(CLONE_THREAD) {
                return Ok(thread.tid.get());
            }
            call.keep(thread.process.clone());
            thread.process.clone()
        }
    };
    match child.has_executed.get() || child.is_zombie() {
        true => Ok(child.pid),
        false => Err(call.block_on(&child.queue, OnSignal::Wait)),
    }
}

fn start(call: &mut Call, arguments: &CloneArguments) -> Result<Rc<Thread>> {
    arguments.check()?;
    // It may have been killed on its way into the kernel, and its child would escape that.
    ensure(!call.thread.is_ending(), Errno::EINTR)?;
    libos_task::scheduler::make_room(Thread::count() + 1, |size| Ok(frames::reserve(size)?))?;
    // All users count together, since there is usually one.
    let is_over_limit =
        Thread::count().max(super::count()) as u64 >= call.process.limit(RLIMIT_NPROC).soft;
    ensure(
        !is_over_limit || call.credentials().user.real == 0 || call.is_capable(CAP_SYS_RESOURCE),
        Errno::EAGAIN,
    )?;
    frames::reserve(0)?;
    let mut context = call.context.fork();
    let mut registers = context.registers();
    registers.gprs.rax = 0;
    if arguments.stack != 0 {
        registers.gprs.rsp = arguments.stack;
    }
    context.set_registers(&registers);
    if arguments.has(CLONE_SETTLS) {
        let bases = SegmentBases {
            fs: arguments.tls,
            ..context.bases()
        };
        ensure(context.set_bases(bases), Errno::EPERM)?;
    }
    if arguments.has(CLONE_PIDFD) {
        call.memory
            .write(arguments.pidfd, &call.free_descriptor()?)?;
    }

    let tid = new_pid()?;
    let process = if arguments.has(CLONE_THREAD) {
        call.process.clone()
    } else {
        new_process(call, arguments, tid)?
    };
    let priority = if call.thread.resets_priority_on_fork.get() {
        Priority::default()
    } else {
        call.thread.task.priority.get()
    };
    let thread = Thread::new(tid, &process, context, call.credentials(), priority);
    thread.name.set(call.thread.name.get());
    thread.signals.inherit(
        &call.thread.signals,
        !arguments.has(CLONE_VM) || arguments.has(CLONE_VFORK),
    );
    // Linux ignores a fault in these.
    if arguments.has(CLONE_PARENT_SETTID) {
        let _ = call.memory.write(arguments.parent_tid, &tid);
    }
    if let Some(memory) = process
        .memory()
        .filter(|_| arguments.has(CLONE_CHILD_SETTID))
    {
        let _ = memory.write(arguments.child_tid, &tid);
    }
    if arguments.has(CLONE_CHILD_CLEARTID) {
        thread.tid_address.set(arguments.child_tid);
    }
    if arguments.has(CLONE_PIDFD) {
        let _ = call.install(pidfd::open(process, libos_vfs::OpenFlags::empty()), true);
    }
    thread.task.start_after(&call.thread.task);
    Ok(thread)
}
