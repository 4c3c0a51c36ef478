//! How enclaves of several cgroups and users share an EPC of 16 MiB.

use std::fs::File;
use std::{io, thread};

use motte_abi::ioctl::{self, EnclaveAddPages, EnclaveConfigure, EnclavePages};
use motte_abi::sgx::{PageType, Rights, SecInfo};
use motte_bare_enclave::{Builder, control, monitor_status, open};

use crate::cgroup::Cgroup;
use crate::enclave::{Enclave, PAGE, READ_WRITE, code, secs_of_size};

pub const MIB: u64 = 1 << 20;
/// The size of each enclave's range, which is more than any gets.
pub const RANGE: u64 = 64 * MIB;
/// What the module keeps back from enclaves that are resident or not yet running.
const RESERVE: u64 = 128 * PAGE;
/// For an enclave's tables, the kernel's own objects, and charges that Linux makes in advance.
const TOLERANCE: u64 = MIB;

fn writable() -> SecInfo {
    SecInfo::new(PageType::Reg, Rights::READ | Rights::WRITE)
}

fn epc_size() -> u64 {
    monitor_status().epc.size
}

pub fn open_device() -> File {
    open(ioctl::ENCLAVE_DEVICE)
}

pub fn create(device: File, flags: u64) -> File {
    Builder::create(&device, &secs_of_size(RANGE));
    let mut settings = EnclaveConfigure {
        flags,
        ..Default::default()
    };
    control(&device, ioctl::ENCLAVE_CONFIGURE, &mut settings).unwrap();
    device
}

/// Adds pages with one request, and returns how many bytes there was room for.
pub fn add(device: &File, offset: u64, length: u64) -> u64 {
    let (zeros, secinfo) = (vec![0u8; (length + PAGE) as usize], writable());
    let mut request = EnclaveAddPages {
        src: (zeros.as_ptr() as u64).next_multiple_of(PAGE),
        offset,
        length,
        secinfo: &raw const secinfo as u64,
        flags: 0,
        count: 0,
    };
    if let Err(error) = control(device, ioctl::ENCLAVE_ADD_PAGES, &mut request) {
        assert_eq!(error.raw_os_error(), Some(libc::ENOMEM));
    }
    request.count
}

/// A resident enclave that takes all that it can get, and its size.
pub fn fill_epc(device: File) -> (File, u64) {
    let device = create(device, EnclaveConfigure::RESIDENT);
    let size = add(&device, 0, RANGE);
    (device, size)
}

/// A running pageable enclave. Each page of its data starts with its own offset.
struct Tenant {
    enclave: Enclave,
    data: std::ops::Range<u64>,
}

impl Tenant {
    fn new(cgroup: &Cgroup, size: u64) -> Self {
        let (secs, data) = (secs_of_size(RANGE), MIB..MIB + size);
        let enclave = cgroup.inside(|| Enclave::open(&secs));
        let mut builder = enclave.build(&secs, code!("mov rdx, [rax]"), &[]);
        for offset in data.clone().step_by(PAGE as usize) {
            builder.add(offset, writable(), &offset.to_le_bytes());
        }
        enclave.map_pages();
        enclave.map(data.clone(), READ_WRITE).unwrap();
        builder.init(0).unwrap();
        Self { enclave, data }
    }

    fn assert_intact(&self, step: usize) {
        for offset in self.data.clone().step_by(step * PAGE as usize) {
            let word = self.enclave.call(self.enclave.base + offset);
            assert_eq!(word.expect("the tenant has lost a page"), offset);
        }
    }

    fn grow_at(&self, offset: u64) -> io::Result<()> {
        let mut request = EnclavePages {
            offset,
            length: PAGE,
            count: 0,
        };
        control(&self.enclave.device, ioctl::ENCLAVE_AUGMENT, &mut request)
    }
}

/// An enclave's growth costs its own cgroup memory, and a pageable neighbour only time.
pub fn neighbours() {
    let (home, next_door) = (Cgroup::new("tenant"), Cgroup::new("neighbour"));
    let tenant = Tenant::new(&home, 4 * MIB);
    home.set("memory.max", 2 * MIB);

    let (neighbour, size) = fill_epc(next_door.inside(open_device));
    assert!(home.usage() < TOLERANCE, "the tenant pays for its eviction");
    assert!(size > epc_size() - RESERVE - TOLERANCE, "it got {size}");
    assert!(next_door.usage() > 2 * MIB, "nobody pays for evictions");
    tenant.assert_intact(1);
    assert!(home.usage() < TOLERANCE, "the tenant pays for its paging");
    // This needs a new page table, which can never be evicted.
    tenant
        .grow_at(RANGE - PAGE)
        .expect("the tenant cannot grow");
    assert_eq!(home.events("max"), 0);

    drop(neighbour);
    assert!(next_door.usage() < TOLERANCE, "the charge has stayed");
    tenant.assert_intact(1);
}

