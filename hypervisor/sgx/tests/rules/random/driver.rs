//! Carries steps out on the real rules, through the hypercall interface, and compares.

use std::collections::{BTreeMap, BTreeSet};
use std::slice::IterMut;
use std::sync::atomic::Ordering::Relaxed;

use motte_abi::hypercall::{AddPages, Call, PageBatch, Pcmd, Reload};
use motte_abi::leaf::{CONSENT, FLUSH_QUERY, FLUSH_REQUEST};
use motte_abi::settings::SignedSettings;
use motte_abi::sgx::{PageType, Rights, SecInfo, SigStruct};
use motte_sgx::{Outcome, Platform, Sgx, TcsContext, Thread};
use motte_x86::{GuestPhysAddr, PhysAddr, Registers};
use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, IntoBytes};

use super::ledger::Ledger;
use super::linux::{CONTENT, Linux, REQUEST};
use super::model::{Model, Step};
use crate::rig::*;

/// A change to a request that is otherwise well formed.
#[derive(Clone, Copy, Debug)]
pub enum Damage {
    Byte { offset: usize, xor: u8 },
    Argument { index: usize, value: u64 },
    Call(Call),
}

pub struct Eviction {
    content: [u8; 4096],
    pcmd: Pcmd,
    plain: [u64; 512],
}

pub struct Driver<'a> {
    sgx: &'a Sgx<'a>,
    linux: Linux,
    pub ledger: Ledger<'a>,
    pub model: Model,
    /// False once a damaged request has succeeded.
    model_knows: bool,
    /// By the TCS's frame.
    pub threads: BTreeMap<u64, Thread<'a, 'a>>,
    /// By frame too. They outlive their enclaves, as they do in the monitor.
    contexts: BTreeMap<u64, Option<TcsContext<'a>>>,
    /// A place for the context of each thread.
    places: IterMut<'a, Option<TcsContext<'a>>>,
    pub evictions: Vec<Eviction>,
    /// What MRENCLAVE is the hash of, by SECS.
    logs: BTreeMap<u64, Vec<u8>>,
}

