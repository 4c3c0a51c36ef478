//! Starting a program.
//!
//! The whole new address space is built beside the old one, so whatever fails does so while the process
//! can still be told.

mod elf;
mod stack;
mod vdso;

use alloc::rc::Rc;
use alloc::vec::Vec;

use libos_core::{PAGE, USER_END, UserContext, cpu};
use libos_memory::{AddressSpace, Buffer};
use libos_task::{Errno, Events, Result, ensure};
use libos_vfs::{Credentials, Inode, Kind, Permission, Resolver};
use linux_raw_sys::general::{RLIMIT_AS, RLIMIT_STACK, S_ISGID, S_ISUID, S_IXGRP};

pub use stack::Arguments;

use crate::futex;
use crate::process::{Thread, name_from};
use crate::signal::Signal;
use elf::Elf;

/// Of a script's first line.
const MAX_LINE: usize = 256;
const MAX_SCRIPTS: usize = 5;

/// A file that processes run, and that nobody may write meanwhile.
pub struct Executable(pub Rc<Inode>);

impl Executable {
    fn open(inode: Rc<Inode>, credentials: &Credentials) -> Result<Self> {
        ensure(
            inode.kind == Kind::Regular && inode.object().is_some(),
            Errno::EACCES,
        )?;
        inode.check(credentials, Permission::EXECUTE)?;
        // The descriptor from `memfd_create` does not count.
        ensure(
            inode.writers.get() <= 0 || inode.attributes().links == 0,
            Errno::ETXTBSY,
        )?;
        inode.writers.update(|count| count - 1);
        Ok(Self(inode))
    }

    /// Returns how many bytes there were.
    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<usize> {
        let mut buffer = Buffer::sink(bytes);
        self.0
            .object()
            .ok_or(Errno::EACCES)?
            .read(offset, &mut buffer)
            .map(|()| buffer.done())
    }

    /// For a script, its interpreter and perhaps one argument.
    fn interpreter_line(&self) -> Result<Option<Vec<Vec<u8>>>> {
        let mut start = [0; MAX_LINE];
        self.read(0, &mut start)?;
        let Some(rest) = start.strip_prefix(b"#!") else {
            return Ok(None);
        };
        let end = rest.iter().position(|byte| matches!(byte, b'\n' | 0));
        let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
        let trim = |text: &[u8]| -> Vec<u8> {
            let end = text
                .iter()
                .rposition(|byte| !is_blank(byte))
                .map_or(0, |last| last + 1);
            text[..end].iter().copied().skip_while(is_blank).collect()
        };
        let line = trim(&rest[..end.unwrap_or(rest.len())]);
        let words: Vec<_> = line.splitn(2, is_blank).map(trim).collect();
        // The interpreter's path must not have been cut off.
        ensure(
            !line.is_empty() && (end.is_some() || words.len() == 2),
            Errno::ENOEXEC,
        )
        .map(|()| Some(words))
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        self.0.writers.update(|count| count + 1);
    }
}

/// A random number of whole pages below `limit`.
fn random_offset(limit: u64) -> u64 {
    cpu::random() % (limit / PAGE) * PAGE
}

/// A program that is ready to run.
pub struct Image {
    memory: Rc<AddressSpace>,
    executable: Rc<Executable>,
    credentials: Credentials,
    name: [u8; 16],
    rip: u64,
    rsp: u64,
}

