//! Runs a fuzzer seed after seed, each in a process of its own, and goes on after a finding.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use zerocopy::{FromBytes, IntoBytes};

use crate::totals::Totals;
use crate::{Fuzzer, Program, Report, Run};

const REPORT_INTERVAL: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Campaign {
    pub fuzzer: Fuzzer,
    /// The program that runs inside: `witness`, or `system-calls`
    program: PathBuf,
    /// The first seed [default: from the time]
    #[arg(long)]
    seed: Option<u64>,
    /// Try so many seeds [default: 1, without --seconds]
    #[arg(long)]
    runs: Option<u64>,
    /// Go on for so long
    #[arg(long)]
    seconds: Option<u64>,
    /// Make this oracle fire, and fail unless it does; may be repeated
    #[arg(long, value_name = "ORACLE", conflicts_with_all = ["runs", "seconds"])]
    control: Vec<String>,
    /// Print the program's stderr, the kernel's lines, and where a panic comes from
    #[arg(long)]
    pub verbose: bool,
    /// Have the kernel add each system call to its lines
    #[arg(long, requires = "verbose")]
    trace: bool,
}

type Perform<'a> = &'a dyn Fn(&Run) -> Result<Report>;

impl Campaign {
    /// The calling process must have one thread. The other arguments are as in [`Run`].
    pub fn conduct(&self, vcpus: u32, patience: Duration, perform: Perform) -> Result<ExitCode> {
        set_child_subreaper(Some(getpid()))?;
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        let mut run = Run {
            fuzzer: self.fuzzer,
            program: &Program::load(&self.program)?,
            seed: self.seed.unwrap_or(now * 1000),
            control: None,
            vcpus,
            trace: self.trace,
            patience,
        };
        for oracle in &self.control {
            run.control = Some(oracle);
            let findings = self.run_apart(&run, perform)?.findings;
            ensure!(findings == 1, "the oracle `{oracle}` has not fired");
        }
        if run.control.is_some() {
            return Ok(ExitCode::SUCCESS);
        }

        let (start, first_seed, mut totals) = (Instant::now(), run.seed, Totals::default());
        let runs = self.runs.unwrap_or(self.seconds.map_or(1, |_| u64::MAX));
        let duration = self.seconds.map_or(Duration::MAX, Duration::from_secs);
        let mut next_report = REPORT_INTERVAL;
        while totals.runs < runs && start.elapsed() < duration {
            totals.add(&self.run_apart(&run, perform)?);
            run.seed = run.seed.wrapping_add(1);
            if start.elapsed() > next_report {
                next_report += REPORT_INTERVAL;
                totals.print(first_seed, start.elapsed());
            }
        }
        totals.print(first_seed, start.elapsed());
        totals.print_lies();
        ensure!(
            totals.steps > 0 || totals.runs < 10,
            "the program has never got to its work"
        );
        Ok(ExitCode::from(u8::from(totals.findings > 0)))
    }

    /// A kernel cannot be stopped or freed, and may take its process down.
    fn run_apart(&self, run: &Run, perform: Perform) -> Result<Totals> {
        let (mut reader, mut writer) = std::io::pipe()?;
        // SAFETY: this process has only one thread.
        let child = unsafe { libc::fork() };
        ensure!(child >= 0, "cannot fork");
        if child == 0 {
            match perform(run) {
                Ok(report) => _ = writer.write_all(self.show(run, &report).as_bytes()),
                Err(error) => eprintln!("{error:#}"),
            }
            // SAFETY: it has no precondition.
            unsafe { libc::_exit(0) }
        }
        drop(writer);
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes)?;
        // A simulation's tracees come to this process as orphans.
        while wait(WaitOptions::empty()).is_ok() {}
        Ok(Totals::read_from_bytes(&bytes).unwrap_or_else(|_| {
            println!("seed {}: crash: the kernel's process has died", run.seed);
            Totals::crash()
        }))
    }

    /// Under a control, only a finding of its oracle counts.
    fn show(&self, run: &Run, report: &Report) -> Totals {
        if self.verbose {
            print!("{}", report.output);
        }
        let mut totals = Totals::of(report);
        if let Some(finding) = &report.finding {
            println!("seed {}: {finding}", run.seed);
            totals.findings = run
                .control
                .is_none_or(|oracle| finding.starts_with(oracle))
                .into();
        }
        totals
    }
}