impl<'a> Driver<'a> {
    pub fn new(
        sgx: &'a Sgx<'a>,
        ledger: Ledger<'a>,
        places: &'a mut [Option<TcsContext<'a>>],
    ) -> Self {
        Self {
            sgx,
            linux: Linux::default(),
            ledger,
            model: Model::default(),
            model_knows: true,
            threads: BTreeMap::new(),
            contexts: BTreeMap::new(),
            places: places.iter_mut(),
            evictions: vec![],
            logs: BTreeMap::new(),
        }
    }

    /// Returns whether the step succeeded.
    pub fn take(&mut self, step: Step) -> bool {
        let plain = self.plain_text(step);
        let succeeded = match self.request(step) {
            Some((call, arguments)) => self.ledger.call(&self.linux, call, arguments),
            None => self.leaf(step),
        };
        let expected = self.model.take(step);
        assert!(
            succeeded == expected || !self.model_knows,
            "{step:x?} gave {succeeded}"
        );
        if succeeded {
            self.remember(step, plain);
        }
        self.check_page_tables();
        succeeded
    }

    pub fn take_damaged(&mut self, step: Step, damage: &[Damage]) {
        let Some((mut call, mut arguments)) = self.request(step) else {
            return;
        };
        for &damage in damage {
            match damage {
                Damage::Byte { offset, xor } => self.linux.ram.borrow_mut()[offset] ^= xor,
                Damage::Argument { index, value } => arguments[index] = value,
                Damage::Call(other) => call = other,
            }
        }
        let fingerprint = self.ledger.fingerprint();
        let succeeded = self.ledger.call(&self.linux, call, arguments);
        self.model_knows &= !succeeded && fingerprint == self.ledger.fingerprint();
        self.check_page_tables();
    }

    pub fn finish(mut self) {
        self.threads.clear();
        self.ledger.remove_all(&self.linux);
    }

    fn put<T: IntoBytes + zerocopy::Immutable>(&self, address: u64, value: &T) -> u64 {
        self.linux
            .write(GuestPhysAddr(address), value)
            .map(|()| address)
            .unwrap()
    }

    /// Of one page. Damage to its count brings in the next ones.
    fn put_batch(&self, frame: u64) -> u64 {
        let pages = std::array::from_fn(|index| frame.wrapping_add(index as u64 * PAGE));
        self.put(
            REQUEST,
            &PageBatch {
                count: 1,
                done: 0,
                pages,
            },
        )
    }

    /// Lays a hypercall's operands out in RAM. `None` if the step is a thread's.
    fn request(&self, step: Step) -> Option<(Call, [u64; 3])> {
        Some(match step {
            Step::Create { target } => (Call::Create, [target, self.put(REQUEST, &secs()), 0]),
            Step::Donate { secs, target } => (Call::Donate, [secs, target, 0]),
            Step::Add {
                secs,
                target,
                address,
                kind,
                rights,
            } => {
                let mut batch = AddPages {
                    secinfo: SecInfo::new(kind, rights),
                    address,
                    count: 1,
                    ..AddPages::new_zeroed()
                };
                batch.sources.fill(self.put(CONTENT, &tcs_page()));
                batch.targets =
                    std::array::from_fn(|index| target.wrapping_add(index as u64 * PAGE));
                (Call::Add, [secs, self.put(REQUEST, &batch), 0])
            }
            Step::Init { secs, resident } => {
                let log = self.logs.get(&secs).cloned().unwrap_or_default();
                let mut sigstruct = SigStruct {
                    header: SigStruct::HEADER,
                    header2: SigStruct::HEADER2,
                    exponent: SigStruct::EXPONENT,
                    sw_defined: SignedSettings {
                        resident,
                        ..SignedSettings::default()
                    }
                    .to_sw_defined(),
                    enclave_hash: Sha256::digest(log).into(),
                    ..SigStruct::new_zeroed()
                };
                sign(&mut sigstruct);
                (Call::Init, [secs, self.put(REQUEST, &sigstruct), 0])
            }
            Step::Remove { frame } => (Call::Remove, [frame, 0, 0]),
            Step::Pause { secs, paused } => (Call::Pause, [secs, paused.into(), 0]),
            Step::Augment {
                secs,
                target,
                address,
            } => (Call::Augment, [secs, target, address]),
            Step::Restrict { frame, kept } => (
                Call::Restrict,
                [kept.bits().into(), self.put_batch(frame), 0],
            ),
            Step::Retype { frame, kind } => (Call::Retype, [kind as u64, self.put_batch(frame), 0]),
            Step::Withhold { frame, rights } => (Call::Withhold, [frame, rights.bits().into(), 0]),
            Step::Evict { frame } => (Call::Evict, [frame, CONTENT, REQUEST]),
            Step::Reload {
                secs,
                target,
                address,
                eviction,
            } => {
                let Eviction { content, pcmd, .. } = &self.evictions[eviction];
                let source = self.put(CONTENT, content);
                let reload = Reload {
                    address,
                    source,
                    target,
                    pcmd: *pcmd,
                };
                (Call::Reload, [secs, self.put(REQUEST, &reload), 0])
            }
            _ => return None,
        })
    }

    fn leaf(&mut self, step: Step) -> bool {
        let mut registers = Registers::default();
        let mut operands = |frame, info: SecInfo, address| {
            let ssa = self.threads[&frame].xsave_area;
            ssa[..8].iter().for_each(|word| word.store(0, Relaxed));
            ssa[0].store(info.flags, Relaxed);
            (registers.gprs.rbx, registers.gprs.rcx) = (SSA, address);
        };
        match step {
            Step::Enter { frame } => {
                // Each address in turn, since the caller has to know the TCS's.
                let (sgx, context) = (self.sgx, self.contexts.entry(frame).or_default());
                let is_let_in = super::ADDRESSES.iter().any(|&address| {
                    registers.gprs.rbx = address;
                    sgx.eenter(context, PhysAddr(frame), XCR0, &mut registers)
                        .is_ok()
                });
                if is_let_in {
                    let place = self.places.next().unwrap();
                    *place = context.clone();
                    let again = sgx.eenter(place, PhysAddr(frame), XCR0, &mut registers);
                    self.threads.insert(frame, again.unwrap());
                }
                is_let_in
            }
            Step::Leave { frame } => self.threads.remove(&frame).is_some(),
            Step::Accept {
                frame,
                address,
                kind,
                rights,
                pending,
            } => {
                let mut info = SecInfo::new(kind, rights);
                info.flags |= if pending { SecInfo::PENDING } else { 0 };
                info.flags |= if kind == PageType::Reg {
                    0
                } else {
                    SecInfo::MODIFIED
                };
                operands(frame, info, address);
                self.threads[&frame].eaccept(&mut registers).is_ok() && registers.gprs.rax == 0
            }
            Step::Extend {
                frame,
                address,
                rights,
            } => {
                operands(frame, SecInfo::new(PageType::Reg, rights), address);
                self.threads[&frame].emodpe(&registers).is_ok()
            }
            Step::Protect {
                frame,
                address,
                rights,
                consent,
            } => {
                let gprs = &mut registers.gprs;
                gprs.rbx = u64::from(rights.bits()) | if consent { CONSENT } else { 0 };
                (gprs.rcx, gprs.rdx) = (address, 1);
                self.threads[&frame].protect(&mut registers).is_ok()
            }
            Step::AcceptPages {
                frame,
                address,
                count,
                kind,
                rights,
            } => {
                let info = SecInfo::new(kind, rights);
                accept_pages(&self.threads[&frame], info, address, count) == Ok((Outcome::Done, 0))
            }
            Step::EnableSyscall { frame, entry, cr3 } => {
                self.threads[&frame].enable_syscall(entry, cr3).is_ok()
            }
            Step::SetUpcall { frame, vector } => self.threads[&frame].set_upcall(vector).is_ok(),
            Step::RequestFlush { frame, address } => {
                flush_tlb(&self.threads[&frame], address, FLUSH_REQUEST).is_ok()
            }
            Step::QueryFlush { frame, address } => {
                flush_tlb(&self.threads[&frame], address, FLUSH_QUERY) == Ok(true)
            }
            Step::TakeFlush { frame } => self.threads[&frame].take_flush_request(),
            _ => unreachable!("{step:?} is a hypercall"),
        }
    }

    fn plain_text(&self, step: Step) -> [u64; 512] {
        match step {
            Step::Evict { frame } if self.ledger.frames.contains_key(&frame) => {
                self.ledger.words(frame)
            }
            _ => [0; 512],
        }
    }

    fn remember(&mut self, step: Step, plain: [u64; 512]) {
        match step {
            Step::Create { target } => drop(self.logs.insert(target, ecreate_record(&secs()))),
            Step::Add {
                secs,
                address,
                kind,
                rights,
                ..
            } => {
                let rights = rights.bits() * u8::from(kind == PageType::Reg);
                let info = SecInfo::new(kind, Rights::from_bits_retain(rights));
                let record = eadd_record(address.wrapping_sub(BASE), &info);
                self.logs.entry(secs).or_default().extend(record);
            }
            // As if the enclave had prepared the page.
            Step::Retype {
                frame,
                kind: PageType::Tcs,
            } => fill(self.ledger.frame(frame), &tcs_page()),
            Step::Evict { .. } => self.evictions.push(Eviction {
                content: self.linux.read(GuestPhysAddr(CONTENT)).unwrap(),
                pcmd: self.linux.read(GuestPhysAddr(REQUEST)).unwrap(),
                plain,
            }),
            Step::Reload {
                target, eviction, ..
            } => {
                assert_eq!(self.ledger.words(target), self.evictions[eviction].plain);
            }
            _ => {}
        }
    }

    /// The hardware lets each thread do just what the model allows.
    fn check_page_tables(&self) {
        let threads = self.threads.iter();
        let maps =
            threads.map(|(tcs, thread)| (self.ledger.frames[tcs].0, thread.layout.page_table.0));
        for (secs, root) in BTreeSet::from_iter(maps) {
            let reachable = self.ledger.reachable(&self.linux, secs, root);
            if self.model_knows {
                let pages = self.model.enclaves[&secs].pages.iter();
                let allowed =
                    pages
                        .filter(|(_, page)| !page.granted().is_empty())
                        .map(|(address, page)| {
                            // Whatever is mapped is readable.
                            let rights = page.granted() | Rights::READ;
                            (address - BASE, (page.place.unwrap(), rights.bits()))
                        });
                assert_eq!(reachable, allowed.collect());
            }
        }
    }
}
