//! What the project promises, against what was measured.

use serde_json::{Value, json};

use crate::experiments::*;
use crate::records::Records;
use crate::tables::{markdown, number};

/// The most instructions for a round trip in each of [`MODES`].
pub const INSTRUCTIONS: [(&str, [f64; 3]); 4] = [
    ("ecall", [1000.0, 1000.0, 1100.0]),
    ("ocall", [900.0, 900.0, 1000.0]),
    ("invalid-opcode", [1500.0, 1500.0, 300.0]),
    ("barrier", [1500.0, 1500.0, 250.0]),
];

/// How much dearer a call among many enclaves, or a MiB of a large one, may be and count as equal.
const SAME: f64 = 1.05;

/// The same for ten times the work on memory, whose tables and caches have more levels to fill.
const LINEAR: f64 = 1.25;

#[derive(Clone, Copy)]
pub enum Limit {
    AtMost(f64),
    AtLeast(f64),
}

pub struct Target {
    name: String,
    limit: Limit,
    measured: Option<f64>,
}

impl Target {
    fn verdict(&self) -> &'static str {
        match (self.measured, self.limit) {
            (None, _) => "not measured",
            (Some(value), Limit::AtMost(most)) if value <= most => "met",
            (Some(value), Limit::AtLeast(least)) if value >= least => "met",
            _ => "missed",
        }
    }

    fn limit(&self) -> String {
        match self.limit {
            Limit::AtMost(most) => format!("at most {}", number(most, 2)),
            Limit::AtLeast(least) => format!("at least {}", number(least, 2)),
        }
    }

    pub fn json(&self) -> Value {
        json!({ "name": self.name, "limit": self.limit(), "measured": self.measured, "verdict": self.verdict() })
    }
}

pub fn ratio(value: Option<f64>, reference: Option<f64>) -> Option<f64> {
    Some(value? / reference?)
}

/// `status` is what `motte status --json` said.
pub fn all(records: &Records, status: &Value) -> Vec<Target> {
    use Limit::{AtLeast, AtMost};
    let mut targets = Vec::new();
    let mut add = |name: String, limit, measured| {
        targets.push(Target {
            name,
            limit,
            measured,
        })
    };
    for (index, mode) in MODES.into_iter().enumerate() {
        for (name, most) in INSTRUCTIONS {
            let measured = records.get(name, mode, "instructions");
            let name = format!("{name} in {mode}: instructions");
            add(name, AtMost(most[index]), measured);
        }
        for (name, _) in SWITCHLESS {
            // The ECALL around a loop of OCALLs makes one exit.
            let exits = records.get(name, mode, "eexits");
            add(format!("{name} in {mode}: exits"), AtMost(0.01), exits);
        }
        for (name, _) in &LIVE[1..] {
            let growth = ratio(records.cost(name, mode), records.cost(LIVE[0].0, mode));
            let name = format!("{name} in {mode}: cost against one enclave");
            add(name, AtMost(SAME), growth);
        }
        for (name, _) in WORKLOADS {
            let share = records.share(name, mode, "native");
            let name = format!("{name} in {mode}: % of native speed");
            add(name, AtLeast(98.0), share);
        }
    }
    for mode in ["gu", "hu"] {
        for series in MEMORY {
            if let Some((size, most)) = series.target {
                let name = series.experiment(size);
                let measured = records.get(&name, mode, "instructions");
                add(
                    format!("{name} in {mode}: instructions"),
                    AtMost(most),
                    measured,
                );
            }
            let unit_cost = |size| {
                let work = if series.grows { f64::from(size) } else { 1.0 };
                Some(records.cost(&series.experiment(size), mode)? / work)
            };
            for pair in series.sizes.windows(2) {
                let name = format!(
                    "{} in {mode}: unit cost against a tenth",
                    series.experiment(pair[1])
                );
                add(
                    name,
                    AtMost(LINEAR),
                    ratio(unit_cost(pair[1]), unit_cost(pair[0])),
                );
            }
        }
        let removal = ratio(
            records.cost("remove-4096", mode),
            records.cost("add-4096", mode),
        );
        add(
            format!("remove-4096 in {mode}: cost against adding"),
            AtMost(1.0),
            removal,
        );
    }
    for (name, _) in LINUX {
        let overhead = records.overhead(name);
        add(format!("{name}: % more"), AtMost(0.5), overhead);
        let record = records.find(name, "monitor");
        let exits = record.and_then(|record| record.exits_but_cpuid());
        add(format!("{name}: exits but CPUID"), AtMost(0.0), exits);
    }
    for (name, _) in &CREATIONS[1..] {
        let growth = ratio(records.cost(name, "gu"), records.cost(CREATIONS[0].0, "gu"));
        let name = format!("{name}: cost of a MiB against the smallest");
        add(name, AtMost(SAME), growth);
    }
    for (name, _) in CIPHERS {
        let share = records.of_openssl(name);
        add(format!("{name}: of OpenSSL's speed"), AtLeast(0.8), share);
    }
    crate::run::add_targets(records, &mut add);
    let mebibytes = |key: &str| Some(status[key].as_f64()? / f64::from(1 << 20));
    let most = 16.0 + mebibytes("epc_size").unwrap_or(0.0) / 100.0;
    let name = "monitor memory: MiB".into();
    add(name, AtMost(most), mebibytes("monitor_size"));
    targets
}

/// Lists those that were missed.
pub fn summary(targets: &[Target]) -> String {
    let with = |verdict| {
        targets
            .iter()
            .filter(move |target| target.verdict() == verdict)
    };
    let rows = Vec::from_iter(with("missed").map(|target| {
        let measured = target.measured.map(|value| number(value, 2));
        let name = target.name.clone();
        vec![name, target.limit(), measured.unwrap_or_default()]
    }));
    let [met, missed, unknown] = ["met", "missed", "not measured"].map(|v| with(v).count());
    markdown("Missed targets", &["Target", "Measured"], &rows)
        + &format!("Targets: {met} met, {missed} missed, {unknown} not measured.\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_met_only_by_a_measurement_in_its_own_unit() {
        let text = "ecall gu instructions=1000\necall hu instructions=1001\necall p cycles=5\n\
                    sieve native instructions=97\nsieve gu instructions=98\nsieve hu instructions=100";
        let targets = all(&Records::parse(text).unwrap(), &Value::Null);
        for (name, expected) in [
            ("ecall in gu", "met"),
            ("ecall in hu", "missed"),
            ("ecall in p", "not measured"),
            ("sieve in gu", "met"),
            ("sieve in hu", "missed"),
            ("monitor memory", "not measured"),
        ] {
            let target = targets.iter().find(|target| target.name.starts_with(name));
            assert_eq!(target.unwrap().verdict(), expected, "{name}");
        }
        assert!(Records::parse("ecall gu instructions").is_err());
    }
}
