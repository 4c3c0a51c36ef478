//! The tables that `sgx_edger8r` generates.

use motte_abi::call::Status;

use crate::address_of;

pub type Bridge = unsafe extern "C" fn(argument: usize) -> Status;

/// A row of `g_ecall_table`, which `sgx_edger8r` generates.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ecall {
    pub bridge: Option<Bridge>,
    pub is_private: u8,
}

#[repr(C)]
struct Table<T> {
    count: usize,
    rows: [T; 0],
}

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

/// Whether the host may make an ECALL during a request. The runtime's own requests allow none.
pub fn allows(request: i64, ecall: usize) -> bool {
    let ocall = request as usize;
    if ocall >= ocall_count() || ecall >= ecalls().len() {
        return false;
    }
    // SAFETY: the table has a row for each OCALL and a column for each ECALL.
    unsafe {
        let rows = (&raw const (*allow_table()).rows).cast::<u8>();
        *rows.add(ocall * ecalls().len() + ecall) != 0
    }
}

pub fn ecall(index: usize) -> Option<Ecall> {
    let ecall = ecalls().get(index)?;
    // SAFETY: LFENCE has no operands. It keeps a mispredicted bounds check from choosing the call.
    unsafe { core::arch::x86_64::_mm_lfence() };
    Some(*ecall)
}

#[inline(always)]
pub fn public_bridge(command: i64) -> Option<Bridge> {
    let ecall = ecall(command as usize)?;
    let bridge = ecall.bridge?;
    (ecall.is_private == 0).then_some(bridge)
}
