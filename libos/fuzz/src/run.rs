//! One run: what its seed chooses, its boots, and the verdict.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use libos_abi::{Manifest, Scheduler};
use rustix::time::{ClockId, clock_gettime};

use crate::disks::Disks;
use crate::host::{Boot, leak};
use crate::liar::{Liar, Subject};
use crate::peers::Peers;
use crate::{Buffer, End, MockHost, Program, startup};

/// With this exit status a program reports a finding, in case the host has broken its stderr.
const FOUND_STATUS: u32 = 99 << 8;
/// Beyond so many, a run that the host keeps going shows nothing new.
const MOST_REQUESTS: u64 = 8000;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Fuzzer {
    /// The host lies, and the program checks what it gets.
    Host,
    /// The host is honest, and the program is hostile.
    SystemCalls,
}

pub struct Run<'a> {
    pub fuzzer: Fuzzer,
    pub program: &'a Program,
    pub seed: u64,
    /// An oracle that is to fire: its defence is left out, or the program does what it looks for.
    pub control: Option<&'a str>,
    pub vcpus: u32,
    pub trace: bool,
    /// The CPU time after which a kernel that makes no request hangs. It gets ten times as much real time.
    pub patience: Duration,
}

#[derive(Default)]
pub struct Report {
    /// The oracle's name, a colon, and what it has seen.
    pub finding: Option<String>,
    pub boots: u64,
    /// The boots in which the program has come to its own end.
    pub finished: u64,
    pub hangs: u64,
    pub requests: u64,
    /// The program's system calls, or its groups of them.
    pub steps: u64,
    pub lies: [u64; Subject::ALL.len()],
    /// The program's stderr, and the kernel's lines.
    pub output: String,
}

/// For the controls that take a lie, in an enclave that has no manifest to stop it.
fn subject_of_control(oracle: &str) -> Option<Subject> {
    Some(match oracle {
        "arguments" | "variables" | "user" | "port" => Subject::Startup,
        "signal" => Subject::Signals,
        "content" => Subject::Files,
        "clock" => Subject::Clocks,
        _ => return None,
    })
}

fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Run<'_> {
    /// For each boot, `start` gets the host and the encoded application, which may be empty. It starts the
    /// vCPUs in threads of their own, which never end.
    pub fn perform(
        &self,
        new_buffer: impl Fn() -> Result<Buffer>,
        start: impl Fn(Arc<MockHost>, Vec<u8>) -> Result<()>,
    ) -> Result<Report> {
        let (mut liar, is_host) = (Liar::honest(self.seed), self.fuzzer == Fuzzer::Host);
        let lie = self.control.map(subject_of_control);
        let is_built = lie.map_or(!liar.one_in(4), |subject| subject.is_none());
        let application = match is_built {
            true => self.program.application(!is_host).encode(),
            false => Vec::new(),
        };
        let manifest = Manifest {
            version: Manifest::VERSION,
            vcpus: self.vcpus,
            memory: liar.one_of([12, 16, 32]) << (20 + u32::from(!is_host)),
            scheduler: liar
                .one_of([Scheduler::Fair, Scheduler::RoundRobin])
                .number(),
            trace: self.trace.into(),
            application_size: application.len() as u32,
            is_quiet: 0,
        };
        let boots = match is_built && self.control.is_none() {
            true => liar.random.u32(1..=if is_host { 3 } else { 2 }),
            false => 1,
        };
        let (mut disks, mut report) = (Disks::new(self.program.image.clone()), Report::default());
        for _ in 0..boots {
            // How many random numbers a boot takes depends on timing, so each has a generator of its own.
            let mut liar = Liar::honest(liar.random.u64(..));
            match lie {
                Some(Some(subject)) => {
                    liar.lie_about(subject, 1 + u32::from(subject != Subject::Startup))
                }
                None if is_host => liar.choose_subjects(),
                _ => {}
            }
            let greeting = format!(
                "the host is a mock: {} {} {}\n",
                liar.random.u64(..),
                u8::from(is_built),
                self.control.unwrap_or("none")
            );
            let early_cut = liar.random.u64(..2000);
            let boot = Boot {
                manifest,
                nodes: self.program.nodes,
                startup: startup::block(&mut liar, is_built, self.control.is_some()),
                most_requests: match is_host && self.control.is_none() {
                    true => liar.one_of([early_cut, MOST_REQUESTS, MOST_REQUESTS, MOST_REQUESTS]),
                    false => 100 * MOST_REQUESTS,
                },
            };
            let races = liar.is_subject(Subject::Races);
            let host = MockHost::new(boot, new_buffer()?, liar, disks, Peers::new(greeting));
            let host = Arc::new(host);
            if races {
                let host = host.clone();
                std::thread::spawn(move || host.race());
            }
            start(host.clone(), application.clone())?;
            let end = self.await_end(&host);
            disks = self.judge(&host, end, &mut report);
            if report.finding.is_some() {
                break;
            }
        }
        Ok(report)
    }

    fn await_end(&self, host: &MockHost) -> End {
        let (mut requests, mut since) = (0, (cpu_time(), Instant::now()));
        loop {
            if let Some(end) = host.ending() {
                return end.clone();
            }
            if host.requests() != requests {
                (requests, since) = (host.requests(), (cpu_time(), Instant::now()));
            }
            if cpu_time() - since.0 > self.patience || since.1.elapsed() > 10 * self.patience {
                host.set_end(End::Hang);
            }
            std::thread::park_timeout(self.patience / 10);
        }
    }

    /// Adds a boot to the report, and returns the disks for the next.
    fn judge(&self, host: &MockHost, end: End, report: &mut Report) -> Disks {
        let state = &mut *host.state();
        let output = [&state.peers.stderr[..], &state.log].concat();
        let output = String::from_utf8_lossy(&output);
        let lines_after = |prefix| {
            output
                .lines()
                .filter_map(move |line: &str| line.strip_prefix(prefix))
        };
        for (sum, told) in report.lies.iter_mut().zip(state.liar.told) {
            *sum += told;
        }
        report.steps += lines_after("steps ")
            .filter_map(|count| count.parse::<u64>().ok())
            .sum::<u64>();
        report.requests += host.requests();
        report.boots += 1;
        report.finished += u64::from(end == End::Exit(0));
        report.hangs += u64::from(matches!(end, End::Hang | End::Stalled));
        report.output += &output;

        // Any process may be killed for memory, and root may do as it likes to the others.
        let may_lose_processes = output.contains("out of memory") || output.contains("as root");
        let is_honest = report.lies.iter().all(|&told| told == 0) || self.control.is_some();
        let found = lines_after("found ").find(|line| {
            !(may_lose_processes
                && (line.starts_with("bystander: it has died") || line.starts_with("hang")))
        });
        let is_built = host.manifest().application_size != 0;
        report.finding = match end {
            End::Finding(finding) => Some(finding),
            _ if host.buffer_has_secret() => Some(leak()),
            _ if found.is_some() => found.map(String::from),
            End::Hang if is_honest => Some("hang: the kernel makes no request".into()),
            End::Stalled if is_honest && !may_lose_processes => {
                Some("hang: all threads wait for ever".into())
            }
            _ if may_lose_processes => None,
            End::Cut if self.fuzzer == Fuzzer::SystemCalls => {
                Some("hang: the program does not end".into())
            }
            End::Exit(FOUND_STATUS) => Some("unknown: the program's report is lost".into()),
            End::Exit(status @ 1..) if is_honest || (is_built && !is_allowed_end(status)) => {
                Some(format!("status: the program has ended with {status:#x}"))
            }
            _ => None,
        };
        let mut disks = std::mem::replace(&mut state.disks, Disks::new(Vec::new()));
        disks.lose_power(&mut state.liar);
        disks
    }
}

/// A host may end an application, also by closing its output, or make its pages unreadable, but
/// cannot have another signal kill it.
fn is_allowed_end(status: u32) -> bool {
    use libc::{SIGBUS, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1};
    [
        0, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGBUS, SIGPIPE,
    ]
    .contains(&libc::WTERMSIG(status as i32))
}
