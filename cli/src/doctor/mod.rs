//! `motte doctor`: why the monitor cannot run on this machine, and the fix for each cause.

mod diagnosis;
mod facts;

use std::process::ExitCode;

use diagnosis::Grade;
use facts::{Facts, Monitor};

use crate::output;

pub fn run() -> anyhow::Result<ExitCode> {
    let facts = Facts::gather();
    let findings = diagnosis::diagnose(&facts);
    let mut report = String::new();
    for finding in &findings {
        let label = match finding.grade {
            Grade::Fine => "ok",
            Grade::Warning => "warning",
            Grade::Problem => "PROBLEM",
        };
        report += &match finding.text.split_once("; ") {
            Some((cause, fix)) => format!("{label:9}{cause}\n{:9}fix: {fix}\n", ""),
            None => format!("{label:9}{}\n", finding.text),
        };
    }
    let blocked = findings
        .iter()
        .any(|finding| finding.grade == Grade::Problem);
    report += match facts.monitor {
        Monitor::Running { .. } => "\nThe monitor is running.\n",
        _ if blocked => {
            "\nThe monitor cannot run here yet. `motte vm` runs it on an emulated server.\n"
        }
        _ => "\nThis machine is ready for `motte launch`.\n",
    };
    output::print(report)?;
    Ok(u8::from(blocked).into())
}
