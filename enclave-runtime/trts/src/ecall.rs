//! Deciding whether an ECALL may run, and running it.

use core::cell::Cell;
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering};

use motte_abi::call::{NEW_THREAD, Status, command};

use crate::{address_of, entry, growth, image, ocall::Area, start, thread::Thread};

type Bridge = unsafe extern "C" fn(argument: usize) -> Status;

/// A row of `g_ecall_table`, which `sgx_edger8r` generates.
#[repr(C)]
struct Ecall {
    bridge: Option<Bridge>,
    is_private: u8,
}

#[repr(C)]
struct Table<T> {
    count: usize,
    rows: [T; 0],
}

/// An ECALL in progress. It lives on the stack of the thread that runs it.
pub struct Frame {
    pub area: Cell<Area>,
    /// The OCALL that this ECALL is waiting for.
    pub ocall: Cell<Option<u32>>,
    outer: *const Frame,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Nested,
    /// Counted in [`CALLERS`].
    Root,
    /// Belongs to the enclave itself, whose destructors may need it to finish.
    Internal,
}

/// The number of the application's threads that are in an ECALL, plus [`CLOSED`].
static CALLERS: AtomicUsize = AtomicUsize::new(0);
const CLOSED: usize = 1 << 63;

fn ecalls() -> &'static [Ecall] {
    let table = address_of!("g_ecall_table") as *const Table<Ecall>;
    // SAFETY: the generated table is constant once relocated, and has `count` rows.
    unsafe { core::slice::from_raw_parts((&raw const (*table).rows).cast(), (*table).count) }
}

fn allow_table() -> *const Table<u8> {
    address_of!("g_dyn_entry_table") as _
}

pub fn ocall_count() -> usize {
    // SAFETY: the generated table is constant.
    unsafe { (*allow_table()).count }
}

fn allows(ocall: u32, ecall: usize) -> bool {
    // SAFETY: the table has a row for each OCALL and a column for each ECALL, and both indices
    // have been checked.
    unsafe {
        let rows = (&raw const (*allow_table()).rows).cast::<u8>();
        *rows.add(ocall as usize * ecalls().len() + ecall) != 0
    }
}

/// Runs a command that arrived with CSSA 0, on the thread's stack.
pub extern "C" fn dispatch(
    command: i64,
    argument: usize,
    area_start: usize,
    thread: &Thread,
    area_size: usize,
    flags: u64,
) -> Status {
    if !start::is_running() {
        return start::start(thread, command, [argument as u64, flags]);
    }
    if let Some(outer) = thread.frame() {
        return nested(thread, outer, command as usize, argument);
    }
    let area = Area::checked(area_start, area_size);
    match ecall(command as usize) {
        Some(Ecall {
            is_private: 1.., ..
        }) => Status::ECALL_NOT_ALLOWED,
        Some(ecall) => root(thread, Kind::Root, ecall.bridge, argument, area, flags),
        None => built_in(thread, command, argument, area, flags),
    }
}

#[inline(always)]
fn root(
    thread: &Thread,
    kind: Kind,
    bridge: Option<Bridge>,
    argument: usize,
    area: Area,
    flags: u64,
) -> Status {
    let Some(bridge) = bridge else {
        return Status::INVALID_FUNCTION;
    };
    if kind == Kind::Root && CALLERS.fetch_add(1, Ordering::Acquire) & CLOSED != 0 {
        return Status::ENCLAVE_LOST;
    }
    let frame = Frame::new(area, None, kind);
    thread.set_frame(&frame);
    if flags & NEW_THREAD != 0 {
        thread.drop_storage();
    }
    thread.ensure_storage();
    crate::privileged::refresh(thread);
    if kind == Kind::Root {
        start::construct_once();
    }
    // SAFETY: a bridge checks its own argument.
    let status = unsafe { bridge(argument) };
    finish(thread, kind, core::ptr::null());
    status
}

#[cold]
#[inline(never)]
fn built_in(thread: &Thread, command: i64, argument: usize, area: Area, flags: u64) -> Status {
    // SAFETY: each hook is absent or has the signature of a bridge.
    let hook = |address| unsafe { transmute::<usize, Option<Bridge>>(address) };
    // What another TCS still holds may point to globals that have been destroyed.
    if CALLERS.load(Ordering::Acquire) & CLOSED != 0 {
        thread.abandon_storage();
    }
    let (kind, bridge, flags) = match command {
        command::SWITCHLESS => (
            Kind::Root,
            hook(address_of!(weak "motte_switchless_entry")),
            flags,
        ),
        command::PTHREAD => (
            Kind::Internal,
            hook(address_of!(weak "motte_pthread_entry")),
            NEW_THREAD,
        ),
        command::DESTROY if !close() => return Status::BUSY,
        command::DESTROY => (Kind::Internal, Some(destroy as Bridge), flags),
        command::ADD_THREAD => return growth::threads::add(thread, argument as u64),
        _ => return Status::INVALID_FUNCTION,
    };
    root(thread, kind, bridge, argument, area, flags)
}

fn ecall(index: usize) -> Option<&'static Ecall> {
    let ecall = ecalls().get(index)?;
    // SAFETY: LFENCE has no operands. It keeps a mispredicted bounds check from choosing the call.
    unsafe { core::arch::x86_64::_mm_lfence() };
    Some(ecall)
}

#[inline(never)]
fn nested(thread: &Thread, outer: &Frame, index: usize, argument: usize) -> Status {
    let Some(bridge) = ecall(index).and_then(|ecall| ecall.bridge) else {
        return Status::INVALID_FUNCTION;
    };
    if !outer.ocall.get().is_some_and(|ocall| allows(ocall, index)) {
        return Status::ECALL_NOT_ALLOWED;
    }
    let frame = Frame::new(outer.area.get().rest(), Some(outer), Kind::Nested);
    thread.set_frame(&frame);
    // SAFETY: a bridge checks its own argument.
    let status = unsafe { bridge(argument) };
    finish(thread, Kind::Nested, outer);
    status
}

/// Succeeds once. Destructors that ran beside an ECALL would give the host a use after free.
fn close() -> bool {
    CALLERS
        .compare_exchange(0, CLOSED, Ordering::Acquire, Ordering::Relaxed)
        .is_ok()
}

extern "C" fn destroy(_: usize) -> Status {
    // As in C++, the thread's variables go before the global ones.
    let thread = Thread::current();
    thread.drop_storage();
    thread.ensure_storage();
    start::destruct();
    Status::SUCCESS
}

impl Frame {
    fn new(area: Area, outer: Option<&Frame>, kind: Kind) -> Self {
        let outer = outer.map_or(core::ptr::null(), core::ptr::from_ref);
        Self {
            area: Cell::new(area),
            ocall: Cell::new(None),
            outer,
            kind,
        }
    }
}

#[inline(always)]
fn finish(thread: &Thread, kind: Kind, outer: *const Frame) {
    if kind == Kind::Internal || (kind == Kind::Root && !image::binds_threads()) {
        thread.drop_storage();
    }
    if kind == Kind::Root {
        CALLERS.fetch_sub(1, Ordering::Release);
    }
    thread.set_frame(outer);
}

#[unsafe(no_mangle)]
extern "C" fn motte_leave_ecall(status: Status) -> ! {
    let thread = Thread::current();
    let Some(frame) = thread.frame() else {
        crate::crash::abort()
    };
    finish(thread, frame.kind, frame.outer);
    // SAFETY: the frame is finished, and the runtime's own stack frames hold nothing to drop.
    unsafe { entry::motte_unwind_to_entry(status) }
}
