//! EREPORT and EGETKEY.

use libos_abi::layout::LINK_ADDRESS;
use motte_abi::leaf::{EGETKEY, EREPORT};
use motte_abi::sgx::{Key, KeyRequest, Report, ReportData, TargetInfo};
use zerocopy::FromZeros;

use super::leaf::{leaf, operand};

/// As strictly as any operand must be.
#[repr(C, align(512))]
struct Aligned<T>(T);

/// For a value on the vCPU's stack, which is mapped at its offset from the linked address.
fn on_stack<T>(value: &mut Aligned<T>) -> u64 {
    operand(core::ptr::from_mut(value).expose_provenance() as u64 - LINK_ADDRESS)
}

pub fn ereport(target: &TargetInfo, data: &ReportData) -> Report {
    let (mut target, mut data) = (Aligned(*target), Aligned(*data));
    let mut report = Aligned(Report::new_zeroed());
    let operands = [
        on_stack(&mut target),
        on_stack(&mut data),
        on_stack(&mut report),
    ];
    // SAFETY: it writes only the report.
    unsafe { leaf(EREPORT, operands) };
    report.0
}

pub fn egetkey(request: &KeyRequest) -> Option<Key> {
    let (mut request, mut key) = (Aligned(*request), Aligned(Key::default()));
    // SAFETY: it writes only the key.
    let [error, ..] = unsafe { leaf(EGETKEY, [on_stack(&mut request), on_stack(&mut key), 0]) };
    (error == 0).then_some(key.0)
}