/// A cgroup's limit ends its enclave's growth beyond the EPC, and kills nothing.
pub fn cgroup_limit() {
    let cgroup = Cgroup::new("limited");
    cgroup.set("memory.max", 2 * MIB);
    let device = create(cgroup.inside(open_device), 0);
    let beyond = add(&device, 0, RANGE).saturating_sub(epc_size());
    assert!((MIB..=2 * MIB).contains(&beyond), "it got {beyond} more");
    assert_eq!(cgroup.events("oom"), 0, "the OOM killer was called");
}

/// With swap the limit ends nothing, and a page returns from a stranger's swap.
pub fn swap() {
    let (home, next_door) = (Cgroup::new("swap-tenant"), Cgroup::new("swap-neighbour"));
    let tenant = Tenant::new(&home, 6 * MIB);
    next_door.set("memory.max", 2 * MIB);
    let (_neighbour, size) = fill_epc(next_door.inside(open_device));
    assert!(size > epc_size() - RESERVE - TOLERANCE, "it got {size}");
    assert!(next_door.number("memory.swap.current") > MIB);
    // From here on, the neighbour's cgroup has no room for what returns.
    next_door.set("memory.swap.max", 0);
    tenant.assert_intact(2);
    assert_eq!(next_door.events("oom"), 0, "the OOM killer was called");
}

/// Opens the device as a user who has no privilege but that of opening any file.
pub fn open_as(user: libc::uid_t) -> File {
    // SAFETY: these only change credentials, and the saved user stays root.
    unsafe {
        assert_eq!(libc::setresuid(user, user, 0), 0);
        libc::setfsuid(0);
        let device = open_device();
        assert_eq!(libc::setresuid(0, 0, 0), 0);
        device
    }
}

/// One user cannot take the EPC from the next, with however many enclaves.
pub fn user_share() {
    let share = epc_size() / 10 * 9;
    assert!(fill_epc(open_device()).1 > share, "root has a limit");

    let second = create(open_as(1000), EnclaveConfigure::RESIDENT);
    let (_first, size) = fill_epc(open_as(1000));
    assert!(
        (share - TOLERANCE..share).contains(&size),
        "the user got {size}"
    );
    assert_eq!(add(&second, 0, PAGE), 0);
    assert!(fill_epc(open_as(1001)).1 >= 64 * PAGE);
}

/// Runs `work` as the first process of a new PID namespace.
fn in_new_container(work: impl FnOnce()) {
    let mut status = 0;
    // SAFETY: this is a fork of a process with one thread, and the child never returns.
    unsafe {
        let flags = libc::CLONE_NEWPID | libc::SIGCHLD;
        let child = libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) as libc::pid_t;
        if child == 0 {
            work();
            libc::_exit(0);
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    assert_eq!(status, 0);
}

/// A container has one share under all its user ids, and none in common with others who use those.
pub fn container_share() {
    in_new_container(|| {
        let second = create(open_as(1001), EnclaveConfigure::RESIDENT);
        let _first = fill_epc(open_as(1000));
        assert_eq!(add(&second, 0, PAGE), 0, "another id has another share");
    });
    let _outside = fill_epc(open_as(1000));
    in_new_container(|| assert!(fill_epc(open_as(1000)).1 >= 64 * PAGE));
}

/// The frames of a batch cannot be evicted until all its pages are added. So where only the reserve
/// is left, pages go one by one; or a few loaders at once would hold it all, and wait for ever.
pub fn batches() {
    const PAGES: u64 = 32;
    let started = || {
        let device = create(open_device(), 0);
        assert_eq!(add(&device, 0, PAGE), PAGE);
        device
    };
    let hypercalls_to_load = |device: File| {
        let before = monitor_status().counters.hypercalls;
        assert_eq!(add(&device, PAGE, PAGES * PAGE), PAGES * PAGE);
        monitor_status().counters.hypercalls - before
    };
    assert!(hypercalls_to_load(started()) < PAGES / 2);

    let mut loaders: Vec<File> = (0..33).map(|_| started()).collect();
    let _resident = fill_epc(open_device());
    // There are free frames enough for these, so no eviction is counted.
    let hypercalls = hypercalls_to_load(loaders.pop().unwrap());
    assert!(hypercalls >= PAGES, "a batch has taken from the reserve");
    thread::scope(|scope| {
        for device in &loaders {
            scope.spawn(|| assert_eq!(add(device, PAGE, PAGES * PAGE), PAGES * PAGE));
        }
    });
}
