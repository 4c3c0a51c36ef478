//! A machine with a small EPC, and a driver that builds enclaves on it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use crypto_bigint::U3072;
use motte_abi::settings::{Mode, SignedSettings};
use motte_abi::sgx::*;
use motte_abi::status::EnclaveStatus;
use motte_sgx::atomic::{AtomicU64, Frame};
use motte_sgx::{
    Capabilities, EnterError, Epc, HypercallError, Outcome, RequestedSettings, Sgx, TcsContext,
    Thread,
};
use motte_x86::{Exception, Format, LinearAddr, PhysAddr, Registers};
use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, IntoBytes};

pub const PAGE: u64 = 4096;
pub const EPC: u64 = 0x1_0000_0000;
pub const PAGES: u64 = 48;
pub const BASE: u64 = 0x7000_0000_0000;
pub const SIZE: u64 = 1 << 22;
pub const XCR0: u64 = 0b111;
pub const RW: Rights = Rights::READ.union(Rights::WRITE);
pub const NEED_PAGE: HypercallError = HypercallError::NEED_PAGE;
pub const ACTIVE: HypercallError = HypercallError::Sgx(ErrorCode::EnclaveActive);
/// Whatever was in the region before must not reach an enclave.
pub const LEFTOVER: u64 = 0xdead_dead_dead_dead;
pub const CAPABILITIES: Capabilities = Capabilities {
    xfrm: 0x2ff,
    modes: Mode::GuestUser.bit() | Mode::Privileged.bit(),
    linear_address_bits: 48,
    sha256: sha2::block_api::compress256,
    encrypt_page: |key, nonce, header, page, tag| {
        motte_page_cipher::motte_encrypt_page(key, nonce, header, page, tag)
    },
    decrypt_page: |key, nonce, header, page, tag| {
        motte_page_cipher::motte_decrypt_page(key, nonce, header, page, tag)
    },
};

// The standard enclave.
pub const CODE: u64 = BASE;
pub const TCS: u64 = BASE + PAGE;
pub const SSA: u64 = BASE + 2 * PAGE;
pub const DATA: u64 = BASE + 4 * PAGE;
/// The TCSs of [`Rig::with_threads`].
pub const THREADS: [u64; 3] = [TCS, BASE + 5 * PAGE, BASE + 6 * PAGE];
pub const AEP: u64 = 0x40_1000;

type Entered = Result<Thread<'static, 'static>, EnterError>;

type Done = Result<(), HypercallError>;

/// The leaves of ENCLS, with addresses as the plain numbers that Linux passes.
pub struct Encls(pub &'static Sgx<'static>);

impl std::ops::Deref for Encls {
    type Target = Sgx<'static>;

    fn deref(&self) -> &Sgx<'static> {
        self.0
    }
}

impl Encls {
    pub fn ecreate(&self, target: u64, secs: &Secs) -> Done {
        self.0.ecreate(PhysAddr(target), secs)
    }

    pub fn donate(&self, secs: u64, target: u64) -> Done {
        self.0.donate(PhysAddr(secs), PhysAddr(target))
    }

    pub fn eaug(&self, secs: u64, target: u64, address: u64) -> Done {
        (self.0).eaug(PhysAddr(secs), PhysAddr(target), LinearAddr(address))
    }

    pub fn emodpr(&self, page: u64, kept: Rights) -> Done {
        self.0.emodpr(PhysAddr(page), kept)
    }

    pub fn emodt(&self, page: u64, page_type: PageType) -> Done {
        self.0.emodt(PhysAddr(page), page_type)
    }

    pub fn withhold(&self, page: u64, rights: Rights) -> Done {
        self.0.withhold(PhysAddr(page), rights)
    }

    pub fn pause(&self, secs: u64, paused: bool) -> Done {
        self.0.pause(PhysAddr(secs), paused)
    }

    pub fn eremove(&self, page: u64) -> Done {
        self.0.eremove(PhysAddr(page))
    }

    pub fn remove_trimmed(&self, page: u64) -> Done {
        self.0.remove_trimmed(PhysAddr(page))
    }

    pub fn edbgrd(&self, address: u64) -> Result<u64, HypercallError> {
        self.0.edbgrd(PhysAddr(address))
    }

    pub fn edbgwr(&self, address: u64, value: u64) -> Done {
        self.0.edbgwr(PhysAddr(address), value)
    }

