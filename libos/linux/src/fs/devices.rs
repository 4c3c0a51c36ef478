//! `/dev`.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::OnceCell;

use libos_core::{cpu, kernel_local};
use libos_memory::Buffer;
use libos_task::{Errno, Result, ensure};
use libos_vfs::{
    Attributes, Content, Directory, File, FileSystem, Inode, Kind, OpenFile, OpenFlags, Seeking,
};
use linux_raw_sys::general::{DEVPTS_SUPER_MAGIC, TMPFS_MAGIC};
use zerocopy::IntoBytes;

use super::{new_directory, new_symlink, shared_memory};
use crate::terminal;

/// As `st_rdev` encodes it.
pub const fn device_number(major: u64, minor: u64) -> u64 {
    (minor & 0xff) | major << 8 | (minor & !0xff) << 12
}

const NULL: u64 = device_number(1, 3);
const ZERO: u64 = device_number(1, 5);
const FULL: u64 = device_number(1, 7);
const RANDOM: u64 = device_number(1, 8);
const URANDOM: u64 = device_number(1, 9);
const TTY: u64 = device_number(5, 0);
const PTMX: u64 = device_number(5, 2);

/// So that a read of random bytes leaves time for other threads.
const MAX_READ: usize = 32 << 20;

kernel_local! {
    static PSEUDO_TERMINALS: OnceCell<Rc<Inode>> = OnceCell::new();
}

/// `/dev/pts`.
pub fn pseudo_terminals() -> &'static Rc<Inode> {
    PSEUDO_TERMINALS.get_or_init(|| {
        new_directory(
            &Rc::new(FileSystem::new("devpts", DEVPTS_SUPER_MAGIC, 0).without_names(true)),
            Directory::new(None),
            0o755,
        )
    })
}

pub fn mount() -> Rc<Inode> {
    let file_system = Rc::new(FileSystem::new("devtmpfs", TMPFS_MAGIC, 0));
    let top = new_directory(&file_system, Directory::new(None), 0o755);
    for (name, device) in [
        ("null", NULL),
        ("zero", ZERO),
        ("full", FULL),
        ("random", RANDOM),
        ("urandom", URANDOM),
        ("tty", TTY),
        ("ptmx", PTMX),
    ] {
        top.attach(
            name.as_bytes(),
            &Inode::new(
                &file_system,
                Kind::CharacterDevice,
                Content::Device,
                Attributes {
                    device,
                    ..Attributes::new(0o666, 0, 0)
                },
            ),
        );
    }
    for (name, target) in [
        ("fd", "/proc/self/fd"),
        ("stdin", "/proc/self/fd/0"),
        ("stdout", "/proc/self/fd/1"),
        ("stderr", "/proc/self/fd/2"),
    ] {
        top.attach(name.as_bytes(), &new_symlink(&file_system, target));
    }
    top.attach(b"pts", pseudo_terminals());
    top.attach(
        b"shm",
        &new_directory(shared_memory(), Directory::new(None), 0o1777),
    );
    top
}

pub fn open(device: u64, flags: OpenFlags) -> Result<Box<dyn File>> {
    match device {
        NULL | ZERO | FULL | RANDOM | URANDOM => Ok(Box::new(MemoryDevice(device))),
        TTY => terminal::open_controlling(),
        PTMX => terminal::open_master(),
        _ => terminal::open_slave(device, flags),
    }
}

/// From the CPU.
pub fn fill_random(buffer: &mut Buffer) -> Result {
    buffer.limit(MAX_READ);
    let mut words = [0u64; 32];
    while buffer.remaining() > 0 {
        words
            .iter_mut()
            .take(buffer.remaining().div_ceil(8))
            .for_each(|word| *word = cpu::random());
        buffer.put_bytes(words.as_bytes())?;
    }
    Ok(())
}

struct MemoryDevice(u64);

/// Mapping it gives anonymous memory.
pub fn is_zero_device(open: &OpenFile) -> bool {
    open.downcast::<MemoryDevice>()
        .is_some_and(|device| device.0 == ZERO)
}

impl File for MemoryDevice {
    fn read(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        match self.0 {
            NULL => Ok(()),
            RANDOM | URANDOM => fill_random(buffer),
            _ => {
                while buffer.put_bytes(&[0; 4096])? > 0 {}
                Ok(())
            }
        }
    }

    fn write(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        ensure(self.0 != FULL, Errno::ENOSPC).map(|()| buffer.skip(usize::MAX))
    }

    fn seeking(&self) -> Seeking {
        Seeking::Ignored
    }
}
