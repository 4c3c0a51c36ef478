//! `motte self-test`: tries enclaves on this machine, and writes a report that can be sent on.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use motte_abi::attestation::Protection;
use motte_abi::settings::Mode;
use motte_abi::status::Status;

use crate::control::Control;
use crate::installation::Installation;
use crate::output;

/// The commands of the self-test's application that check themselves.
const IN_EACH_MODE: [&str; 4] = ["calls", "interrupts", "exceptions", "secrecy"];
const PATIENCE_SECONDS: &str = "300";

#[derive(clap::Args)]
pub struct Options {
    /// Where the report goes
    #[arg(long, value_name = "FILE", default_value = "motte-report.txt")]
    output: PathBuf,
}

impl Options {
    pub fn run(self) -> Result<ExitCode> {
        let installation = Installation::locate()?;
        let mut report = Report::create(&self.output)?;
        report.section("Machine", &machine())?;
        report.section(
            "Doctor",
            &transcript(Command::new(installation.program()).arg("doctor")),
        )?;
        report.section("Checks", "")?;

        let status = Control::open().and_then(|control| control.status());
        let status = status.ok().filter(|status| status.running != 0);
        report.check("the monitor runs", || match status {
            Some(_) => Ok(String::new()),
            None => Err(anyhow!("see `motte doctor`")),
        })?;
        if let Some(status) = status {
            let trial = Trial {
                installation: &installation,
                scratch: tempfile::tempdir()?,
            };
            trial.run(&status, &mut report)?;
        }

        for (title, arguments) in [("Status", &["status", "--json"][..]), ("Log", &["log"])] {
            report.section(
                title,
                &transcript(Command::new(installation.program()).args(arguments)),
            )?;
        }
        let summary = format!(
            "{} passed, {} failed, {} skipped\n",
            report.passed, report.failed, report.skipped
        );
        report.section("Summary", &summary)?;
        output::print(format!(
            "\n{summary}The report is in {}.\n",
            self.output.display()
        ))?;
        Ok(u8::from(report.failed != 0).into())
    }
}

struct Trial<'a> {
    installation: &'a Installation,
    scratch: tempfile::TempDir,
}

impl Trial<'_> {
    fn run(&self, status: &Status, report: &mut Report) -> Result<()> {
        for &mode in Mode::ALL {
            if status.config.modes & mode.bit() == 0 {
                report.skip(&format!("mode {mode}"), "the launch does not allow it")?;
                continue;
            }
            for name in IN_EACH_MODE {
                report.check(&format!("{name} in mode {mode}"), || {
                    self.app(mode, &[name])
                })?;
            }
            report.check(&format!("sealing in mode {mode}"), || self.sealing(mode))?;
            let name = format!("a quote in mode {mode}");
            match status.protections & Protection::Tpm.bit() {
                0 => report.skip(&name, "the launch used no TPM")?,
                _ => report.check(&name, || self.quoting(mode))?,
            }
        }
        Ok(())
    }

    fn enclave(&self, mode: Mode) -> PathBuf {
        self.installation.self_test().join(match mode {
            Mode::Privileged => "p.signed.so",
            _ => "enclave.signed.so",
        })
    }

    fn app(&self, mode: Mode, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new("timeout");
        command
            .arg(PATIENCE_SECONDS)
            .arg(self.installation.self_test().join("app"));
        command
            .arg(self.enclave(mode))
            .args(arguments)
            .env_remove("MOTTE_HOST_MEMORY");
        command
            .env("MOTTE_MODE", mode.text())
            .current_dir(&self.scratch);
        succeed(&mut command)
    }

    /// Another process opens what the first has sealed.
    fn sealing(&self, mode: Mode) -> Result<String> {
        let secret = format!("the secret of mode {mode}");
        self.app(mode, &["seal", "sealed", &secret])?;
        let opened = self.app(mode, &["unseal", "sealed"])?;
        ensure!(opened == secret, "it opened as '{opened}'");
        Ok(String::new())
    }

    fn quoting(&self, mode: Mode) -> Result<String> {
        let motte = || {
            let mut command = Command::new(self.installation.program());
            command.current_dir(&self.scratch);
            command
        };
        self.app(mode, &["quote", "quote", "nonce"])?;
        let policy = succeed(
            motte()
                .args(["policy", "--enclave"])
                .arg(self.enclave(mode)),
        )?;
        let any_mode = policy
            .lines()
            .find(|line| line.starts_with("modes = "))
            .context("the policy names no modes")?;
        let policy = policy.replacen(any_mode, &format!("modes = [\"{mode}\"]"), 1);
        fs::write(self.scratch.path().join("policy"), policy)?;
        let verify = |data| {
            succeed(
                motte()
                    .args(["verify", "quote", "--policy", "policy", "--report-data"])
                    .arg(hex::encode(data)),
            )
        };
        verify("nonce")?;
        ensure!(
            verify("other").is_err(),
            "it was accepted for another nonce"
        );
        Ok(String::new())
    }
}