    pub fn describe(&self, secs: u64) -> Result<EnclaveStatus, HypercallError> {
        self.0.describe(PhysAddr(secs))
    }
}

pub struct Rig {
    pub sgx: Encls,
    /// The last for each frame, which the next entry is offered however stale it is.
    contexts: Mutex<HashMap<u64, TcsContext<'static>>>,
    base: u64,
    frames: &'static [Frame],
    next: AtomicU64,
}

pub fn frames(count: u64, value: u64) -> Vec<Frame> {
    let frame = |_| std::array::from_fn(|_| AtomicU64::new(value));
    (0..count).map(frame).collect()
}

pub fn fill(frame: &Frame, bytes: &[u8]) {
    for (word, bytes) in frame.iter().zip(bytes.as_chunks().0) {
        word.store(u64::from_le_bytes(*bytes), Relaxed);
    }
}

/// What the SDM says that ECREATE adds to the measurement.
pub fn ecreate_record(secs: &Secs) -> Vec<u8> {
    let (frame_size, size) = (secs.ssa_frame_size.to_le_bytes(), secs.size.to_le_bytes());
    [&b"ECREATE\0"[..], &frame_size, &size, &[0; 44]].concat()
}

pub fn eadd_record(offset: u64, secinfo: &SecInfo) -> Vec<u8> {
    [
        &b"EADD\0\0\0\0"[..],
        &offset.to_le_bytes(),
        &secinfo.as_bytes()[..48],
    ]
    .concat()
}

pub fn secs() -> Secs {
    let attributes = Attributes {
        flags: Attributes::MODE64BIT,
        xfrm: XCR0,
    };
    Secs {
        size: SIZE,
        base: BASE,
        ssa_frame_size: 1,
        attributes,
        ..Secs::new_zeroed()
    }
}

pub fn tcs_page() -> [u8; 4096] {
    let tcs = Tcs {
        ossa: SSA - BASE,
        nssa: 2,
        oentry: 0x10,
        ofs_base: DATA - BASE,
        ogs_base: DATA - BASE,
        ..Tcs::default()
    };
    let mut page = [0; 4096];
    tcs.write_to_prefix(&mut page).unwrap();
    page
}

/// Signs with a key made to fit: the modulus is the signature cubed, less the padded hash.
pub fn sign(sigstruct: &mut SigStruct) {
    let hash = Sha256::digest(sigstruct.signed_parts().concat());
    let info = b"\x00\x30\x31\x30\x0d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x05\x00\x04\x20";
    let padded = [&[0, 1][..], &[0xff; 330], info, &hash].concat();
    let modulus = U3072::ONE
        .shl(3069)
        .wrapping_sub(&U3072::from_be_slice(&padded));
    sigstruct.modulus.copy_from_slice(&modulus.to_le_bytes());
    sigstruct
        .signature
        .copy_from_slice(&U3072::ONE.shl(1023).to_le_bytes());
    sigstruct.q2[0] = 1;
}

impl Rig {
    pub fn new() -> Self {
        Self::with_encryption_bit(0)
    }

    pub fn with_encryption_bit(bit: u64) -> Self {
        let pages = frames(PAGES, LEFTOVER).leak();
        let mut epc = Epc::new(PhysAddr(EPC), pages, frames(1, 0).leak(), Format::Ept);
        epc.encryption_bit = bit;
        Self::over(Box::leak(Box::new(Sgx::new(epc, CAPABILITIES))), EPC, pages)
    }

    /// The EPC of `sgx` is `frames`, from `base`, and all free.
    pub fn over(sgx: &'static Sgx<'static>, base: u64, frames: &'static [Frame]) -> Self {
        Self {
            sgx: Encls(sgx),
            contexts: Mutex::default(),
            base,
            frames,
            next: AtomicU64::new(base),
        }
    }

    pub fn eenter(&self, frame: u64, xcr0: u64, registers: &mut Registers) -> Entered {
        self.with_context(frame, |context| {
            self.sgx.0.eenter(context, PhysAddr(frame), xcr0, registers)
        })
    }

    pub fn eresume(
        &self,
        frame: u64,
        xcr0: u64,
        registers: &mut Registers,
        load_vectors: impl FnOnce(&Frame, u64) -> bool,
    ) -> Entered {
        self.with_context(frame, |context| {
            self.sgx
                .0
                .eresume(context, PhysAddr(frame), xcr0, registers, load_vectors)
        })
    }

