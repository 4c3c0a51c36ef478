//! Unchanged programs under `motte run`, beside the same on Linux: the table and the targets.

use crate::experiments::Labelled;
use crate::records::Records;
use crate::tables::table;
use crate::targets::{Limit, ratio};

const CALLS: Labelled = &[
    ("system-call", "empty system call"),
    ("page-fault", "page fault"),
    ("fork", "fork and wait"),
    ("context-switch", "pipe round trip"),
    ("futex", "futex hand-off and back"),
];

const SERVERS: Labelled = &[
    ("redis-1", "Redis, one connection"),
    ("redis-20", "Redis, 20 connections"),
    ("nginx-20", "nginx, 20 connections"),
    ("lighttpd-20", "lighttpd, 20 connections"),
    ("pgbench", "pgbench, one client"),
];

const OTHERS: Labelled = &[
    ("start", "true, from start to end"),
    ("start-built", "true, built"),
    ("start-volume", "true, built with a volume"),
    ("start-tls", "true, built with a TLS certificate"),
    ("processes-100", "one of 100 processes"),
    ("processes-1000", "one of 1,000 processes"),
    ("connections-1000", "one of 1,000 connections"),
    ("connections-10000", "one of 10,000 connections"),
];

/// An asynchronous exit and its ERESUME, and then the kernel's poll of the host.
const EXITS_OF_INTERRUPT: f64 = 4.0;

/// A round's VM exits, without those for interrupts and for telling the worker what to do.
fn own_exits(records: &Records, name: &str) -> Option<f64> {
    let total =
        |name, key| Some(records.get(name, "run", key)? * records.get(name, "run", "rounds")?);
    let others =
        total("nothing", "vm_exits")? + EXITS_OF_INTERRUPT * total(name, "asynchronous_exits")?;
    Some(
        (total(name, "vm_exits")? - others).round().max(0.0)
            / records.get(name, "run", "rounds")?,
    )
}

pub fn tables(records: &Records) -> String {
    let title = format!("Unchanged programs, in {}", records.unit());
    let columns = ["linux", "run", "% of Linux's speed", "VM exits"];
    let is_call = |name: &str| CALLS.iter().any(|call| call.0 == name);
    let rows = [CALLS, SERVERS, OTHERS].concat();
    table(&title, &rows, &columns, 1, |name, column| match column {
        "linux" | "run" => records
            .find(name, "run")
            .and(records.cost(name, column))
            .map(f64::round),
        "VM exits" if is_call(name) => own_exits(records, name),
        "VM exits" => records.get(name, "run", "vm_exits"),
        _ => records.share(name, "run", "linux"),
    })
}

pub fn add_targets(records: &Records, mut add: impl FnMut(String, Limit, Option<f64>)) {
    use Limit::{AtLeast, AtMost};
    let mut add = |name: &str, what, limit, measured| {
        add(format!("{name} in motte run: {what}"), limit, measured)
    };
    let get = |name, key| records.get(name, "run", key);
    for (name, most) in [("system-call", 100.0), ("start", 150e6)] {
        add(
            name,
            "instructions",
            AtMost(most),
            get(name, "instructions"),
        );
    }
    for (name, _) in CALLS {
        add(name, "VM exits", AtMost(0.0), own_exits(records, name));
    }
    for (name, _) in CALLS.iter().chain(SERVERS) {
        let least = match *name {
            "redis-1" | "pgbench" => 85.0,
            "redis-20" | "nginx-20" | "lighttpd-20" => 90.0,
            _ => 100.0,
        };
        add(
            name,
            "% of Linux's speed",
            AtLeast(least),
            records.share(name, "run", "linux"),
        );
    }
    add(
        "redis-1",
        "VM exits",
        AtMost(4.0),
        get("redis-1", "vm_exits"),
    );
    add("start", "MiB of EPC", AtMost(16.0), get("epc", "mebibytes"));
    for (name, tenth) in [
        ("processes-1000", "processes-100"),
        ("connections-10000", "connections-1000"),
    ] {
        let growth = ratio(records.cost(name, "run"), records.cost(tenth, "run"));
        add(name, "unit cost against a tenth", AtMost(2.0), growth);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exits_for_interrupts_and_commands_are_not_those_of_the_work() {
        let text = "nothing run rounds=100 vm_exits=0.06 asynchronous_exits=0\n\
                    fork run rounds=20 vm_exits=0.5 asynchronous_exits=0.05\n\
                    futex run rounds=20 vm_exits=1.5 asynchronous_exits=0.05";
        let records = Records::parse(text).unwrap();
        assert_eq!(own_exits(&records, "fork"), Some(0.0));
        assert_eq!(own_exits(&records, "futex"), Some(1.0));
        assert_eq!(own_exits(&records, "page-fault"), None);
    }
}
