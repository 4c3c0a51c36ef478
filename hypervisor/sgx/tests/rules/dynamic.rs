//! SGX2's leaves, and what a resident enclave is spared.

use motte_abi::leaf::{CONSENT, PROTECT_BATCH};
use motte_abi::sgx::*;
use motte_sgx::{EnterError, HypercallError, Outcome, Thread};
use motte_x86::{Access, Exception, LinearAddr, Registers, page_fault, rflags};
use zerocopy::IntoBytes;

use crate::rig::*;

const NEW: u64 = BASE + SIZE / 2;
const MISMATCH: u64 = ErrorCode::PageAttributesMismatch as u64;
const NOT_MODIFIABLE: HypercallError = HypercallError::Sgx(ErrorCode::PageNotModifiable);

type Leaf = fn(&Thread<'static, 'static>, &mut Registers) -> Result<Outcome, Exception>;

fn info(page_type: PageType, rights: Rights, progress: u64) -> SecInfo {
    let mut info = SecInfo::new(page_type, rights);
    info.flags |= progress;
    info
}

fn pending() -> SecInfo {
    info(PageType::Reg, RW, SecInfo::PENDING)
}

fn modified(page_type: PageType) -> SecInfo {
    info(page_type, Rights::empty(), SecInfo::MODIFIED)
}

/// Runs a leaf that takes a SECINFO and a page, and returns RAX.
fn run(
    rig: &Rig,
    enclave: &Enclave,
    leaf: Leaf,
    info: SecInfo,
    page: u64,
) -> Result<u64, Exception> {
    rig.write(enclave.at(DATA), info.as_bytes());
    let mut registers = Registers::default();
    (registers.gprs.rbx, registers.gprs.rcx, registers.gprs.rdx) = (DATA, page, CODE);
    assert_eq!(leaf(&enclave.enter(), &mut registers)?, Outcome::Done);
    assert_eq!(registers.rflags & rflags::ZF != 0, registers.gprs.rax != 0);
    Ok(registers.gprs.rax)
}

fn protect(
    thread: &Thread,
    page: u64,
    count: u64,
    value: u64,
) -> Result<(Outcome, u64), Exception> {
    run_leaf([value, page, count], |registers| thread.protect(registers))
}

/// The error code of an access, or `None` if it is allowed.
fn fault(enclave: &Enclave, address: u64, access: Access) -> Option<u32> {
    let fault = enclave.enter().explain_fault(LinearAddr(address), access);
    fault.map(|fault| fault.error_code)
}

#[test]
fn an_added_page_is_zero_and_useless_until_it_is_accepted_as_it_is() {
    let rig = Rig::new();
    assert_eq!(
        rig.build(&secs()).augment(NEW),
        Err(HypercallError::INVALID)
    );
    let mut enclave = rig.running(&secs());
    assert_eq!(enclave.augment(DATA), Err(HypercallError::INVALID));
    assert_eq!(enclave.augment(BASE + SIZE), Err(HypercallError::INVALID));
    assert_eq!(fault(&enclave, NEW, Access::Write), Some(0x6));
    let page = enclave.augment(NEW).unwrap();
    assert_eq!(rig.bytes(page), [0; 4096]);
    assert_eq!(fault(&enclave, NEW, Access::Write), Some(0x8007));
    assert_eq!(rig.sgx.emodpr(page, Rights::READ), Err(NOT_MODIFIABLE));
    assert_eq!(rig.sgx.emodt(page, PageType::Trim), Err(NOT_MODIFIABLE));

    let accept = |info, page| run(&rig, &enclave, Thread::eaccept, info, page);
    assert_eq!(accept(info(PageType::Reg, RW, 0), NEW), Ok(MISMATCH));
    assert_eq!(accept(modified(PageType::Tcs), NEW), Ok(MISMATCH));
    assert_eq!(accept(modified(PageType::Reg), NEW), Err(Exception::GP));
    assert_eq!(accept(pending(), NEW + 8), Err(Exception::GP));
    assert_eq!(accept(pending(), NEW), Ok(0));
    assert_eq!(accept(pending(), NEW), Ok(MISMATCH), "not twice");
    assert_eq!(fault(&enclave, NEW, Access::Write), None);
    assert_eq!(fault(&enclave, NEW, Access::Fetch), Some(0x8015));
}

