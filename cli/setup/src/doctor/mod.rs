//! `motte doctor`: why the monitor cannot run on this machine, and the fix for each cause.
//!
//! It gathers `facts` without root or an installed Motte, and `diagnosis` turns them into findings
//! without looking at the machine again, so that tests can describe any machine.

mod boot;
mod diagnosis;
mod facts;
mod findings;

use std::process::ExitCode;

use motte_abi::launch::Encryption;
use motte_common::output;

use facts::{Facts, Monitor};
use findings::{Finding, Grade};

pub fn run() -> anyhow::Result<ExitCode> {
    let facts = Facts::gather();
    let findings = diagnosis::diagnose(&facts);
    let mut report = String::new();
    for finding in &findings {
        let label = match finding.grade {
            Grade::Fine => "ok",
            Grade::Note => "note",
            Grade::Weakness => "weakness",
            Grade::Warning => "warning",
            Grade::Problem => "PROBLEM",
        };
        report += &match finding.text.split_once("; ") {
            Some((cause, fix)) => format!("{label:9}{cause}\n{:9}fix: {fix}\n", ""),
            None => format!("{label:9}{}\n", finding.text),
        };
    }
    let problems: Vec<_> = findings
        .iter()
        .filter(|finding| finding.grade == Grade::Problem)
        .collect();
    let weaknesses = facts.survey.weaknesses(Encryption::Auto);
    let verdict = match facts.monitor {
        Monitor::Running { .. } => "\nThe monitor is running.\n",
        _ if problems.is_empty() && !weaknesses.is_empty() => &format!(
            "\nThis machine is ready for `motte launch --allow-weakness {weaknesses}`, but better cure those.\n"
        ),
        _ if problems.is_empty() => "\nThis machine is ready for `motte launch`.\n",
        _ if facts.boot.launch_failure.is_some() || facts.boot.boot_failure.is_some() => {
            "\nLinux has booted without the monitor. Sealed data is unharmed.\n"
        }
        Monitor::NoModule if problems.iter().all(|problem| problem.is_for_setup) => {
            "\nThis machine can run Motte. `motte setup` and a reboot deal with each problem above.\n"
        }
        _ => "\nThe monitor cannot run here yet. `motte vm` runs it on an emulated server.\n",
    };
    output::print(report + verdict)?;
    Ok(u8::from(!problems.is_empty()).into())
}

/// What stands against a launch at the next boot, and the setup cannot fix.
pub struct Advice {
    pub cpus: u32,
    pub address_bits: u32,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

pub fn advise_setup(development: bool) -> Advice {
    let facts = Facts::gather();
    let intolerable = if development {
        Grade::Problem
    } else {
        Grade::Warning
    };
    let findings = diagnosis::diagnose(&facts).into_iter();
    let (problems, warnings): (Vec<_>, _) = findings
        // The setup weighs the weaknesses against its own options.
        .filter(|finding| {
            !matches!(finding.grade, Grade::Fine | Grade::Weakness) && !finding.is_for_setup
        })
        .partition(|finding| finding.grade >= intolerable);
    let texts = |findings: Vec<Finding>| findings.into_iter().map(|finding| finding.text).collect();
    Advice {
        cpus: facts.present_cpus,
        address_bits: facts.physical_address_bits,
        problems: texts(problems),
        warnings: texts(warnings),
    }
}
