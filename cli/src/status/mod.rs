//! `motte status`: what runs, for people, as JSON or for Prometheus.

mod prometheus;

use std::process::ExitCode;

use anyhow::Result;
use motte_abi::PAGE_SIZE;
use motte_abi::attestation::Protection;
use motte_abi::launch::Range;
use motte_abi::sgx::Attributes;
use motte_abi::status::{Counters, EnclaveStatus, EpcLimitStatus, Status};
use motte_common::control::{Control, NO_MODULE, is_development, launch_error_text};
use motte_common::size::MIB;
use motte_common::{mode, output};
use serde_json::{Map, Value, json};

/// Later releases only add fields, unless this changes.
const JSON_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Prometheus's text format, and succeed even if the monitor is not running
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

enum Report {
    Running(Box<Status>, Vec<EnclaveStatus>, Vec<EpcLimitStatus>),
    Stopped(String),
}

impl Options {
    pub fn run(self) -> Result<ExitCode> {
        let report = Report::gather()?;
        if self.prometheus {
            return output::print(prometheus::metrics(&report)).map(|()| ExitCode::SUCCESS);
        }
        output::print(if self.json {
            format!("{:#}\n", report.json())
        } else {
            report.text()
        })?;
        Ok(match report {
            Report::Running(..) => ExitCode::SUCCESS,
            Report::Stopped(_) => ExitCode::FAILURE,
        })
    }
}

impl Report {
    fn gather() -> Result<Self> {
        let Some(control) = Control::open_if_present()? else {
            return Ok(Self::Stopped(NO_MODULE.into()));
        };
        let status = control.status()?;
        Ok(match (status.running, status.launch_error) {
            (0, 0) => Self::Stopped("it is not launched; run `motte launch`".into()),
            (0, error) => Self::Stopped(format!(
                "its launch was refused: {}",
                launch_error_text(error)
            )),
            _ => Self::Running(status.into(), control.enclaves()?, control.epc_limits()?),
        })
    }

    fn json(&self) -> Value {
        match self {
            Self::Stopped(reason) => {
                json!({ "version": JSON_VERSION, "running": false, "reason": reason })
            }
            Self::Running(status, enclaves, limits) => json!({
                "version": JSON_VERSION,
                "running": true,
                "back_end": back_end(status),
                "cpus": status.cpus,
                "paging_levels": status.paging_levels,
                "development": is_development(status),
                "protections": protections(status),
                "weaknesses": weaknesses(status),
                "enclaves_withheld": status.withholds_enclaves != 0,
                "modes": mode::names(status.config.modes),
                "monitor_start": status.monitor_memory.start,
                "monitor_size": status.monitor_memory.size,
                "epc_start": status.epc.start,
                "epc_size": status.epc.size,
                "epc_free_pages": status.free_pages,
                "enclave_count": status.enclaves,
                "counters": Map::from_iter(counters(&status.counters).map(|(name, count)| (name.into(), count.into()))),
                "enclaves": Value::from_iter(enclaves.iter().map(enclave_json)),
                "epc_limits": Value::from_iter(limits.iter().map(limit_json)),
            }),
        }
    }

    fn text(&self) -> String {
        let (status, enclaves, limits) = match self {
            Self::Stopped(reason) => return format!("The monitor is not running: {reason}\n"),
            Self::Running(status, enclaves, limits) => (status, enclaves, limits),
        };
        let free = mebibytes(status.free_pages * PAGE_SIZE as u64);
        let launch = if is_development(status) {
            "development: not for secrets"
        } else {
            "production"
        };
        let rows = [
            (
                "Monitor",
                format!(
                    "running ({}), {} CPUs, {}-level paging",
                    back_end(status),
                    status.cpus,
                    status.paging_levels
                ),
            ),
            ("Launch", launch.into()),
            ("Protections", protection_text(status)),
            ("Weaknesses", weakness_text(status)),
            ("Modes", mode::names(status.config.modes).join(", ")),
            ("Monitor memory", place(status.monitor_memory)),
            ("EPC", format!("{}, {free} free", place(status.epc))),
            (
                "Blocked accesses",
                status.counters.blocked_accesses.to_string(),
            ),
            ("VM exits", status.counters.vm_exits.to_string()),
            (
                "Enclaves",
                match status.withholds_enclaves {
                    0 => status.enclaves.to_string(),
                    _ => format!("NONE: {}", motte_keys::WITHHELD),
                },
            ),
        ];
        let mut text: String = rows
            .iter()
            .map(|(name, value)| format!("{name:18}{value}\n"))
            .collect();
        if !enclaves.is_empty() {
            text += "\n    PID  MODE  HOST MEMORY  DEBUG         EPC  THREADS  MRENCLAVE\n";
            text.extend(enclaves.iter().map(enclave_row));
        }
        if !limits.is_empty() {
            text += "\n   EPC LIMIT          USED  ENCLAVES  REFUSALS  CGROUP\n";
            text.extend(limits.iter().map(limit_row));
        }
        text
    }
}

