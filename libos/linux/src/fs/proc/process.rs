//! The directory of a process or a thread.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::string::String;
use core::ops::Range;

use libos_core::{PAGE, Rights};
use libos_memory::{AddressSpace, Area, Layout};
use libos_task::clock::SECOND;
use libos_task::{Errno, Result, ensure};
use libos_vfs::{
    Attributes, Content, Directory, DirectoryEntry, DirectorySource, Ids, Inode, Kind, LinkTarget,
    Resolver,
};
use linux_raw_sys::general::RLIMIT_RSS;

use super::oom_score::AdjustmentFile;
use super::text::Text;
use super::{Numbered, Numbers, cpu_list, file_system};
use crate::fs::{self, Opener};
use crate::process::{LIMITS, Pid, Process, State, Thread, UNLIMITED, current, name_bytes};
use crate::signal::{Action, SignalSet};
use crate::timer::TICKS_PER_SECOND;

#[derive(Clone)]
struct Subject {
    process: Rc<Process>,
    tid: Pid,
    /// A thread's directory has no `task` again.
    has_threads: bool,
}

#[derive(Clone, Copy)]
enum Entry {
    Public(fn(&Subject, &mut Text) -> Result),
    /// Only for those who may inspect the process.
    Private(fn(&Subject, &mut Text) -> Result),
    Link(fn(&Process) -> Option<Rc<Inode>>),
    Folder(fn(&Subject) -> Numbered),
    OomAdjustment,
}

const ENTRIES: &[(&str, Entry)] = &[
    ("task", Entry::Folder(Subject::threads)),
    ("fd", Entry::Folder(Subject::descriptors)),
    (
        "environ",
        Entry::Private(|subject, text| subject.copy(text, |layout| &layout.environment)),
    ),
    (
        "auxv",
        Entry::Private(|subject, text| subject.copy(text, |layout| &layout.auxiliary_vector)),
    ),
    ("status", Entry::Public(Subject::status)),
    ("limits", Entry::Public(Subject::limits)),
    (
        "comm",
        Entry::Public(|subject, text| writeln!(text, "{}", subject.name())),
    ),
    ("cmdline", Entry::Public(Subject::command_line)),
    ("stat", Entry::Public(Subject::stat)),
    (
        "statm",
        Entry::Public(|subject, text| {
            writeln!(
                text,
                "{} {} 0 0 0 0 0",
                subject.sizes()[0] / PAGE,
                subject.sizes()[1] / PAGE
            )
        }),
    ),
    ("maps", Entry::Private(Subject::maps)),
    (
        "cwd",
        Entry::Link(|process| Some(process.directories.current.borrow().clone())),
    ),
    ("root", Entry::Link(|process| Some(process.root()))),
    (
        "exe",
        Entry::Link(|process| Some(process.executable.borrow().as_ref()?.0.clone())),
    ),
    ("oom_score_adj", Entry::OomAdjustment),
    ("mounts", Entry::Public(|_, text| mounts(text, false))),
    ("mountinfo", Entry::Public(|_, text| mounts(text, true))),
];

impl Entry {
    fn kind(self) -> Kind {
        match self {
            Self::Public(_) | Self::Private(_) | Self::OomAdjustment => Kind::Regular,
            Self::Link(_) => Kind::Symlink,
            Self::Folder(_) => Kind::Directory,
        }
    }
}

pub fn directory(process: &Rc<Process>, tid: Pid, has_threads: bool) -> Rc<Inode> {
    let subject = Subject {
        process: process.clone(),
        tid,
        has_threads,
    };
    subject.inode(
        0,
        Kind::Directory,
        Content::Directory(Directory::new(Some(Box::new(subject.clone())))),
        0o555,
    )
}

/// The process whose directory this is.
pub fn process_of(inode: &Inode) -> Option<Rc<Process>> {
    let subject = inode.directory().ok()?.source_as::<Subject>()?;
    subject.has_threads.then(|| subject.process.clone())
}

