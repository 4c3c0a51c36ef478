//! Makes hypercalls behind the module's back, through `hypercall_probe.ko` and `probe.ko`.

use std::fs::File;
use std::os::unix::fs::FileExt;

use motte_abi::hypercall::Call;
use motte_bare_enclave::{control, monitor_status, open};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::enclave::PAGE;

pub struct Kernel {
    calls: File,
    memory: File,
    scratch: u64,
}

impl Kernel {
    pub fn open() -> Self {
        let scratch = std::fs::read_to_string("/sys/module/hypercall_probe/parameters/scratch");
        Self {
            calls: open("/dev/motte-hypercalls"),
            memory: open("/dev/motte-probe"),
            scratch: scratch.unwrap().trim().parse().unwrap(),
        }
    }

    pub fn call(&self, call: Call, [first, second, third]: [u64; 3]) -> u64 {
        let mut words = [call as u64, first, second, third];
        control(&self.calls, 0, &mut words).unwrap();
        words[0]
    }

    /// The physical address of one of 16 pages for operands.
    pub fn page(&self, index: u64) -> u64 {
        self.scratch + index * PAGE
    }

    /// Returns the page's address.
    pub fn put<T: IntoBytes + Immutable>(&self, index: u64, value: &T) -> u64 {
        let address = self.page(index);
        self.memory.write_all_at(value.as_bytes(), address).unwrap();
        address
    }

    pub fn get<T: FromBytes + IntoBytes>(&self, index: u64) -> T {
        let mut value = T::new_zeroed();
        let read = self
            .memory
            .read_exact_at(value.as_mut_bytes(), self.page(index));
        read.map(|()| value).unwrap()
    }
}

pub fn epc_frames() -> impl DoubleEndedIterator<Item = u64> {
    let epc = monitor_status().epc;
    (0..epc.size / PAGE).map(move |index| epc.start + index * PAGE)
}
