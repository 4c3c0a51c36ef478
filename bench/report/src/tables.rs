//! The results as Markdown.

use crate::experiments::*;
use crate::records::Records;

/// The plugin's names.
const COSTLY: [&str; 10] = [
    "xsave",
    "xrstor",
    "xsetbv",
    "wrmsr",
    "vmload",
    "vmsave",
    "cr3_writes",
    "invlpg",
    "locked",
    "syscalls",
];

/// A table under a heading, or nothing if it has no rows.
pub fn markdown(title: &str, columns: &[&str], rows: &[Vec<String>]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let rule = "---|".repeat(columns.len() + 1);
    let head = format!("## {title}\n\n| | {} |\n|{rule}\n", columns.join(" | "));
    let lines = rows.iter().map(|row| format!("| {} |\n", row.join(" | ")));
    head + &lines.collect::<String>() + "\n"
}

/// Rounded, without trailing zeros.
pub fn number(value: f64, decimals: i32) -> String {
    let scale = 10f64.powi(decimals);
    // Adding zero removes the sign of -0.
    ((value * scale).round() / scale + 0.0).to_string()
}

/// `cell` takes an experiment's name and a column. Rows with no figure are left out.
pub fn table(
    title: &str,
    experiments: &[(&str, &str)],
    columns: &[&str],
    decimals: i32,
    cell: impl Fn(&str, &str) -> Option<f64>,
) -> String {
    let row = |&(name, label): &(&str, &str)| {
        let text = |column: &&str| cell(name, column).map(|value| number(value, decimals));
        let cells = Vec::from_iter(columns.iter().map(text));
        cells.iter().any(Option::is_some).then(|| {
            let cells = cells.into_iter().map(Option::unwrap_or_default);
            [label.into()].into_iter().chain(cells).collect()
        })
    };
    let rows = Vec::from_iter(experiments.iter().filter_map(row));
    markdown(title, columns, &rows)
}

fn crossings(records: &Records) -> String {
    let rows = [CROSSINGS, SWITCHLESS].concat();
    let variants = ["gu", "hu", "p", "gu-buffer", "hu-buffer"];
    let title = format!("Round trips, in {}", records.unit());
    let mut text = table(&title, &rows, &variants, 0, |name, variant| {
        records.cost(name, variant)
    });
    for mode in MODES {
        let title = format!("Exits and costly instructions of a round trip in {mode}");
        let mut columns = vec!["vm_exits", "ring_switches", "tlb_flushes"];
        columns.extend(COSTLY.iter().filter(|_| records.are_emulated()));
        text += &table(&title, CROSSINGS, &columns, 1, |name, column| {
            let record = records.find(name, mode)?;
            if COSTLY.contains(&column) {
                record.executed(column)
            } else {
                record.get(column)
            }
        });
    }
    let title = "EEXITs of a switchless call";
    text + &table(title, SWITCHLESS, &MODES, 1, |name, mode| {
        records.get(name, mode, "eexits")
    })
}

fn scale(records: &Records) -> String {
    let unit = records.unit();
    let title = format!("An empty ECALL among live enclaves, in {unit}");
    let live = table(&title, LIVE, &MODES, 0, |name, mode| {
        records.cost(name, mode)
    });
    let title = "Creating an enclave, for each MiB that is measured";
    live + &table(title, CREATIONS, &[unit, "hypercalls"], 0, |name, key| {
        records.get(name, "gu", key)
    })
}

fn memory(records: &Records) -> String {
    let experiments = Vec::from_iter(MEMORY.iter().flat_map(|series| {
        let row = |&size| {
            (
                series.experiment(size),
                series.label.replace('#', &size.to_string()),
            )
        };
        series.sizes.iter().map(row)
    }));
    let rows = Vec::from_iter(
        experiments
            .iter()
            .map(|(name, label)| (&name[..], &label[..])),
    );
    let title = format!("Memory, in {}", records.unit());
    let columns = ["gu", "hu", "VM exits in gu"];
    table(&title, &rows, &columns, 1, |name, column| match column {
        "gu" | "hu" => records.cost(name, column).map(f64::round),
        _ => records.get(name, "gu", "vm_exits"),
    })
}

fn throughput(records: &Records) -> String {
    let title = "Speed, in percent of the same code outside an enclave";
    let workloads = table(title, WORKLOADS, &MODES, 2, |name, mode| {
        records.share(name, mode, "native")
    });
    let title = format!("Linux, in {}", records.unit());
    let columns = ["bare", "monitor", "% more", "CPUID exits", "other exits"];
    let linux = table(&title, LINUX, &columns, 2, |name, column| match column {
        "% more" => records.overhead(name),
        "CPUID exits" => records.get(name, "monitor", "cpuid_exits"),
        "other exits" => records.find(name, "monitor")?.exits_but_cpuid(),
        variant => records.cost(name, variant).map(f64::round),
    });
    workloads + &linux
}

fn simulation(records: &Records) -> String {
    let rows = [("memcpy", "two memcpys of 16 KiB"), CROSSINGS[5]];
    let columns = ["simulation", "simulation-buffer"];
    let title = "Copies on this machine, in cycles";
    let copies = table(title, &rows, &columns, 0, |name, variant| {
        records.cost(name, variant)
    });
    let (title, columns) = (
        "Ciphers on this machine, in MB/s",
        ["simulation", "openssl"],
    );
    copies
        + &table(title, CIPHERS, &columns, 0, |name, variant| {
            records.get(name, variant, "megabytes_per_second")
        })
}

pub fn all(records: &Records) -> String {
    [
        crossings,
        scale,
        memory,
        throughput,
        crate::run::tables,
        simulation,
    ]
    .map(|tables| tables(records))
    .concat()
}