#[test]
fn a_page_is_accepted_with_a_copy_only_once() {
    let rig = Rig::new();
    let mut enclave = rig.running(&secs());
    let page = enclave.augment(NEW).unwrap();
    let code = info(PageType::Reg, Rights::READ | Rights::EXECUTE, 0);
    assert_eq!(run(&rig, &enclave, Thread::eacceptcopy, code, NEW), Ok(0));
    assert_eq!(rig.bytes(page), rig.bytes(enclave.at(CODE)));
    assert_eq!(fault(&enclave, NEW, Access::Fetch), None);
    assert_eq!(fault(&enclave, NEW, Access::Write), Some(0x8007));
    for taken in [NEW, TCS] {
        let again = run(&rig, &enclave, Thread::eacceptcopy, code, taken);
        assert_eq!(again, Ok(MISMATCH));
    }
}

#[test]
fn linux_restricts_only_with_every_thread_out_and_only_the_enclave_extends() {
    let rig = Rig::new();
    let enclave = rig.running(&secs());
    let (address, page) = (SSA + PAGE, enclave.at(SSA + PAGE));
    let thread = enclave.enter();
    let generation = thread.generation;
    assert_eq!(rig.sgx.emodpr(page, Rights::READ), Err(ACTIVE));
    assert_eq!(rig.sgx.emodt(page, PageType::Trim), Err(ACTIVE));
    assert_eq!(rig.sgx.withhold(page, Rights::WRITE), Err(ACTIVE));
    rig.sgx.pause(enclave.secs, true).unwrap();
    drop(thread);
    let entered = rig.eenter(enclave.at(TCS), XCR0, &mut caller());
    assert_eq!(entered.err(), Some(EnterError::Retry));
    assert_eq!(rig.sgx.emodpr(page, Rights::READ), Ok(()));
    assert_eq!(rig.sgx.emodpr(page, Rights::all()), Ok(()));
    rig.sgx.pause(enclave.secs, false).unwrap();
    assert_ne!(enclave.enter().generation, generation);
    assert_eq!(fault(&enclave, address, Access::Write), Some(0x8007));

    let extend: Leaf = |thread, registers| thread.emodpe(registers);
    let write = info(PageType::Reg, Rights::WRITE, 0);
    assert_eq!(run(&rig, &enclave, extend, write, address), Ok(0));
    assert_eq!(fault(&enclave, address, Access::Write), None);
    assert!(run(&rig, &enclave, extend, write, TCS).is_err());
}

#[test]
fn withheld_rights_fault_as_the_processs_page_table_would() {
    let rig = Rig::new();
    let enclave = rig.running(&secs());
    for (withheld, access, code) in [
        (Rights::WRITE, Access::Write, Some(0x7)),
        (Rights::WRITE, Access::Read, None),
        (Rights::all(), Access::Read, Some(page_fault::USER)),
        (Rights::empty(), Access::Write, None),
        (Rights::empty(), Access::Fetch, Some(0x8015)),
    ] {
        rig.sgx.withhold(enclave.at(DATA), withheld).unwrap();
        assert_eq!(fault(&enclave, DATA, access), code, "{withheld:?}");
    }
}

#[test]
fn a_new_tcs_is_entered_only_after_the_enclave_has_accepted_a_clean_one() {
    let rig = Rig::new();
    let mut enclave = rig.running(&secs());
    let page = enclave.augment(NEW).unwrap();
    run(&rig, &enclave, Thread::eaccept, pending(), NEW).unwrap();
    rig.write(page, &tcs_page());
    rig.sgx.emodt(page, PageType::Tcs).unwrap();
    let enter = || {
        let mut registers = caller();
        registers.gprs.rbx = NEW;
        rig.eenter(page, XCR0, &mut registers).is_ok()
    };
    assert!(!enter());
    assert_eq!(fault(&enclave, NEW, Access::Read), Some(0x8005));

    let accept = || {
        run(
            &rig,
            &enclave,
            Thread::eaccept,
            modified(PageType::Tcs),
            NEW,
        )
    };
    // The flags, CSSA, the AEP, and the thread's saved state.
    for (offset, value) in [(8, 1), (24, 2), (40, 1), (72, 1), (4095, 1)] {
        let mut forged = tcs_page();
        forged[offset] = value;
        rig.write(page, &forged);
        assert_eq!(accept(), Err(Exception::GP), "byte {offset}");
    }
    rig.write(page, &tcs_page());
    assert_eq!(accept(), Ok(0));
    assert!(enter());
}

