//! The leaves for a kernel in a P-enclave: SYSCALL, the upcall and TLB shootdown.

use motte_abi::leaf::{FLUSH_QUERY, FLUSH_REQUEST};
use motte_abi::sgx::PageType;
use motte_x86::descriptors::TrapFrame;
use motte_x86::{Access, Exception, LinearAddr};

use crate::rig::*;

const ENTRY: u64 = 0xffff_8000_0000_0000;

#[test]
fn syscall_needs_a_canonical_entry_and_is_one_threads_own() {
    let rig = Rig::new();
    let enclave = rig.with_threads(2);
    let entry_of = |tcs| enclave.enter_through(tcs).syscall_entry().map(u64::from);
    for (entry, cr3) in [
        (0, PAGE),
        (ENTRY - 1, PAGE),
        (1 << 47, PAGE),
        (ENTRY, PAGE + 8),
    ] {
        let enabled = enclave.enter().enable_syscall(entry, cr3);
        assert_eq!(enabled, Err(Exception::GP), "{entry:#x} with CR3 {cr3:#x}");
    }
    assert_eq!(entry_of(TCS), None);
    enclave.enter().enable_syscall(ENTRY, PAGE).unwrap();
    assert_eq!([TCS, THREADS[1]].map(entry_of), [Some(ENTRY), None]);
}

#[test]
fn an_upcall_is_no_exception_and_never_reaches_ring_0() {
    let rig = Rig::new();
    let enclave = rig.running(&secs());
    let thread = enclave.enter();
    thread.set_trap_frame(&TrapFrame::USER);
    for vector in [1, 14, 31, 256, 1 << 32 | 32] {
        assert_eq!(
            thread.set_upcall(vector),
            Err(Exception::GP),
            "vector {vector}"
        );
    }
    for vector in [32, 0, 255] {
        thread.set_upcall(vector).unwrap();
        assert_eq!(thread.upcall().map_or(0, u8::from), vector as u8);
    }
    thread.set_trap_frame(&TrapFrame::KERNEL);
    assert_eq!(thread.upcall(), None, "in ring 0");
}

#[test]
fn a_flush_is_not_tracked_while_the_thread_runs_on_without_it() {
    let rig = Rig::new();
    let enclave = rig.with_threads(2);
    let (requester, other) = (enclave.enter(), enclave.enter_through(THREADS[1]));
    let flush = |operation| flush_tlb(&requester, THREADS[1], operation).unwrap();
    let operations = [FLUSH_QUERY, FLUSH_REQUEST, FLUSH_QUERY];
    assert_eq!(operations.map(flush), [true, false, false]);
    assert!(!requester.take_flush_request() && other.take_flush_request());
    assert_eq!(operations.map(flush), [true, false, false]);
    drop(other);
    assert_eq!(operations.map(flush), [true; 3]);
    let other = enclave.enter_through(THREADS[1]);
    assert!(other.take_flush_request() && !other.take_flush_request());
    assert_eq!(flush_tlb(&requester, TCS, FLUSH_REQUEST), Ok(true));
    assert!(requester.take_flush_request());
}

#[test]
fn a_flush_names_only_an_accepted_tcs_of_the_same_enclave() {
    let rig = Rig::new();
    let enclave = rig.running(&secs());
    rig.sgx
        .emodt(enclave.at(SSA + PAGE), PageType::Tcs)
        .unwrap();
    let thread = enclave.enter();
    let refused = |address| Exception::refused_by_sgx(LinearAddr(address), Access::Read);
    let missing = Exception::page_fault(LinearAddr(DATA + PAGE), Access::Read, 0);
    for (address, operation, fault) in [
        (CODE, FLUSH_REQUEST, refused(CODE)),
        (SSA + PAGE, FLUSH_REQUEST, refused(SSA + PAGE)),
        (DATA + PAGE, FLUSH_REQUEST, missing),
        (TCS + 8, FLUSH_REQUEST, Exception::GP),
        (TCS + SIZE, FLUSH_REQUEST, Exception::GP),
        (TCS, 2, Exception::GP),
    ] {
        assert_eq!(
            flush_tlb(&thread, address, operation),
            Err(fault),
            "{address:#x}"
        );
    }
}
