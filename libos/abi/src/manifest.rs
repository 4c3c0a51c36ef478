//! The settings that are part of an enclave's measurement.

crate::numbered! {
    pub enum Scheduler {
        Fair,
        RoundRobin,
    }
}

crate::plain_data! {
    pub struct Manifest {
        pub version: u32,
        pub vcpus: u32,
        /// The most bytes of frames that the kernel takes.
        pub memory: u64,
        /// The number of a [`Scheduler`].
        pub scheduler: u32,
        /// 1 to report each system call to the host.
        pub trace: u32,
    }
}

impl Manifest {
    pub const VERSION: u32 = 1;
}