fn protections(status: &Status) -> Vec<&'static str> {
    let present = Protection::ALL
        .iter()
        .filter(|protection| status.protections & protection.bit() != 0);
    present.map(|protection| protection.text()).collect()
}

fn protection_text(status: &Status) -> String {
    let mut words: Vec<_> = protections(status).into_iter().map(String::from).collect();
    let missing = Protection::ESSENTIAL
        .into_iter()
        .filter(|protection| status.protections & protection.bit() == 0);
    words.extend(missing.map(|protection| match protection {
        Protection::Iommu => "NO iommu (devices can reach enclave memory)".into(),
        _ => format!("NO {protection}"),
    }));
    words.join(", ")
}

/// `None` under a monitor of the first release.
fn weaknesses(status: &Status) -> Option<Vec<&'static str>> {
    (status.knows_weaknesses != 0).then(|| status.weaknesses.iter().map(|one| one.text()).collect())
}

fn weakness_text(status: &Status) -> String {
    match weaknesses(status) {
        None => "unknown to this monitor; see `motte doctor`".into(),
        Some(names) if names.is_empty() => "none".into(),
        Some(names) => format!(
            "{} (root can reach secrets; see `motte doctor`)",
            names.join(", ")
        ),
    }
}

fn counters(counters: &Counters) -> [(&'static str, u64); 11] {
    [
        ("vm_exits", counters.vm_exits),
        ("cpuid_exits", counters.cpuid_exits),
        ("hypercalls", counters.hypercalls),
        ("ring_switches", counters.ring_switches),
        ("eenters", counters.eenters),
        ("eresumes", counters.eresumes),
        ("eexits", counters.eexits),
        ("asynchronous_exits", counters.asynchronous_exits),
        ("host_page_faults", counters.host_page_faults),
        ("blocked_accesses", counters.blocked_accesses),
        ("tlb_flushes", counters.tlb_flushes),
    ]
}

/// What EINIT binds is null before it.
fn enclave_json(enclave: &EnclaveStatus) -> Value {
    let settings = enclave.settings.decode();
    json!({
        "pid": enclave.pid,
        "base": enclave.base,
        "size": enclave.size,
        "pages": enclave.pages,
        "evicted_pages": enclave.evicted_pages,
        "debug": is_debug(enclave),
        "threads_inside": enclave.threads_inside,
        "initialized": settings.is_some(),
        "mode": settings.map(|settings| settings.mode.text()),
        "host_memory": settings.map(|settings| settings.host_memory.text()),
        "resident": settings.map(|settings| settings.resident),
        "mrenclave": settings.map(|_| hex::encode(enclave.mr_enclave)),
        "mrsigner": settings.map(|_| hex::encode(enclave.mr_signer)),
    })
}

fn enclave_row(enclave: &EnclaveStatus) -> String {
    let (mode, host_memory, identity) = match enclave.settings.decode() {
        Some(settings) => (
            settings.mode.text(),
            settings.host_memory.text(),
            hex::encode(enclave.mr_enclave),
        ),
        None => ("-", "-", "not initialized".into()),
    };
    format!(
        "{:7}  {mode:4}  {host_memory:11}  {:5}  {:>10}  {:7}  {identity}\n",
        enclave.pid,
        if is_debug(enclave) { "yes" } else { "no" },
        mebibytes(enclave.pages * PAGE_SIZE as u64),
        enclave.threads_inside,
    )
}

fn limit_json(limit: &EpcLimitStatus) -> Value {
    json!({
        "cgroup": cgroup(limit),
        "limit": limit.bytes,
        "used": limit.pages * PAGE_SIZE as u64,
        "enclave_count": limit.enclaves,
        "refusals": limit.refusals,
    })
}

fn limit_row(limit: &EpcLimitStatus) -> String {
    format!(
        "{:>12}  {:>12}  {:8}  {:8}  {}\n",
        mebibytes(limit.bytes),
        mebibytes(limit.pages * PAGE_SIZE as u64),
        limit.enclaves,
        limit.refusals,
        cgroup(limit).replace(char::is_control, "?"),
    )
}

fn cgroup(limit: &EpcLimitStatus) -> String {
    padded_text(&limit.path)
}

fn is_debug(enclave: &EnclaveStatus) -> bool {
    enclave.attributes.flags & Attributes::DEBUG != 0
}

fn back_end(status: &Status) -> String {
    padded_text(&status.back_end)
}

fn padded_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').into()
}

fn place(range: Range) -> String {
    format!("{} at {:#x}", mebibytes(range.size), range.start)
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / MIB as f64)
}