struct Report {
    file: fs::File,
    passed: u32,
    failed: u32,
    skipped: u32,
}

impl Report {
    fn create(path: &Path) -> Result<Self> {
        let file = fs::File::create(path);
        let mut report = Self {
            file: file.with_context(|| format!("cannot write {}", path.display()))?,
            passed: 0,
            failed: 0,
            skipped: 0,
        };
        report.write(concat!(
            "Motte self-test, report version 1, motte ",
            env!("CARGO_PKG_VERSION"),
            "\n"
        ))?;
        Ok(report)
    }

    /// Straight to the disk: if a check stops the machine, the report ends with its name.
    fn write(&mut self, text: &str) -> Result<()> {
        self.file
            .write_all(text.as_bytes())
            .context("cannot write the report")?;
        if self.file.metadata()?.is_file() {
            self.file.sync_data()?;
        }
        Ok(())
    }

    fn tell(&mut self, text: &str) -> Result<()> {
        self.write(text).and_then(|()| output::print(text))
    }

    fn section(&mut self, title: &str, text: &str) -> Result<()> {
        self.write(&format!("\n== {title}\n{text}"))
    }

    fn check(&mut self, name: &str, check: impl FnOnce() -> Result<String>) -> Result<()> {
        self.tell(&format!("{name:28}"))?;
        let (count, outcome) = match check() {
            Ok(remark) => (&mut self.passed, format!("passed   {remark}")),
            Err(error) => (&mut self.failed, format!("FAILED   {error:#}")),
        };
        *count += 1;
        self.tell(&format!("{}\n", outcome.trim_end()))
    }

    fn skip(&mut self, name: &str, reason: &str) -> Result<()> {
        self.skipped += 1;
        self.tell(&format!("{name:28}skipped  {reason}\n"))
    }
}

fn succeed(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output()?;
    let [said, complaint] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(
        output.status.success(),
        "{}: {}",
        output.status,
        format!("{said}{complaint}").trim()
    );
    Ok(said.trim_end().into())
}

/// All that a command says, whether or not it succeeds.
fn transcript(command: &mut Command) -> String {
    match command.stdin(Stdio::null()).output() {
        Ok(output) => String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
        Err(error) => format!("{error}\n"),
    }
}

/// The kind of machine; no name or serial number of this one.
fn machine() -> String {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let mut text = format!("kernel: {}", read("/proc/sys/kernel/osrelease"));
    for name in [
        "sys_vendor",
        "product_name",
        "bios_vendor",
        "bios_version",
        "bios_date",
    ] {
        text += &format!(
            "{name}: {}\n",
            read(&format!("/sys/class/dmi/id/{name}")).trim()
        );
    }
    let (cpuinfo, meminfo) = (read("/proc/cpuinfo"), read("/proc/meminfo"));
    let first_cpu = cpuinfo.lines().take_while(|line| !line.is_empty());
    text.extend(
        meminfo
            .lines()
            .take(1)
            .chain(first_cpu)
            .map(|line| format!("{line}\n")),
    );
    text
}
