//! A cgroup's EPC limit holds, whatever its processes do. The EPC has 16 MiB.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use motte_abi::ioctl::{self, EnclaveConfigure, EnclaveCreate, EnclavePages, List, SetEpcLimit};
use motte_abi::leaf;
use motte_abi::status::{EnclaveStatus, EpcLimitStatus};
use motte_bare_enclave::{control, monitor_status, open};
use zerocopy::FromZeros;

use crate::cgroup::{Cgroup, Occupant};
use crate::enclave::{ABSENT, Enclave, PAGE, READ_WRITE, TCS, code, secs, secs_of_size};
use crate::sharing::{MIB, RANGE, add, create, fill_epc, open_as, open_device};
use crate::vdso;

const LIMIT: u64 = MIB;
/// For the SECS and the page tables, which count too.
const OVERHEAD: u64 = 16 * PAGE;

fn set_limit(cgroup: &Cgroup, bytes: u64) -> io::Result<()> {
    let folder = cgroup.open();
    let mut request = SetEpcLimit {
        cgroup: folder.as_raw_fd() as u64,
        bytes,
    };
    let device = open(ioctl::CONTROL_DEVICE);
    control(&device, ioctl::SET_EPC_LIMIT, &mut request)
}

fn limited(name: &str, bytes: u64) -> (Cgroup, Occupant) {
    let cgroup = Cgroup::new(name);
    let occupant = cgroup.occupy();
    set_limit(&cgroup, bytes).unwrap();
    (cgroup, occupant)
}

fn limit_status(id: u64) -> Option<EpcLimitStatus> {
    let mut limits = [EpcLimitStatus::new_zeroed(); 32];
    let mut list = List {
        array: limits.as_mut_ptr() as u64,
        count: limits.len() as u64,
    };
    let device = open(ioctl::CONTROL_DEVICE);
    control(&device, ioctl::LIST_EPC_LIMITS, &mut list).unwrap();
    limits.into_iter().find(|limit| limit.cgroup == id)
}

fn usage(cgroup: &Cgroup) -> u64 {
    limit_status(cgroup.id()).unwrap().pages * PAGE
}

fn errno<T>(result: io::Result<T>) -> Option<i32> {
    result.err()?.raw_os_error()
}

fn try_create() -> io::Result<File> {
    let (device, secs) = (open_device(), secs());
    let src = &raw const secs as u64;
    control(&device, ioctl::ENCLAVE_CREATE, &mut EnclaveCreate { src })?;
    Ok(device)
}

/// A pageable enclave that asks for twice the limit, and what it gets.
fn take_twice_the_limit(device: File) -> (File, u64) {
    let device = create(device, 0);
    let size = add(&device, 0, 2 * LIMIT);
    (device, size)
}

fn assert_stopped_at_limit(size: u64) {
    assert!(
        (LIMIT - OVERHEAD..LIMIT).contains(&size),
        "it got {size} under a limit of {LIMIT}"
    );
}

/// A running pageable enclave, which returns the word at the address that it is given.
fn new_reader() -> Enclave {
    Enclave::with(&secs_of_size(RANGE), code!("mov rdx, [rax]"), &[])
}

fn augment(enclave: &Enclave, offset: u64, length: u64) -> io::Result<()> {
    let mut request = EnclavePages {
        offset,
        length,
        count: 0,
    };
    control(&enclave.device, ioctl::ENCLAVE_AUGMENT, &mut request)
}

pub fn check() {
    one_limit_for_all_below();
    growth_and_eviction();
    descriptors();
    ended_container();
    required_limit();
    instead_of_the_share();
}

fn one_limit_for_all_below() {
    let cgroup = Cgroup::new("all-below");
    let child = cgroup.child("child");
    let _occupant = child.occupy();
    let take = || take_twice_the_limit(open_device());
    let (early, size) = child.inside(take);
    assert_eq!(size, 2 * LIMIT, "there is no limit yet");

    set_limit(&cgroup, LIMIT).unwrap();
    assert!(usage(&cgroup) > 2 * LIMIT, "an older enclave is left out");
    assert_eq!(errno(cgroup.inside(try_create)), Some(libc::ENOMEM));
    drop(early);
    assert_eq!(usage(&cgroup), 0);

    let (first, size) = child.inside(take);
    assert_stopped_at_limit(size);
    assert_eq!(errno(cgroup.inside(try_create)), Some(libc::ENOMEM));
    assert_eq!(errno(set_limit(&child, 4 * LIMIT)), Some(libc::EBUSY));
    let status = limit_status(cgroup.id()).unwrap();
    assert_eq!((status.pages * PAGE, status.enclaves), (LIMIT, 1));
    assert!(status.refusals >= 3);

    set_limit(&cgroup, SetEpcLimit::NONE).unwrap();
    assert_eq!(child.inside(|| add(&first, 4 * LIMIT, LIMIT)), LIMIT);
}

