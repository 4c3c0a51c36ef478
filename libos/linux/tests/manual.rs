//! Keeps the tables of system calls in the manual equal to the kernel's.

use std::fmt::Write;
use std::{env, fs};

use libos_linux::{Support, system_calls};

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/run.md");
const LAST_WRITTEN_WORDS: &str = "Any other call fails with `ENOSYS`.\n";

fn tables() -> String {
    let calls = Vec::from_iter(system_calls());
    let mut implemented = String::from("\n| Subject | Implemented |\n|---|---|\n");
    let mut limited = String::from("\n| Call | Limit |\n|---|---|\n");
    let mut absent = String::from("\n| Not implemented | Calls |\n|---|---|\n");
    for group in calls.chunk_by(|one, other| one.0 == other.0) {
        let (subject, _, support) = group[0];
        let table = match support {
            Support::Implemented(_) => &mut implemented,
            Support::Optional | Support::Missing => &mut absent,
        };
        let names = Vec::from_iter(group.iter().map(|(_, name, _)| format!("`{name}`")));
        writeln!(table, "| {subject} | {} |", names.join(", ")).unwrap();
        for (_, name, support) in group {
            if let Support::Implemented(limit) = support
                && !limit.is_empty()
            {
                writeln!(limited, "| `{name}` | {limit} |").unwrap();
            }
        }
    }
    implemented + &limited + &absent
}

#[test]
fn the_manual_lists_the_system_calls() {
    let manual = fs::read_to_string(MANUAL).unwrap();
    let (prose, listed) = manual.split_once(LAST_WRITTEN_WORDS).unwrap();
    if env::var_os("REWRITE_MANUAL").is_some() {
        return fs::write(MANUAL, [prose, LAST_WRITTEN_WORDS, &tables()].concat()).unwrap();
    }
    assert_eq!(listed, tables(), "run `make system-call-table`");
}
