//! The counts of some runs.

use std::time::Duration;

use zerocopy::{FromBytes, IntoBytes};

use crate::Report;
use crate::liar::Subject;

libos_abi::plain_data! {
    #[derive(Default)]
    pub struct Totals {
        pub runs: u64,
        pub findings: u64,
        boots: u64,
        finished: u64,
        hangs: u64,
        requests: u64,
        pub steps: u64,
        lies: [u64; Subject::ALL.len()],
    }
}

fn cpu_seconds_of_children() -> i64 {
    // SAFETY: zeros are a valid structure, and the call only fills it in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    usage.ru_utime.tv_sec + usage.ru_stime.tv_sec
}

impl Totals {
    pub fn of(report: &Report) -> Self {
        Self {
            runs: 1,
            findings: 0,
            boots: report.boots,
            finished: report.finished,
            hangs: report.hangs,
            requests: report.requests,
            steps: report.steps,
            lies: report.lies,
        }
    }

    pub fn crash() -> Self {
        Self {
            runs: 1,
            findings: 1,
            ..Self::default()
        }
    }

    pub fn add(&mut self, other: &Self) {
        let sums = <[u64]>::mut_from_bytes(self.as_mut_bytes()).expect("it has only words");
        let counts = <[u64]>::ref_from_bytes(other.as_bytes()).expect("it has only words");
        for (sum, count) in sums.iter_mut().zip(counts) {
            *sum += count;
        }
    }

    pub fn print(&self, first_seed: u64, elapsed: Duration) {
        let Self {
            runs,
            findings,
            boots,
            finished,
            hangs,
            requests,
            steps,
            lies,
        } = self;
        println!(
            "{runs} runs from seed {first_seed}: {boots} boots ({finished} ran to their end, {hangs} hung), \
             {requests} requests, {steps} steps, {} lies, {findings} findings; {} s, of which {} s of CPU time",
            lies.iter().sum::<u64>(),
            elapsed.as_secs(),
            cpu_seconds_of_children(),
        );
    }

    pub fn print_lies(&self) {
        let told = (Subject::ALL.iter().zip(self.lies)).filter(|(_, count)| *count > 0);
        let told = Vec::from_iter(told.map(|(subject, count)| format!("{subject:?} {count}")));
        if !told.is_empty() {
            println!("lies: {}", told.join(", "));
        }
    }
}
