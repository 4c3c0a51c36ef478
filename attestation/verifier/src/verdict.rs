//! The outcome of a verification, step by step.

use std::fmt;

macro_rules! steps {
    ($($(#[$meta:meta])* $step:ident => $name:literal,)*) => {
        /// What a check is about. A verdict lists its checks in this order: whether the quote
        /// is genuine, then the software from the most specific part, then the enclave.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Step { $($(#[$meta])* $step,)* }

        impl Step {
            pub const fn name(self) -> &'static str {
                match self { $(Self::$step => $name,)* }
            }
        }
    };
}

steps! {
    /// The attestation key signed the report and the evidence.
    QuoteSignature => "quote-signature",
    TpmSignature => "tpm-signature",
    /// The PCRs hold the event log and the launch record, and nothing else.
    Pcrs => "pcrs",
    Machine => "machine",
    Development => "development",
    Protections => "protections",
    Monitor => "monitor",
    MonitorVersion => "monitor-version",
    Configuration => "configuration",
    Owner => "owner",
    CommandLine => "command-line",
    Initramfs => "initramfs",
    Kernel => "kernel",
    /// What a boot loader measured: its commands, and the files that it read.
    BootLoader => "boot-loader",
    Firmware => "firmware",
    Enclave => "enclave",
    Signer => "signer",
    Product => "product",
    EnclaveVersion => "enclave-version",
    Debug => "debug",
    Mode => "mode",
    HostMemory => "host-memory",
    Resident => "resident",
    ReportData => "report-data",
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub step: Step,
    pub passed: bool,
    pub expected: String,
    pub actual: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Verdict {
    pub(crate) checks: Vec<Check>,
}

impl Verdict {
    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| !check.passed)
    }

    pub fn is_accepted(&self) -> bool {
        self.failures().next().is_none()
    }
}

impl fmt::Display for Check {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            expected, actual, ..
        } = self;
        write!(
            formatter,
            "{}: expected {expected}; actual {actual}",
            self.step.name()
        )
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check {
            step,
            passed,
            expected,
            actual,
        } in &self.checks
        {
            let name = step.name();
            if *passed {
                writeln!(formatter, "ok    {name:16} {actual}")?;
            } else {
                writeln!(formatter, "FAIL  {name:16} expected {expected}")?;
                writeln!(formatter, "      {:16} actual   {actual}", "")?;
            }
        }
        let names: Vec<_> = self.failures().map(|check| check.step.name()).collect();
        match names.is_empty() {
            true => write!(formatter, "accepted"),
            false => write!(formatter, "rejected: {}", names.join(", ")),
        }
    }
}
