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
        /// The length of the encoded `libos_manifest::Application`, or 0 to run a program of the host's.
        pub application_size: u32,
        /// 1 if the host must get no line about what the programs do.
        pub is_quiet: u32,
    }
}

impl Manifest {
    pub const VERSION: u32 = 1;
}