#[test]
fn linux_cannot_make_a_resident_enclave_fault() {
    let rig = Rig::new();
    let enclave = rig.resident();
    let page = enclave.at(DATA);
    assert_eq!(
        rig.sgx.emodpr(page, Rights::READ),
        Err(HypercallError::RESIDENT)
    );
    assert_eq!(
        rig.sgx.emodt(page, PageType::Trim),
        Err(HypercallError::RESIDENT)
    );
    assert_eq!(
        rig.sgx.withhold(page, Rights::WRITE),
        Err(HypercallError::RESIDENT)
    );
    assert_eq!(fault(&enclave, DATA, Access::Write), None);

    rig.sgx.eremove(page).unwrap();
    let entered = rig.eenter(enclave.at(TCS), XCR0, &mut caller());
    assert_eq!(entered.err(), Some(EnterError::Fault(Exception::GP)));
}

#[test]
fn linux_cannot_ask_for_the_rights_of_a_resident_enclaves_page() {
    let rig = Rig::new();
    let enclave = rig.resident();
    let (address, page) = (SSA + PAGE, enclave.at(SSA + PAGE));
    let answers = || -> Vec<_> {
        let all = (0..8).filter_map(Rights::from_bits);
        all.map(|kept| rig.sgx.emodpr(page, kept)).collect()
    };
    let while_writable = answers();
    let restricted = protect(&enclave.enter(), address, 1, Rights::READ.bits().into());
    assert_eq!(restricted, Ok((Outcome::Restricted, 0)));
    assert_eq!(answers(), while_writable);
}

#[test]
fn an_enclave_that_lost_a_page_is_not_initialized() {
    let rig = Rig::new();
    let enclave = rig.build(&secs());
    rig.sgx.eremove(enclave.at(DATA)).unwrap();
    let sigstruct = enclave.sigstruct(Default::default());
    assert_eq!(enclave.init(&sigstruct), Err(HypercallError::INVALID));
}

#[test]
fn a_resident_enclave_gives_up_the_pages_that_it_chooses() {
    let rig = Rig::new();
    let enclave = rig.resident();
    let (address, page) = (SSA + PAGE, enclave.at(SSA + PAGE));
    let restricted = protect(&enclave.enter(), address, 1, 0);
    assert_eq!(restricted, Ok((Outcome::Restricted, 0)));
    assert_eq!(
        rig.sgx.emodt(page, PageType::Trim),
        Err(HypercallError::RESIDENT)
    );
    let consented = protect(&enclave.enter(), address, 1, CONSENT);
    assert_eq!(consented, Ok((Outcome::Done, 0)));
    assert_eq!(rig.sgx.emodt(page, PageType::Trim), Ok(()));
    let trimmed = modified(PageType::Trim);
    assert_eq!(
        run(&rig, &enclave, Thread::eaccept, trimmed, address),
        Ok(0)
    );
    assert_eq!(rig.sgx.remove_trimmed(page), Ok(()));
    assert_eq!(fault(&enclave, address, Access::Read), Some(0x4));
}

#[test]
fn a_restriction_beside_another_thread_is_not_tracked_until_a_tlb_shootdown() {
    let rig = Rig::new();
    let enclave = rig.with_threads(2);
    let other = enclave.enter_through(THREADS[1]);
    let (address, read) = (SSA + PAGE, Rights::READ.bits().into());

    assert!(protect(&enclave.enter(), address, 3, read).is_err());
    assert_eq!(fault(&enclave, address, Access::Write), None, "all or none");
    let not_tracked = ErrorCode::NotTracked as u64;
    let restricted = protect(&enclave.enter(), address, 1, read);
    assert_eq!(restricted, Ok((Outcome::Restricted, not_tracked)));
    let restricted = info(PageType::Reg, Rights::READ, SecInfo::PR);
    let accept = || run(&rig, &enclave, Thread::eaccept, restricted, address);
    assert_eq!(accept(), Ok(not_tracked));
    drop(other);
    rig.sgx.emodpr(enclave.at(address), Rights::all()).unwrap();
    assert_eq!(accept(), Ok(0));
}

