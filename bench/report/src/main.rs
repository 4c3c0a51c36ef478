//! `motte-bench-report FOLDER [ACCEL]`: reads records.txt and status.json there, prints the tables,
//! and writes results.md, results.json and results.svg. ACCEL is what `motte vm --accel` was given.

mod chart;
mod experiments;
mod records;
mod run;
mod tables;
mod targets;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use records::Records;

/// Later releases only add fields, unless this changes.
const JSON_VERSION: u32 = 1;

fn main() -> Result<()> {
    let folder = std::env::args_os().nth(1);
    let folder = PathBuf::from(folder.context("usage: motte-bench-report FOLDER [ACCEL]")?);
    let accel = std::env::args().nth(2);
    let is_nested = accel.as_deref() == Some("nested-kvm");
    let text = fs::read_to_string(folder.join("records.txt")).context("cannot read records.txt")?;
    let records = Records::parse(&text)?;
    let status = match fs::read(folder.join("status.json")) {
        Ok(bytes) => serde_json::from_slice(&bytes).context("status.json is damaged")?,
        Err(_) => Value::Null,
    };
    let targets = targets::all(&records, &status);

    let source = if records.are_emulated() {
        "Counted on an emulated AMD server. Counts say nothing of time."
    } else if is_nested {
        "Measured under KVM on an emulated server. These cycles say nothing of any machine."
    } else if accel.is_some() {
        "Cycles are this machine's, under KVM. Each VM exit passes through KVM as well, \
         and costs far more than on the bare machine."
    } else {
        "Cycles are those of this machine's time-stamp counter."
    };
    let markdown = format!(
        "# Benchmarks\n\n{source}\n\n{}{}",
        tables::all(&records),
        targets::summary(&targets)
    );
    let experiments = records.0.iter().map(
        |record| json!({ "name": record.name, "variant": record.variant, "values": record.values }),
    );
    let json = json!({
        "version": JSON_VERSION,
        "emulated": records.are_emulated() || is_nested,
        "accel": accel,
        "machine": status,
        "experiments": Value::from_iter(experiments),
        "targets": Value::from_iter(targets.iter().map(targets::Target::json)),
    });
    for (name, content) in [
        ("results.md", &markdown),
        ("results.json", &format!("{json:#}\n")),
        ("results.svg", &chart::svg(&records)),
    ] {
        fs::write(folder.join(name), content).with_context(|| format!("cannot write {name}"))?;
    }
    print!("{markdown}");
    Ok(())
}
