//! The names of the experiments, and their labels.

pub type Labelled = &'static [(&'static str, &'static str)];

pub const MODES: [&str; 3] = ["gu", "hu", "p"];

pub const CROSSINGS: Labelled = &[
    ("ecall", "empty ECALL"),
    ("ocall", "empty OCALL"),
    ("invalid-opcode", "#UD to a handler and back"),
    ("barrier", "write-barrier fault"),
    ("barrier-cycle", "protection and its fault"),
    ("copy", "ECALL with 16 KiB [in, out]"),
];

pub const SWITCHLESS: Labelled = &[
    ("switchless-ecall", "switchless ECALL"),
    ("switchless-ocall", "switchless OCALL"),
];

pub const LIVE: Labelled = &[
    ("one-of-1", "1 enclave"),
    ("one-of-10", "one of 10"),
    ("one-of-100", "one of 100"),
    ("each-of-10", "each of 10 in turn"),
    ("each-of-100", "each of 100 in turn"),
];

pub const CREATIONS: Labelled = &[
    ("create-8", "8 MiB"),
    ("create-64", "64 MiB"),
    ("create-512", "512 MiB"),
];

pub const WORKLOADS: Labelled = &[
    ("ycsb-a", "SQLite, YCSB-A"),
    ("heap-sort", "heap sort"),
    ("sieve", "sieve"),
    ("matrix-product", "matrix product"),
    ("edit-distance", "edit distance"),
];

pub const LINUX: Labelled = &[
    ("system-call", "system call"),
    ("fork", "fork and wait"),
    ("page-fault", "page fault"),
    ("context-switch", "two context switches"),
    ("pipe", "4 KiB through a pipe"),
    ("compile", "compile"),
];

pub const CIPHERS: Labelled = &[("aes-128-gcm", "AES-128-GCM"), ("sha256", "SHA-256")];
