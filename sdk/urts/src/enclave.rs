//! A loaded enclave, from its creation to its end.

use std::arch::x86_64::__cpuid_count;
use std::ops::Range;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

use motte_abi::call::{NEW_THREAD, Status, command};
use motte_abi::layout::TCS_POLICY_BIND;
use motte_abi::settings;

use crate::call::{self, OcallTable, Request};
use crate::error::{Error, Result};
use crate::gate::{self, Door};
use crate::host_thread::{self, HostThread};
use crate::identity::{Identity, KssConfig};
use crate::pool::{Pool, Seat};
use crate::{SIMULATION, signals, simulation};
use crate::{device::Device, host_memory::HostMemory, mapping::Mapping, switchless::Switchless};

pub struct Options {
    pub debug: bool,
    pub kss: Option<KssConfig>,
}

// The fields are dropped in this order: the buffer must outlast the enclave.
pub struct Enclave {
    pub switchless: OnceLock<Switchless>,
    pub space: Mapping,
    pub device: Option<Device>,
    pub memory: HostMemory,
    pub pool: Pool,
    /// One for each TCS, in ascending order, whether or not it exists yet.
    pub doors: Vec<Door>,
    pub binds_threads: bool,
    /// See [`motte_abi::layout::Layout::spare_threads`].
    pub spare_threads: usize,
    /// The host has refused to change its pages, and has said why.
    pub was_refused_pages: AtomicBool,
    /// [`host_thread::forks`] in the process that created it.
    pub forks: u32,
    pub identity: Identity,
    pub file: PathBuf,
    /// Why no ECALL can run any more, or 0.
    failure: AtomicU32,
    is_ending: AtomicBool,
    /// For destructors and the enclave's own threads, which have no caller to bring a table.
    ocalls: AtomicPtr<OcallTable>,
}

impl Enclave {
    pub fn load(file: &Path, bytes: &[u8], options: &Options) -> Result<Self> {
        let image = motte_image::Enclave::parse(bytes)?;
        if image.is_simulation() != SIMULATION {
            let cause = "the application and the enclave were built with different SGX_MODEs";
            return Err(Error::new(Status::MODE_INCOMPATIBLE, cause));
        }
        let device = if SIMULATION {
            None
        } else {
            Some(Device::open()?)
        };
        let identity = Identity::choose(&image, options)?;
        let layout = image.layout();
        let tcs_offsets = Vec::from_iter(layout.threads.tcs_offsets().chain(layout.builder_tcs()));
        let threads = tcs_offsets.len();
        let memory = match identity.settings.host_memory {
            settings::HostMemory::Shared => HostMemory::shared(threads),
            settings::HostMemory::Buffer => {
                HostMemory::buffer(threads, layout.marshal_buffer_size as usize)
            }
        }?;
        let space = Mapping::reserve_aligned(layout.enclave_size as usize)?;
        match &device {
            Some(device) => device.load(&image, &identity, &space, &memory.buffer)?,
            None => {
                simulation::load(&image, &space)?;
                simulation::tell_debugger(file, space.start);
            }
        }
        signals::install();
        host_thread::watch_forks();
        let (gate, entry) = (gate::fastest(), space.start + layout.entry as usize);
        let door = |offset| Door {
            tcs: space.start + offset as usize,
            gate,
            entry,
        };
        let enclave = Self {
            switchless: OnceLock::new(),
            doors: tcs_offsets.into_iter().map(door).collect(),
            space,
            device,
            memory,
            pool: Pool::new(threads, layout.loaded_threads() as usize)?,
            binds_threads: layout.tcs_policy == TCS_POLICY_BIND,
            spare_threads: layout.spare_threads as usize,
            was_refused_pages: AtomicBool::new(false),
            forks: host_thread::forks(),
            identity,
            file: std::path::absolute(file)
                .ok()
                .filter(|file| file.exists())
                .unwrap_or(file.into()),
            failure: AtomicU32::new(0),
            is_ending: AtomicBool::new(false),
            ocalls: AtomicPtr::new(ptr::null_mut()),
        };
        enclave.start()?;
        Ok(enclave)
    }

    fn start(&self) -> Result<()> {
        let (basic, extended) = (__cpuid_count(1, 0), __cpuid_count(7, 0));
        let pair = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        let features = pair(basic.ecx, basic.edx) as usize;
        match self.command(command::START, features, pair(extended.ebx, extended.ecx)) {
            Status::SUCCESS => Ok(()),
            status @ Status::INVALID_ATTRIBUTE => Err(Error::new(
                status,
                "its signature pins other settings than those that it was measured with",
            )),
            status => Err(Error::new(
                status,
                format_args!("it failed to start ({:#x})", status.0),
            )),
        }
    }

    /// Runs one of the runtime's own commands on any idle TCS.
    fn command(&self, command: i64, argument: usize, flags: u64) -> Status {
        let thread = HostThread::current();
        let Some(claim) = self.pool.seize(thread.id()) else {
            return Status::OUT_OF_TCS;
        };
        let is_new = claim.is_new && command != command::START;
        let flags = if is_new { flags | NEW_THREAD } else { flags };
        let request = Request {
            command,
            argument,
            flags,
            ocalls: self.latest_ocalls(),
        };
        // SAFETY: the table is one that the application has used with this enclave.
        unsafe { call::root(self, thread, claim, None, request) }
    }

    /// True for the first caller only.
    pub fn begin_destruction(&self) -> bool {
        !self.is_ending.swap(true, Ordering::Relaxed)
    }

    /// Runs the destructors, unless the enclave is the parent process's, and ends all calls.
    pub fn shut_down(&self) {
        if self.forks != host_thread::forks() {
            return self.record(Status::ENCLAVE_LOST);
        }
        self.switchless.get().inspect(|workers| workers.stop());
        if self.health().is_ok() {
            // The enclave refuses while another thread is in an ECALL, and then goes without.
            let _ = self.command(command::DESTROY, 0, 0);
        }
        self.fail(Status::ENCLAVE_LOST);
    }

    fn record(&self, status: Status) {
        let _ = self
            .failure
            .compare_exchange(0, status.0, Ordering::SeqCst, Ordering::SeqCst);
    }

    /// Makes every ECALL end with `status`, also those that wait for another thread.
    pub fn fail(&self, status: Status) {
        self.record(status);
        self.pool.seats().iter().for_each(Seat::wake);
    }

    #[inline]
    pub fn health(&self) -> std::result::Result<(), Status> {
        match Status(self.failure.load(Ordering::SeqCst)) {
            Status::SUCCESS => Ok(()),
            failure => Err(failure),
        }
    }

    #[inline]
    pub fn remember_ocalls(&self, table: *const OcallTable) {
        if self.latest_ocalls() != table && !table.is_null() {
            self.ocalls.store(table.cast_mut(), Ordering::Relaxed);
        }
    }

    pub fn latest_ocalls(&self) -> *const OcallTable {
        self.ocalls.load(Ordering::Relaxed)
    }

    pub fn range(&self) -> Range<usize> {
        self.space.range()
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.device.as_ref().map(Device::descriptor)
    }

    pub fn seat(&self, tcs: usize) -> Option<&Seat> {
        let index = self
            .doors
            .binary_search_by_key(&tcs, |door| door.tcs)
            .ok()?;
        self.pool.seats().get(index)
    }
}