    fn with_context(
        &self,
        frame: u64,
        enter: impl FnOnce(&'static mut Option<TcsContext<'static>>) -> Entered,
    ) -> Entered {
        let last = self.contexts.lock().unwrap().get(&frame).cloned();
        let thread = enter(Box::leak(Box::new(last)))?;
        self.contexts
            .lock()
            .unwrap()
            .insert(frame, TcsContext::clone(&thread));
        Ok(thread)
    }

    /// Hands out the same frames once more.
    pub fn start_again(&self) {
        self.next.store(self.base, Relaxed);
    }

    pub fn fresh(&self) -> u64 {
        self.next.fetch_add(PAGE, Relaxed)
    }

    pub fn frame(&self, physical: u64) -> &'static Frame {
        &self.frames[((physical - self.base) / PAGE) as usize]
    }

    pub fn bytes(&self, physical: u64) -> Vec<u8> {
        self.frame(physical)
            .iter()
            .flat_map(|word| word.load(Relaxed).to_le_bytes())
            .collect()
    }

    pub fn write(&self, physical: u64, bytes: &[u8]) {
        fill(self.frame(physical), bytes);
    }

    pub fn create(&self, secs: &Secs) -> Enclave<'_> {
        let page = self.fresh();
        self.sgx.ecreate(page, secs).unwrap();
        Enclave {
            rig: self,
            secs: page,
            values: *secs,
            pages: vec![],
            tables: vec![],
            log: ecreate_record(secs),
        }
    }

    /// The standard enclave, before EINIT.
    pub fn build(&self, secs: &Secs) -> Enclave<'_> {
        let mut enclave = self.create(secs);
        let regular = |rights| SecInfo::new(PageType::Reg, rights);
        enclave
            .add(
                CODE,
                regular(Rights::READ | Rights::EXECUTE),
                &[0x90; 4096],
                true,
            )
            .unwrap();
        enclave
            .add(
                TCS,
                SecInfo::new(PageType::Tcs, Rights::empty()),
                &tcs_page(),
                true,
            )
            .unwrap();
        for address in [SSA, SSA + PAGE, DATA] {
            enclave
                .add(address, regular(RW), &[0; 4096], false)
                .unwrap();
        }
        enclave
    }

    /// The standard enclave with the first `count` of `THREADS`.
    pub fn with_threads(&self, count: usize) -> Enclave<'_> {
        let mut enclave = self.build(&secs());
        for &address in &THREADS[1..count] {
            let tcs = SecInfo::new(PageType::Tcs, Rights::empty());
            enclave.add(address, tcs, &tcs_page(), false).unwrap();
        }
        let sigstruct = enclave.sigstruct(SignedSettings::default());
        enclave.init(&sigstruct).unwrap();
        enclave
    }

    pub fn resident(&self) -> Enclave<'_> {
        let enclave = self.build(&secs());
        let signed = SignedSettings {
            resident: true,
            ..SignedSettings::default()
        };
        enclave.init(&enclave.sigstruct(signed)).unwrap();
        enclave
    }

    pub fn running(&self, secs: &Secs) -> Enclave<'_> {
        let enclave = self.build(secs);
        enclave
            .init(&enclave.sigstruct(SignedSettings::default()))
            .unwrap();
        enclave
    }
}

pub struct Enclave<'a> {
    pub rig: &'a Rig,
    pub secs: u64,
    values: Secs,
    /// Linear and physical addresses.
    pub pages: Vec<(u64, u64)>,
    pub tables: Vec<u64>,
    /// What the SDM says that MRENCLAVE is the hash of.
    log: Vec<u8>,
}