impl Image {
    /// `file` is what `path` leads to, if the caller has found that already.
    pub fn load(
        thread: &Thread,
        file: Option<Rc<Inode>>,
        path: Vec<u8>,
        mut arguments: Arguments,
    ) -> Result<Self> {
        let (process, old) = (&thread.process, thread.credentials.borrow().clone());
        let open = |path: &[u8]| {
            let (root, current) = (process.root(), process.directories.current.borrow().clone());
            Executable::open(
                Resolver::new(&root, &old).resolve(&current, path, true)?,
                &old,
            )
        };
        let mut executable =
            file.map_or_else(|| open(&path), |inode| Executable::open(inode, &old))?;
        if arguments.arguments.is_empty() {
            arguments.arguments.push(Vec::new());
        }
        let (mut script, mut scripts) = (path.clone(), 0);
        while let Some(words) = executable.interpreter_line()? {
            scripts += 1;
            ensure(scripts <= MAX_SCRIPTS, Errno::ELOOP)?;
            executable = open(&words[0])?;
            libos_memory::frames::reserve(2 * size_of_val(&arguments.arguments[..]))?;
            arguments.arguments[0] = core::mem::replace(&mut script, words[0].clone());
            arguments.arguments.splice(..0, words);
        }
        let program = Elf::parse(&executable)?;
        let interpreter = program
            .interpreter(&executable)?
            .map(|path| open(&path))
            .transpose()?;

        let (memory, stack_limit) = (AddressSpace::new()?, process.limit(RLIMIT_STACK).soft);
        let stack_top = USER_END - random_offset(16 << 30);
        memory.layout.borrow_mut().mmap_top = stack_top
            - libos_memory::page_start(stack_limit.clamp(128 << 20, 1 << 44))
            - (2 << 20)
            - random_offset(1 << 40);
        memory.size_limit.set(process.limit(RLIMIT_AS).soft);
        let loaded = program.load(&executable, &memory, true)?;
        let heap = loaded.end + random_offset(32 << 20);
        memory.layout.borrow_mut().heap = heap..heap;
        let load_interpreter = |file: &Executable| {
            Elf::parse(file)
                .or(Err(Errno::ELIBBAD))?
                .load(file, &memory, false)
        };
        let interpreter = interpreter.as_ref().map(load_interpreter).transpose()?;

        // Whoever shares the directories could move those of a privileged program.
        let is_unsafe =
            process.has_no_new_privileges.get() || Rc::strong_count(&process.directories) > 1;
        let credentials = privileged(&old, &executable.0, is_unsafe);
        let start = stack::Start {
            path: &path,
            program: &loaded,
            interpreter: interpreter.as_ref(),
            vdso: vdso::map(&memory)?,
            credentials: &credentials,
        };
        let rsp = start.build(&memory, stack_top, stack_limit, &arguments)?;
        let name = name_from(path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
        Ok(Self {
            memory,
            executable: Rc::new(executable),
            credentials,
            name,
            rip: interpreter.unwrap_or(loaded).entry,
            rsp,
        })
    }

    /// For a process's only thread. It cannot fail.
    pub fn install(&self, thread: &Rc<Thread>, context: &mut UserContext) {
        let process = &thread.process;
        if let Some(old) = process.memory() {
            futex::release_all(thread, &old);
        }
        process.peak_pages();
        process.memory.replace(Some(self.memory.clone()));
        process.apply_memory_limits();
        process.executable.replace(Some(self.executable.clone()));
        process.descriptors.borrow().close_on_exec();
        process.reset_handlers();
        process.timers.posix.take();
        process.locks_new_areas.set(false);
        process.exit_signal.set(Some(Signal::CHLD));
        process.is_dumpable.set(!is_privileged(&self.credentials));
        if is_privileged(&self.credentials) {
            process.parent_death_signal.set(None);
        }
        thread.become_leader();
        thread.set_name(self.name);
        thread.set_credentials(self.credentials.clone());
        thread.signals.alternate_stack.take();
        thread.task.needs_attention.set(true);
        *context = UserContext::new(self.rip, self.rsp);
        process.report_inputs.exec();
        process.has_executed.set(true);
        process.queue.wake(Events::all());
    }
}

fn is_privileged(credentials: &Credentials) -> bool {
    credentials.user.effective != credentials.user.real
        || credentials.group.effective != credentials.group.real
}

/// The credentials with which a program starts.
fn privileged(old: &Credentials, file: &Inode, has_no_new_privileges: bool) -> Credentials {
    let (attributes, mut new) = (file.attributes(), old.clone());
    for (ids, bits, owner) in [
        (&mut new.user, S_ISUID, attributes.uid),
        (&mut new.group, S_ISGID | S_IXGRP, attributes.gid),
    ] {
        let effective = if attributes.mode & bits == bits && !has_no_new_privileges {
            owner
        } else {
            ids.effective
        };
        (ids.effective, ids.saved, ids.file_system) = (effective, effective, effective);
    }
    new.capabilities =
        old.capabilities
            .after_exec(new.user, is_privileged(&new), has_no_new_privileges);
    new
}
