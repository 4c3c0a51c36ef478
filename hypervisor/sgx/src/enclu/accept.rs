//! How an enclave changes its own pages: EACCEPT, EACCEPTCOPY, EMODPE, and Motte's ACCEPT_PAGES
//! and PROTECT.

use core::sync::atomic::Ordering::Relaxed;

use motte_abi::leaf::{CONSENT, PROTECT_BATCH};
use motte_abi::sgx::{ErrorCode, Gprs, PageType, Rights, SecInfo, Tcs};
use motte_x86::{Access, Exception, LinearAddr, PAGE, Registers};

use super::operands::set_result;
use super::thread::{TCS, Thread};
use crate::checks::{is_zero, require, require_or_gp};
use crate::epc::{EpcPage, Kind, State};

const MISMATCH: Result<(), ErrorCode> = Err(ErrorCode::PageAttributesMismatch);

/// How a leaf ended that did not fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    Done,
    /// Done, but pages have lost rights, so this CPU must flush its TLB before the enclave goes on.
    Restricted,
    /// Another CPU is changing the page. The instruction runs again, once this CPU has flushed its TLB.
    Retry,
}

impl<'a> Thread<'_, 'a> {
    pub fn eaccept(&self, registers: &mut Registers) -> Result<Outcome, Exception> {
        let info = self.secinfo(registers.gprs.rbx)?;
        let (page, state) = self.target(registers.gprs.rcx)?;
        let progress = info.flags & (SecInfo::PENDING | SecInfo::MODIFIED | SecInfo::PR);
        let kind = match info.page_type() {
            Some(PageType::Reg) if progress & SecInfo::MODIFIED == 0 => Kind::Regular,
            Some(PageType::Tcs) if progress == SecInfo::MODIFIED => Kind::Tcs,
            Some(PageType::Trim) if progress == SecInfo::MODIFIED => Kind::Trim,
            _ => return Err(Exception::GP),
        };
        let matches = state.is(kind)
            && state.rights() == info.rights()
            && state.has(State::PENDING) == (progress & SecInfo::PENDING != 0)
            && state.has(State::MODIFIED) == (progress & SecInfo::MODIFIED != 0);
        let result = if !matches {
            MISMATCH
        } else if state.has(State::UNTRACKED) {
            Err(ErrorCode::NotTracked)
        } else {
            require_or_gp(kind != Kind::Tcs || self.is_fresh_tcs(page))?;
            if !self.change(page, state, state.without(State::PENDING | State::MODIFIED)) {
                return Ok(Outcome::Retry);
            }
            Ok(())
        };
        set_result(registers, result);
        Ok(Outcome::Done)
    }

    /// See [`ACCEPT_PAGES`](motte_abi::leaf::ACCEPT_PAGES). A page can be accepted only once, so the
    /// leaf could not run again if it had stopped halfway. It therefore locks all pages before it
    /// changes any.
    pub fn accept_pages(&self, registers: &mut Registers) -> Result<Outcome, Exception> {
        const REGULAR: u64 = (PageType::Reg as u64) << 8;
        const TRIM: u64 = (PageType::Trim as u64) << 8;
        let Gprs { rbx, rcx, rdx, .. } = registers.gprs;
        let rights = Rights::from_bits_truncate(rbx as u8);
        let (kind, awaited) = match rbx ^ u64::from(rights.bits()) {
            REGULAR if rights.is_legal() => (Kind::Regular, State::PENDING),
            TRIM if rights.is_empty() => (Kind::Trim, State::MODIFIED),
            _ => return Err(Exception::GP),
        };
        require_or_gp(rdx <= PROTECT_BATCH)?;
        let target = |index: u64| self.target(rcx.wrapping_add(index * PAGE));
        // No page goes while a thread is inside.
        let first_pages = |count: u64| (0..count).flat_map(target);

        for index in 0..rdx {
            let ended = match target(index) {
                Err(exception) => Err(exception),
                Ok((_, state)) if !(state.is(kind) && state.has(awaited)) => {
                    set_result(registers, MISMATCH);
                    Ok(Outcome::Done)
                }
                Ok((page, state)) if page.try_lock(state) => continue,
                Ok(_) => Ok(Outcome::Retry),
            };
            first_pages(index).for_each(|(page, _)| page.unlock());
            return ended;
        }
        // None of them granted a right before, so no TLB has one.
        for (page, state) in first_pages(rdx) {
            let accepted = state.without(awaited).with_rights(rights);
            self.lock.enclave.update_page(page, accepted);
        }
        set_result(registers, Ok(()));
        Ok(Outcome::Done)
    }

    pub fn eacceptcopy(&self, registers: &mut Registers) -> Result<Outcome, Exception> {
        let info = self.secinfo(registers.gprs.rbx)?;
        require_or_gp(info.rights().is_legal() && info.page_type() == Some(PageType::Reg))?;
        let (source, _) = self.operand::<u64>(registers.gprs.rdx, PAGE, Access::Read)?;
        let (page, state) = self.target(registers.gprs.rcx)?;
        if !state.has(State::PENDING) {
            set_result(registers, MISMATCH);
            return Ok(Outcome::Done);
        }
        if !page.try_lock(state) {
            return Ok(Outcome::Retry);
        }
        for (to, from) in page.frame.iter().zip(source.frame) {
            to.store(from.load(Relaxed), Relaxed);
        }
        let filled = state.without(State::PENDING).with_rights(info.rights());
        self.lock.enclave.update_page(page, filled);
        set_result(registers, Ok(()));
        Ok(Outcome::Done)
    }

    pub fn emodpe(&self, registers: &Registers) -> Result<Outcome, Exception> {
        let info = self.secinfo(registers.gprs.rbx)?;
        let (page, state) = self.regular(registers.gprs.rcx)?;
        let rights = state.rights() | info.rights();
        require_or_gp(rights.is_legal())?;
        Ok(match self.change(page, state, state.with_rights(rights)) {
            true => Outcome::Done,
            false => Outcome::Retry,
        })
    }

    /// See [`PROTECT`](motte_abi::leaf::PROTECT). Running it again does no harm, so it may stop
    /// halfway for a page that another CPU has locked.
    pub fn protect(&self, registers: &mut Registers) -> Result<Outcome, Exception> {
        let gprs = &registers.gprs;
        let rights = Rights::from_bits_truncate(gprs.rbx as u8);
        require_or_gp(gprs.rbx & !CONSENT == rights.bits().into() && rights.is_legal())?;
        require_or_gp(gprs.rdx <= PROTECT_BATCH)?;
        let consent = State::CONSENT * u64::from(gprs.rbx & CONSENT != 0);
        let mut pages =
            (0..gprs.rdx).map(|index| self.regular(gprs.rcx.wrapping_add(index * PAGE)));
        // A write barrier names one page, which is then looked up only once.
        let (first, rest) = (pages.next().transpose()?, pages);
        rest.clone().try_for_each(|page| page.map(drop))?;

        let enclave = self.lock.enclave;
        let alone = enclave.close(1);
        let (mut restricted, mut untracked, mut finished) = (false, false, true);
        // No page stops being regular while a thread is inside.
        for (page, state) in first.into_iter().chain(rest.flatten()) {
            let mut changed = state.with_rights(rights).without(State::CONSENT);
            if !rights.contains(state.rights()) {
                restricted = true;
                changed = changed.with(alone.as_ref().map_or(State::UNTRACKED, |_| 0));
            }
            untracked |= changed.has(State::UNTRACKED);
            finished &= self.change(page, state, changed.with(consent));
        }
        if restricted {
            enclave.start_generation();
        }
        if !finished {
            return Ok(Outcome::Retry);
        }
        set_result(registers, require(!untracked, ErrorCode::NotTracked));
        Ok(match restricted {
            true => Outcome::Restricted,
            false => Outcome::Done,
        })
    }

    fn secinfo(&self, address: u64) -> Result<SecInfo, Exception> {
        const DEFINED: u64 = 0xff3f;
        let info: SecInfo = self.input(address, size_of::<SecInfo>() as u64)?;
        require_or_gp(info.flags & !DEFINED == 0 && is_zero(&info.reserved))?;
        Ok(info)
    }

    pub(super) fn target(&self, address: u64) -> Result<(EpcPage<'a>, State), Exception> {
        require_or_gp(address.is_multiple_of(PAGE))?;
        let enclave = self.lock.enclave;
        let page = enclave.present(LinearAddr(address), Access::Read)?;
        Ok((page, page.state()))
    }

    fn regular(&self, address: u64) -> Result<(EpcPage<'a>, State), Exception> {
        let (page, state) = self.target(address)?;
        let refused = Exception::refused_by_sgx(LinearAddr(address), Access::Read);
        require(state.is(Kind::Regular) && state.is_accepted(), refused)?;
        Ok((page, state))
    }

    /// False if the page is locked, or no longer in the state `from`.
    fn change(&self, page: EpcPage, from: State, to: State) -> bool {
        let is_locked = page.try_lock(from);
        if is_locked {
            self.lock.enclave.update_page(page, to);
        }
        is_locked
    }

    /// The rest of the page is for the thread's saved state, so the enclave must not have written it.
    /// With `buffer` memory, an SSA frame in use would have no record of its caller there.
    fn is_fresh_tcs(&self, page: EpcPage) -> bool {
        let tcs = page.get(TCS);
        let rest = &page.frame[size_of::<Tcs>() / 8..];
        rest.iter().all(|word| word.load(Relaxed) == 0)
            && (tcs.state, tcs.flags, tcs.aep) == (0, 0, 0)
            && tcs.cssa < tcs.nssa
            && (tcs.cssa == 0 || !self.layout.has_buffer())
    }
}