impl DirectorySource for Subject {
    fn lookup(&self, name: &[u8]) -> Result<Rc<Inode>> {
        let (index, (_, entry)) = self
            .entries()
            .iter()
            .enumerate()
            .find(|(_, entry)| entry.0.as_bytes() == name)
            .ok_or(Errno::ENOENT)?;
        let subject = self.clone();
        let (content, mode) = match *entry {
            Entry::Public(write) => (
                Content::Generated(Box::new(move || {
                    Text::generate(|text| write(&subject, text))
                })),
                0o444,
            ),
            Entry::Private(write) => (
                Content::Generated(Box::new(move || {
                    subject
                        .check_access()
                        .and_then(|()| Text::generate(|text| write(&subject, text)))
                })),
                0o444,
            ),
            Entry::OomAdjustment => {
                let opener = Opener(Box::new(move || {
                    Box::new(AdjustmentFile(subject.process.clone()))
                }));
                (Content::Other(Rc::new(opener)), 0o644)
            }
            Entry::Link(find) => (self.link(find), 0o777),
            Entry::Folder(make) => (
                Content::Directory(Directory::new(Some(Box::new(make(self))))),
                0o555,
            ),
        };
        Ok(self.inode(index as u64 + 1, entry.kind(), content, mode))
    }

    fn list(&self, visit: &mut dyn FnMut(DirectoryEntry) -> Result) -> Result {
        (1..)
            .zip(self.entries())
            .try_for_each(|(index, (name, entry))| {
                visit(DirectoryEntry {
                    name: name.as_bytes().into(),
                    number: self.number(index),
                    kind: Some(entry.kind()),
                })
            })
    }

    fn is_volatile(&self) -> bool {
        true
    }
}

fn mounts(text: &mut Text, is_detailed: bool) -> Result {
    let root = fs::root();
    for path in fs::mount_points() {
        let Ok(top) =
            Resolver::new(&root, &Default::default()).resolve(&root, path.as_bytes(), true)
        else {
            continue;
        };
        let (name, device) = (top.file_system.name, top.file_system.device);
        match is_detailed {
            true => writeln!(
                text,
                "{device} {} 0:{device} / {path} rw - {name} {name} rw",
                top.parent().map_or(0, |parent| parent.file_system.device)
            )?,
            false => writeln!(text, "{name} {path} {name} rw 0 0")?,
        }
    }
    Ok(())
}

fn ticks(time: u64) -> u64 {
    time / (SECOND / TICKS_PER_SECOND)
}

