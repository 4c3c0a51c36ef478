//! Deciding whether an ECALL may run, and running it.

use core::cell::Cell;
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering};

use motte_abi::call::{NEW_THREAD, Status, command};

use crate::{address_of, entry, image, ocall::Area, start, thread::Thread};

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
    let (bridge, kind) = match root_bridge(command) {
        Ok(found) => found,
        Err(status) => return status,
    };
    if kind == Kind::Root && CALLERS.fetch_add(1, Ordering::Acquire) & CLOSED != 0 {
        return Status::ENCLAVE_LOST;
    }
    let frame = Frame::new(Area::checked(area_start, area_size), None, kind);
    thread.set_frame(&frame);
    if !thread.has_storage() || flags & NEW_THREAD != 0 || command == command::PTHREAD {
        thread.renew_storage();
    }
    if kind == Kind::Root {
        start::construct_once();
    }
    // SAFETY: a bridge checks its own argument.
    let status = unsafe { bridge(argument) };
    frame.finish(thread);
    status
}

fn root_bridge(command: i64) -> Result<(Bridge, Kind), Status> {
    // SAFETY: each hook is absent or has the signature that motte_runtime.h gives it.
    let hook = |address| unsafe { transmute::<usize, Option<Bridge>>(address) };
    let (bridge, kind) = match ecalls().get(command as usize) {
        Some(ecall) if ecall.is_private != 0 => return Err(Status::ECALL_NOT_ALLOWED),
        Some(_) => (bridge_of(command as usize), Kind::Root),
        None => match command {
            command::SWITCHLESS => (hook(address_of!(weak "motte_switchless_entry")), Kind::Root),
            command::PTHREAD => (
                hook(address_of!(weak "motte_pthread_entry")),
                Kind::Internal,
            ),
            command::DESTROY => (Some(destroy as Bridge), Kind::Internal),
            _ => (None, Kind::Root),
        },
    };
    Ok((bridge.ok_or(Status::INVALID_FUNCTION)?, kind))
}

fn bridge_of(index: usize) -> Option<Bridge> {
    let ecall = ecalls().get(index)?;
    // SAFETY: LFENCE has no operands. It keeps a mispredicted bounds check from choosing the call.
    unsafe { core::arch::x86_64::_mm_lfence() };
    ecall.bridge
}

#[inline(never)]
fn nested(thread: &Thread, outer: &Frame, index: usize, argument: usize) -> Status {
    let Some(bridge) = bridge_of(index) else {
        return Status::INVALID_FUNCTION;
    };
    if !outer.ocall.get().is_some_and(|ocall| allows(ocall, index)) {
        return Status::ECALL_NOT_ALLOWED;
    }
    let frame = Frame::new(outer.area.get().rest(), Some(outer), Kind::Nested);
    thread.set_frame(&frame);
    // SAFETY: a bridge checks its own argument.
    let status = unsafe { bridge(argument) };
    frame.finish(thread);
    status
}

/// Destructors that ran beside an ECALL would give the host a use after free.
extern "C" fn destroy(_: usize) -> Status {
    if CALLERS
        .compare_exchange(0, CLOSED, Ordering::Acquire, Ordering::Relaxed)
        .is_err()
    {
        return Status::BUSY;
    }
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

    #[inline(always)]
    fn finish(&self, thread: &Thread) {
        if self.kind == Kind::Internal || (self.kind == Kind::Root && !image::binds_threads()) {
            thread.drop_storage();
        }
        if self.kind == Kind::Root {
            CALLERS.fetch_sub(1, Ordering::Release);
        }
        thread.set_frame(self.outer);
    }
}

#[unsafe(no_mangle)]
extern "C" fn motte_leave_ecall(status: Status) -> ! {
    let thread = Thread::current();
    let Some(frame) = thread.frame() else {
        crate::crash::abort()
    };
    frame.finish(thread);
    // SAFETY: the frame is finished, and the runtime's own stack frames hold nothing to drop.
    unsafe { entry::motte_unwind_to_entry(status) }
}
