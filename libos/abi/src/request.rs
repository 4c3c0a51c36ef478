//! The requests for which a vCPU leaves the enclave, and waits for the reply.
//!
//! A request is its number and three arguments, in RDI, RSI, RDX and R8. The reply comes back in the
//! same four. Unless a request says otherwise, the first word of its reply is a count, or else a
//! negated error number. Further data lies in [`TRANSFER`](crate::layout::TRANSFER).

pub type Words = [u64; 4];

/// Of a disk, in bytes.
pub const BLOCK: usize = 4096;

/// A timeout that never expires.
pub const FOREVER: u64 = u64::MAX;

crate::numbered! {
    pub enum Request {
        /// The first process has ended with this status, as `wait` gives it.
        Exit,
        /// The kernel has failed. The data is a message of this length.
        Panic,
        /// The first process has stopped for this signal.
        Stop,
        /// The data is a line of this length for the user.
        Log,
        /// Gives the part of the [`Startup`] block from this offset on.
        Startup,

        /// Another vCPU holds the kernel's lock, and may need this CPU.
        Yield,
        /// Serves the rings without waiting, and has this vCPU interrupted after so many nanoseconds.
        /// If the second argument is 0, another vCPU waits for events. Replies with a [`ClockSample`].
        Poll,
        /// Serves the rings, and waits for so many nanoseconds, a completion or `EndWait`. Only one
        /// vCPU waits at a time. Replies with a [`ClockSample`].
        Wait,
        EndWait,
        /// Sleeps until `Unpark` names this vCPU, which it may have done already.
        Park,
        Unpark,
        /// Returns once each vCPU that is inside has been interrupted.
        InterruptVcpus,

        /// EAUG, for the chunk at this offset.
        AddChunk,
        /// EMODT to PT_TRIM.
        TrimChunk,
        /// EREMOVE.
        RemoveChunk,

        /// In the directory with this handle, finds the name of this length that the data holds. The reply's
        /// data is a [`FileStatus`]. The root has the handle 0, and an empty name stands for the directory.
        Lookup,
        /// Gives [`DirectoryEntry`]s of the directory with this handle, after skipping so many.
        List,
        /// Gives bytes of the file with this handle: from an offset, and up to a length.
        Read,
        /// Gives the target of the symbolic link with this handle.
        ReadLink,

        /// Gives blocks of the disk with this number: from this block on, and so many. Replies with 0.
        ReadBlocks,
        /// Takes them likewise.
        WriteBlocks,
        /// Makes all that was written to the disk with this number durable.
        FlushBlocks,
        /// Gives its length in blocks.
        CountBlocks,
        /// Gives the number of blocks by which it could grow.
        CountFreeBlocks,
        /// Secures room for blocks, which are named as for `WriteBlocks`.
        AllocateBlocks,

        /// Gives the quote of the report that the data holds.
        Quote,
    }
}

crate::plain_data! {
    pub struct ClockSample {
        pub tsc: u64,
        /// In nanoseconds, when the TSC had that value.
        pub monotonic: u64,
        pub realtime: u64,
        /// Nanoseconds for 2^32 ticks of the TSC.
        pub scale: u64,
    }

    #[derive(Default)]
    pub struct FileStatus {
        pub handle: u64,
        pub inode: u64,
        pub size: u64,
        /// The times of access, modification and change, in nanoseconds.
        pub times: [i64; 3],
        pub mode: u32,
        pub links: u32,
        pub uid: u32,
        pub gid: u32,
    }

    /// Its name follows it.
    pub struct DirectoryEntry {
        pub inode: u64,
        /// The type's bits of a mode.
        pub mode: u32,
        pub name_length: u32,
    }

    /// How to start the first process. After it come `groups` group ids, `ports` [`PublishedPort`]s, and
    /// strings that end in a zero: the host's name, the current directory, the program's path,
    /// `arguments` arguments, and `variables` variables. Last come `files` files, each after its length as a `u32`.
    #[derive(Default)]
    pub struct Startup {
        pub uid: u32,
        pub gid: u32,
        pub umask: u32,
        /// Which of stdin, stdout and stderr are terminals, as bits 0 to 2.
        pub terminals: u32,
        /// 1 if the runner's terminal is raw, so that the line discipline is the kernel's.
        pub is_interactive: u32,
        /// Rows in the upper half, columns in the lower.
        pub window: u32,
        /// Signal N is bit N - 1.
        pub ignored_signals: u64,
        /// The soft and the hard RLIMIT_NOFILE.
        pub open_files: [u64; 2],
        pub groups: u32,
        pub ports: u32,
        pub arguments: u32,
        pub variables: u32,
        pub files: u32,
        pub reserved: u32,
    }

    pub struct PublishedPort {
        pub port: u16,
        /// 0 for TCP, 1 for UDP.
        pub is_udp: u16,
    }
}

impl Startup {
    pub const MAX_SIZE: usize = 4 << 20;
}