const ACCEPTED: Result<(Outcome, u64), Exception> = Ok((Outcome::Done, 0));

#[test]
fn a_batch_is_accepted_whole_or_not_at_all() {
    let rig = Rig::new();
    let mut enclave = rig.running(&secs());
    let pages = [0, 1, 2, 3].map(|index| NEW + index * PAGE);
    for address in pages {
        enclave.augment(address).unwrap();
    }
    let accept = |rights, start, count| {
        accept_pages(
            &enclave.enter(),
            info(PageType::Reg, rights, 0),
            start,
            count,
        )
    };
    let allowed = |access| pages.map(|address| fault(&enclave, address, access).is_none());
    let missing = Exception::page_fault(LinearAddr(NEW + 4 * PAGE), Access::Read, 0);
    assert_eq!(accept(RW, NEW, 5), Err(missing));
    assert_eq!(accept(Rights::READ, pages[3], 1), ACCEPTED, "left locked");
    assert_eq!(
        accept(RW, NEW, 4),
        Ok((Outcome::Done, MISMATCH)),
        "accepted twice"
    );
    assert_eq!(allowed(Access::Read), [false, false, false, true]);
    assert_eq!(accept(Rights::all(), NEW, 3), ACCEPTED);
    for access in [Access::Write, Access::Fetch] {
        assert_eq!(allowed(access), [true, true, true, false]);
    }
}

#[test]
fn a_batch_has_a_limit_and_legal_flags() {
    let rig = Rig::new();
    let mut enclave = rig.running(&secs());
    let last = BASE + SIZE - PAGE;
    enclave.augment(last).unwrap();
    let (thread, regular) = (enclave.enter(), info(PageType::Reg, RW, 0));
    for (info, start, count) in [
        (regular, last, 2),
        (regular, last + 8, 1),
        (regular, NEW, PROTECT_BATCH + 1),
        (pending(), last, 1),
        (info(PageType::Reg, Rights::WRITE, 0), last, 1),
        (info(PageType::Trim, Rights::READ, 0), last, 1),
        (info(PageType::Tcs, Rights::empty(), 0), last, 1),
    ] {
        let outcome = accept_pages(&thread, info, start, count);
        assert_eq!(
            outcome,
            Err(Exception::GP),
            "{:#x}, {count} pages",
            info.flags
        );
    }
    assert_eq!(accept_pages(&thread, regular, last, 1), ACCEPTED);
}

#[test]
fn a_batch_of_trimmed_pages_has_no_other_page() {
    let rig = Rig::new();
    let enclave = rig.resident();
    let (start, pages) = (
        SSA + PAGE,
        [SSA + PAGE, DATA].map(|address| enclave.at(address)),
    );
    let accept = |page_type| {
        accept_pages(
            &enclave.enter(),
            info(page_type, Rights::empty(), 0),
            start,
            2,
        )
    };
    assert!(protect(&enclave.enter(), start, 2, CONSENT).is_ok());
    rig.sgx.emodt(pages[0], PageType::Trim).unwrap();
    assert_eq!(accept(PageType::Trim), Ok((Outcome::Done, MISMATCH)));
    rig.sgx.emodt(pages[1], PageType::Trim).unwrap();
    assert_eq!(accept(PageType::Reg), Ok((Outcome::Done, MISMATCH)));
    assert_eq!(rig.sgx.remove_trimmed(pages[0]), Err(NOT_MODIFIABLE));
    assert_eq!(accept(PageType::Trim), ACCEPTED);
    assert_eq!(pages.map(|page| rig.sgx.remove_trimmed(page)), [Ok(()); 2]);
}