fn growth_and_eviction() {
    let (cgroup, _occupant) = limited("growth", LIMIT);
    let enclave = cgroup.inside(new_reader);
    let before = usage(&cgroup);
    let grow = |offset, length| errno(cgroup.inside(|| augment(&enclave, offset, length)));
    assert_eq!(grow(MIB, LIMIT), Some(libc::ENOMEM));
    assert_eq!(usage(&cgroup), before, "a refused range has left pages");
    assert_eq!(grow(MIB, LIMIT / 2), None);

    let pageable = create(open_device(), 0);
    add(&pageable, 0, PAGE);
    let _resident = fill_epc(open_device());
    add(&pageable, PAGE, MIB);
    let mut status = EnclaveStatus::new_zeroed();
    let ask = || control(&enclave.device, ioctl::ENCLAVE_STATUS, &mut status);
    cgroup.inside(ask).unwrap();
    assert!(status.evicted_pages * PAGE >= LIMIT / 4);
    assert_eq!(grow(2 * MIB, LIMIT / 2), Some(libc::ENOMEM));

    // A fault adds a page too. Linux takes one on the process's behalf, and reports a failure.
    let pages = (2 * MIB..2 * MIB + LIMIT).step_by(PAGE as usize);
    let grown = cgroup.inside(|| {
        enclave.map(2 * MIB..2 * MIB + LIMIT, READ_WRITE).unwrap();
        pages
            .take_while(|offset| faults_in(enclave.base + offset))
            .count()
    });
    assert!(grown > 0);
    assert_eq!(usage(&cgroup), LIMIT);
}

/// Whether the enclave has a page there after a fault.
fn faults_in(address: u64) -> bool {
    // SAFETY: the kernel reads a path, which an enclave's page gives as ones.
    let result = unsafe { libc::access(address as _, libc::F_OK) };
    result == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}

fn descriptors() {
    let (cgroup, _occupant) = limited("descriptors", LIMIT);
    let (stranger, _other_occupant) = limited("stranger", LIMIT);
    let from_outside = open_device();
    assert_stopped_at_limit(cgroup.inside(|| take_twice_the_limit(from_outside)).1);

    let unlimited = new_reader();
    let grow = |enclave| errno(augment(enclave, MIB, PAGE));
    assert_eq!(cgroup.inside(|| grow(&unlimited)), Some(libc::EACCES));
    assert_eq!(Cgroup::new("free").inside(|| grow(&unlimited)), None);

    let own = cgroup.inside(new_reader);
    assert_eq!(grow(&own), Some(libc::EACCES));
    stranger.inside(|| {
        assert_eq!(grow(&own), Some(libc::EACCES));
        assert_eq!(errno(own.map(0..PAGE, libc::PROT_READ)), Some(libc::EACCES));
        assert!(!faults_in(own.base + TCS), "an older mapping works");
    });
    assert!(cgroup.inside(|| faults_in(own.base + TCS)));
}

/// Ends the process if it waits in vain, since a panic would wait for the other threads.
fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        if start.elapsed().as_secs() > 20 {
            eprintln!("still not true that {what}");
            std::process::exit(1);
        }
        sleep(Duration::from_millis(50));
    }
}

/// Else a container could hand its enclaves to a sibling, restart, and get its limit anew.
fn ended_container() {
    let free_pages = monitor_status().free_pages;
    let (cgroup, occupant) = limited("ended", LIMIT);
    let other = Cgroup::new("unlimited");
    let [doomed, spared] = [&cgroup, &other].map(|cgroup| {
        cgroup.inside(|| {
            // It runs for ever, unless its argument is 0.
            let enclave = Enclave::new(code!("5: test rax, rax" "jnz 5b"));
            enclave.call(0).unwrap();
            enclave
        })
    });
    let id = cgroup.id();
    let run_for_ever = || vdso::enter(leaf::EENTER, doomed.base + TCS, 0, 1).function;
    scope(|scope| {
        let thread = scope.spawn(run_for_ever);
        sleep(Duration::from_millis(200));
        drop(occupant);
        wait_until("the enclave is destroyed", || usage(&cgroup) == 0);
        assert_eq!(thread.join().unwrap(), leaf::ERESUME);
    });
    spared.call(0).unwrap();
    assert_eq!(run_for_ever(), leaf::EENTER);
    assert_eq!(errno(augment(&doomed, ABSENT, PAGE)), Some(libc::EACCES));
    drop(spared);
    assert_eq!(monitor_status().free_pages, free_pages);
    cgroup.remove();
    wait_until("the limit is gone", || limit_status(id).is_none());
}

fn required_limit() {
    const WAIT: &str = "/sys/module/motte/parameters/limit_wait";
    let (containers, _occupant) = limited("containers", SetEpcLimit::REQUIRED);
    let container = containers.child("container");
    let wait = fs::read(WAIT).unwrap();
    fs::write(WAIT, "0").unwrap();
    let result = container.inside(try_create);
    fs::write(WAIT, wait).unwrap();
    assert_eq!(errno(result), Some(libc::ENOMEM), "it needs no limit");

    container.inside(|| {
        scope(|scope| {
            let early = scope.spawn(|| take_twice_the_limit(open_device()).1);
            sleep(Duration::from_millis(300));
            set_limit(&container, LIMIT).unwrap();
            assert_stopped_at_limit(early.join().unwrap());
        });
    });
}

/// A scheduler may promise a container more than the share.
fn instead_of_the_share() {
    let limit = monitor_status().epc.size - MIB;
    let take = || {
        let device = create(open_as(1000), EnclaveConfigure::RESIDENT);
        add(&device, 0, RANGE)
    };
    assert!(take() < limit - 4 * OVERHEAD);
    assert!(limited("large", limit).0.inside(take) > limit - 4 * OVERHEAD);
}