impl Subject {
    fn entries(&self) -> &'static [(&'static str, Entry)] {
        &ENTRIES[usize::from(!self.has_threads)..]
    }

    fn number(&self, index: u64) -> u64 {
        (self.tid as u64) << 32 | index
    }

    fn inode(&self, index: u64, kind: Kind, content: Content, mode: u32) -> Rc<Inode> {
        let credentials = self.process.credentials.borrow();
        Inode::from_source(
            file_system(),
            self.number(index),
            kind,
            content,
            Attributes::new(
                mode,
                credentials.user.effective,
                credentials.group.effective,
            ),
        )
    }

    fn check_access(&self) -> Result {
        let may_inspect = |reader: Rc<Thread>| {
            reader.process.pid == self.process.pid
                || self
                    .process
                    .may_be_inspected_by(&reader.credentials.borrow())
        };
        ensure(current().is_some_and(may_inspect), Errno::EACCES)
    }

    fn link(&self, find: impl Fn(&Process) -> Option<Rc<Inode>> + 'static) -> Content {
        let subject = self.clone();
        Content::GeneratedLink(Box::new(move || {
            subject.check_access().and_then(|()| {
                find(&subject.process)
                    .map(LinkTarget::Inode)
                    .ok_or(Errno::ENOENT)
            })
        }))
    }

    fn threads(&self) -> Numbered {
        let (listed, process) = (self.process.clone(), self.process.clone());
        let list = move || {
            let process = listed.clone();
            let after = move |tid: &Pid| {
                process
                    .threads
                    .borrow()
                    .range(tid + 1..)
                    .next()
                    .map(|(tid, _)| *tid)
            };
            Box::new(core::iter::successors(after(&0), after)) as Numbers
        };
        let make = move |tid| {
            process
                .threads
                .borrow()
                .contains_key(&tid)
                .then(|| directory(&process, tid, false))
        };
        Numbered {
            kind: Kind::Directory,
            list: Box::new(list),
            make: Box::new(make),
        }
    }

    fn descriptors(&self) -> Numbered {
        let (listed, subject) = (self.clone(), self.clone());
        let list = move || {
            let descriptors = listed.process.descriptors.borrow().clone();
            let end = if listed.check_access().is_ok() {
                descriptors.end()
            } else {
                0
            };
            Box::new((0..end).filter(move |&number| descriptors.file(number).is_ok())) as Numbers
        };
        let make = move |number: i32| {
            let find = move |process: &Process| {
                Some(
                    process
                        .descriptors
                        .borrow()
                        .file(number)
                        .ok()?
                        .inode
                        .clone(),
                )
            };
            find(&subject.process).map(|_| {
                subject.inode(
                    1 << 24 | number as u64,
                    Kind::Symlink,
                    subject.link(find),
                    0o700,
                )
            })
        };
        Numbered {
            kind: Kind::Symlink,
            list: Box::new(list),
            make: Box::new(make),
        }
    }

    fn thread(&self) -> Option<Rc<Thread>> {
        let own = self.process.threads.borrow().get(&self.tid).cloned();
        own.or_else(|| self.process.leader())
    }

    fn name(&self) -> String {
        let name = self
            .thread()
            .filter(|_| self.tid != self.process.pid)
            .map_or(self.process.name.get(), |thread| thread.name.get());
        String::from_utf8_lossy(&name_bytes(name)).into_owned()
    }

    fn state(&self) -> &'static str {
        match self.process.state.get() {
            State::Zombie(_) => "Z (zombie)",
            State::Stopped => "T (stopped)",
            _ if self
                .thread()
                .is_some_and(|thread| !thread.task.is_blocked()) =>
            {
                "R (running)"
            }
            _ => "S (sleeping)",
        }
    }

    /// Of its areas, and of what is mapped there.
    fn sizes(&self) -> [u64; 2] {
        self.process.memory().map_or([0; 2], |memory| {
            [memory.size(), memory.table.pages() as u64 * PAGE]
        })
    }

    /// As much of a part of its memory as can be read.
    fn copy(&self, text: &mut Text, part: fn(&Layout) -> &Range<u64>) -> Result {
        let Some(memory) = self.process.memory() else {
            return Ok(());
        };
        let (range, mut chunk) = (part(&memory.layout.borrow()).clone(), [0; 256]);
        for address in range.clone().step_by(chunk.len()) {
            let chunk = &mut chunk[..(range.end - address).min(256) as usize];
            if memory.read_bytes(address, chunk).is_err() {
                break;
            }
            text.push(chunk)?;
        }
        Ok(())
    }

    /// A program that overwrites the end of its arguments has set a title, which may run on into its environment.
    fn command_line(&self, text: &mut Text) -> Result {
        let title = self.process.memory().and_then(|memory| {
            let arguments = memory.layout.borrow().arguments.clone();
            let last: u8 = memory.read(arguments.end.wrapping_sub(1)).ok()?;
            (last != 0).then(|| memory.read_string(arguments.start, PAGE as usize).ok())?
        });
        match title {
            Some(title) => text.push(&title).and(text.push(&[0])),
            None => self.copy(text, |layout| &layout.arguments),
        }
    }

    /// Those that it blocks, ignores and catches.
    fn dispositions(&self) -> [u64; 3] {
        let those = |test: fn(&Action) -> bool| {
            SignalSet::ALL
                .iter()
                .filter(|&signal| test(&self.process.action(signal)))
                .fold(SignalSet::NONE, |set, signal| set | signal.into())
        };
        let blocked = self
            .thread()
            .map_or(SignalSet::NONE, |thread| thread.blocked_signals());
        [
            blocked,
            those(Action::is_ignored),
            those(|action| !action.is_ignored() && !action.is_default()),
        ]
        .map(SignalSet::bits)
    }

    fn stat(&self, text: &mut Text) -> Result {
        let (process, thread) = (&self.process, self.thread());
        let (device, foreground) = process.terminal().map_or((0, -1), |terminal| {
            (terminal.device(), terminal.foreground())
        });
        write!(
            text,
            "{} ({}) {} {} {} {} {device} {foreground} 0",
            self.tid,
            self.name(),
            &self.state()[..1],
            process.parent_pid.get(),
            process.group().id,
            process.session().id
        )?;
        let time = thread
            .as_ref()
            .filter(|_| self.tid != process.pid)
            .map_or_else(|| process.cpu_time(), |thread| thread.task.cpu_time());
        write!(
            text,
            " {} {} 0 0 {} 0 {} 0",
            process.usage.faults.get(),
            process.children_usage.faults.get(),
            ticks(time),
            ticks(process.children_usage.cpu_time.get())
        )?;
        let (priority, [size, resident]) = (
            thread
                .as_ref()
                .map(|thread| thread.task.priority.get())
                .unwrap_or_default(),
            self.sizes(),
        );
        write!(
            text,
            " {} {} {} 0 {} {size} {} {}",
            20 + priority.nice,
            priority.nice,
            process.threads.borrow().len().max(1),
            ticks(process.started_at),
            resident / PAGE,
            process.limit(RLIMIT_RSS).soft
        )?;
        let layout = process
            .memory()
            .filter(|_| self.check_access().is_ok())
            .map(|memory| memory.layout.borrow().clone())
            .unwrap_or_default();
        let ([blocked, ignored, caught], pending) = (
            self.dispositions(),
            thread.map_or(0, |thread| thread.pending_signals().bits()),
        );
        write!(
            text,
            " 0 0 {} 0 0 {pending} {blocked} {ignored} {caught} 0 0 0 {} 0 {} 0 0 0 0",
            layout.initial_rsp,
            process
                .exit_signal
                .get()
                .map_or(0, |signal| signal.number()),
            priority.realtime
        )?;
        writeln!(
            text,
            " 0 0 {} {} {} {} {} 0",
            layout.heap.start,
            layout.arguments.start,
            layout.arguments.end,
            layout.environment.start,
            layout.environment.end
        )
    }

    fn status(&self, text: &mut Text) -> Result {
        let (process, credentials) = (&self.process, self.process.credentials.borrow());
        write!(
            text,
            "Name:\t{}\nUmask:\t{:04o}\nState:\t{}\n",
            self.name(),
            process.directories.umask.get(),
            self.state()
        )?;
        write!(
            text,
            "Tgid:\t{}\nPid:\t{}\nPPid:\t{}\nTracerPid:\t0\n",
            process.pid,
            self.tid,
            process.parent_pid.get()
        )?;
        for (
            name,
            Ids {
                real,
                effective,
                saved,
                file_system,
            },
        ) in [("Uid", credentials.user), ("Gid", credentials.group)]
        {
            writeln!(text, "{name}:\t{real}\t{effective}\t{saved}\t{file_system}")?;
        }
        write!(
            text,
            "FDSize:\t{}\nGroups:\t",
            process.descriptors.borrow().end()
        )?;
        credentials
            .groups
            .iter()
            .try_for_each(|group| write!(text, "{group} "))?;
        let [size, resident] = self.sizes();
        for (name, bytes) in [
            ("VmSize", size),
            ("VmHWM", process.peak_pages() as u64 * PAGE),
            ("VmRSS", resident),
        ] {
            write!(text, "\n{name}:\t{:>8} kB", bytes >> 10)?;
        }
        writeln!(
            text,
            "\nThreads:\t{}",
            process.threads.borrow().len().max(1)
        )?;
        let pending = [
            self.thread()
                .map_or(0, |thread| thread.signals.pending.set().bits()),
            process.signals.pending.set().bits(),
        ];
        let held = credentials.capabilities;
        let capabilities = [
            held.inheritable,
            held.permitted,
            held.effective,
            held.bounding,
            held.ambient,
        ];
        let sets = pending
            .into_iter()
            .chain(self.dispositions())
            .chain(capabilities);
        "SigPnd ShdPnd SigBlk SigIgn SigCgt CapInh CapPrm CapEff CapBnd CapAmb"
            .split(' ')
            .zip(sets)
            .try_for_each(|(name, set)| writeln!(text, "{name}:\t{set:016x}"))?;
        writeln!(
            text,
            "NoNewPrivs:\t{}\nCpus_allowed_list:\t{}",
            u8::from(process.has_no_new_privileges.get()),
            cpu_list()
        )
    }

    fn limits(&self, text: &mut Text) -> Result {
        const NAMES: [(&str, &str); LIMITS] = [
            ("cpu time", "seconds"),
            ("file size", "bytes"),
            ("data size", "bytes"),
            ("stack size", "bytes"),
            ("core file size", "bytes"),
            ("resident set", "bytes"),
            ("processes", "processes"),
            ("open files", "files"),
            ("locked memory", "bytes"),
            ("address space", "bytes"),
            ("file locks", "locks"),
            ("pending signals", "signals"),
            ("msgqueue size", "bytes"),
            ("nice priority", ""),
            ("realtime priority", ""),
            ("realtime timeout", "us"),
        ];
        writeln!(
            text,
            "{:<26}{:<21}{:<21}Units",
            "Limit", "Soft Limit", "Hard Limit"
        )?;
        (0..).zip(NAMES).try_for_each(|(resource, (name, unit))| {
            let limit = self.process.limit(resource);
            let [soft, hard] = [limit.soft, limit.hard].map(|value| {
                if value == UNLIMITED {
                    "unlimited".into()
                } else {
                    alloc::format!("{value}")
                }
            });
            writeln!(text, "Max {name:<22}{soft:<21}{hard:<21}{unit}")
        })
    }

    fn maps(&self, text: &mut Text) -> Result {
        const NAME_COLUMN: usize = 73;
        let Some(memory) = self.process.memory() else {
            return Ok(());
        };
        for area in memory.areas() {
            let origin = area
                .mapping
                .as_ref()
                .and_then(|mapping| mapping.origin.clone());
            let (inode, start) = (
                origin
                    .clone()
                    .and_then(|origin| origin.downcast::<Inode>().ok()),
                text.len(),
            );
            write!(text, "{:08x}-{:08x} ", area.start, area.end)?;
            let letters = [
                (Rights::READ, b'r'),
                (Rights::WRITE, b'w'),
                (Rights::EXECUTE, b'x'),
            ];
            text.push(&letters.map(|(right, letter)| {
                if area.rights.contains(right) {
                    letter
                } else {
                    b'-'
                }
            }))?;
            let (device, number, offset) = inode.as_ref().map_or((0, 0, 0), |inode| {
                (inode.file_system.device, inode.number, area.offset)
            });
            write!(
                text,
                "{} {offset:08x} 00:{device:02x} {number} ",
                if area.is_shared() { 's' } else { 'p' }
            )?;
            let name = match (
                inode,
                origin
                    .as_ref()
                    .and_then(|origin| origin.downcast_ref::<&str>()),
            ) {
                (Some(inode), _) => inode.describe(&self.process.root())?,
                (None, name) => name
                    .copied()
                    .unwrap_or_else(|| anonymous_name(&memory, &area))
                    .into(),
            };
            if !name.is_empty() {
                write!(
                    text,
                    "{:1$}",
                    "",
                    NAME_COLUMN.saturating_sub(text.len() - start)
                )?;
            }
            text.push(&name).and(text.push(b"\n"))?;
        }
        Ok(())
    }
}

fn anonymous_name(memory: &AddressSpace, area: &Area) -> &'static str {
    let layout = memory.layout.borrow();
    match () {
        () if area.range().contains(&layout.initial_rsp) => "[stack]",
        () if area.start < layout.heap.end && area.end > layout.heap.start => "[heap]",
        () => "",
    }
}