impl Enclave<'_> {
    fn with_tables(
        &mut self,
        request: impl Fn() -> Result<(), HypercallError>,
    ) -> Result<(), HypercallError> {
        loop {
            match request() {
                Err(NEED_PAGE) => self.tables.push(self.rig.fresh()),
                result => return result,
            }
            self.rig
                .sgx
                .donate(self.secs, *self.tables.last().unwrap())
                .unwrap();
        }
    }

    pub fn add(
        &mut self,
        address: u64,
        secinfo: SecInfo,
        content: &[u8; 4096],
        measure: bool,
    ) -> Result<(), HypercallError> {
        let (sgx, secs, page) = (&self.rig.sgx, self.secs, self.rig.fresh());
        self.with_tables(|| {
            sgx.eadd(
                PhysAddr(secs),
                PhysAddr(page),
                LinearAddr(address),
                &secinfo,
                content,
                measure,
            )
        })?;
        self.pages.push((address, page));
        let offset = address - self.values.base;
        self.log.extend(eadd_record(offset, &secinfo));
        for (chunk, offset) in content
            .chunks(256)
            .zip((offset..).step_by(256))
            .filter(|_| measure)
        {
            self.log
                .extend([&b"EEXTEND\0"[..], &offset.to_le_bytes(), &[0; 48], chunk].concat());
        }
        Ok(())
    }

    pub fn add_buffer(&mut self, address: u64, frame: u64) -> Result<(), HypercallError> {
        let (sgx, secs) = (&self.rig.sgx, self.secs);
        self.with_tables(|| sgx.add_buffer(PhysAddr(secs), LinearAddr(address), PhysAddr(frame)))
    }

    pub fn augment(&mut self, address: u64) -> Result<u64, HypercallError> {
        let (sgx, secs, page) = (&self.rig.sgx, self.secs, self.rig.fresh());
        self.with_tables(|| sgx.eaug(secs, page, address))?;
        self.pages.push((address, page));
        Ok(page)
    }

    /// A thread inside, through the standard TCS.
    pub fn enter(&self) -> Thread<'static, 'static> {
        self.enter_through(TCS)
    }

    pub fn enter_through(&self, tcs: u64) -> Thread<'static, 'static> {
        let mut registers = caller();
        registers.gprs.rbx = tcs;
        let entered = self.rig.eenter(self.at(tcs), XCR0, &mut registers);
        entered.unwrap()
    }

    pub fn at(&self, address: u64) -> u64 {
        self.pages.iter().find(|page| page.0 == address).unwrap().1
    }

    pub fn sigstruct(&self, signed: SignedSettings) -> SigStruct {
        let mut sigstruct = SigStruct {
            header: SigStruct::HEADER,
            header2: SigStruct::HEADER2,
            exponent: 3,
            sw_defined: signed.to_sw_defined(),
            misc_select: self.values.misc_select,
            misc_mask: u32::MAX,
            attributes: self.values.attributes,
            attribute_mask: Attributes {
                flags: u64::MAX,
                xfrm: u64::MAX,
            },
            enclave_hash: Sha256::digest(&self.log).into(),
            ..SigStruct::new_zeroed()
        };
        sign(&mut sigstruct);
        sigstruct
    }

    pub fn init(&self, sigstruct: &SigStruct) -> Result<(), HypercallError> {
        let requested = RequestedSettings::default();
        self.rig
            .sgx
            .einit(PhysAddr(self.secs), sigstruct, requested)
    }
}

/// An application at an ENCLU for the standard TCS.
pub fn caller() -> Registers {
    let gprs = Gprs {
        rbx: TCS,
        rcx: AEP,
        rsp: 0x7fff_0000,
        rbp: 0x7fff_0040,
        r12: 12,
        r15: 15,
        ..Gprs::default()
    };
    Registers {
        gprs,
        rip: 0x40_0000,
        rflags: 0x202,
    }
}

/// Runs a leaf with RBX, RCX and RDX, and returns its result and RAX.
pub fn run_leaf<T>(
    operands: [u64; 3],
    leaf: impl FnOnce(&mut Registers) -> Result<T, Exception>,
) -> Result<(T, u64), Exception> {
    let mut registers = Registers::default();
    [registers.gprs.rbx, registers.gprs.rcx, registers.gprs.rdx] = operands;
    Ok((leaf(&mut registers)?, registers.gprs.rax))
}

/// FLUSH_TLB. True if the thread of `tcs` has no old translation.
pub fn flush_tlb(thread: &Thread, tcs: u64, operation: u64) -> Result<bool, Exception> {
    let ((), code) = run_leaf([tcs, operation, 0], |registers| thread.flush_tlb(registers))?;
    assert!(code == 0 || code == ErrorCode::NotTracked as u64);
    Ok(code == 0)
}

/// ACCEPT_PAGES.
pub fn accept_pages(
    thread: &Thread,
    info: SecInfo,
    start: u64,
    count: u64,
) -> Result<(Outcome, u64), Exception> {
    run_leaf([info.flags, start, count], |registers| {
        thread.accept_pages(registers)
    })
}
