//! What the benchmarks print: lines of `NAME VARIANT KEY=VALUE...`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

pub struct Record {
    pub name: String,
    pub variant: String,
    /// Times and the monitor's counters are for one round. The plugin's counts are for all.
    pub values: BTreeMap<String, f64>,
}

impl Record {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let (name, variant) = (words.next()?.into(), words.next()?.into());
        let value = |word: &str| {
            let (key, value) = word.split_once('=')?;
            Some((key.into(), value.parse().ok()?))
        };
        Some(Self {
            name,
            variant,
            values: words.map(value).collect::<Option<_>>()?,
        })
    }

    pub fn get(&self, key: &str) -> Option<f64> {
        self.values.get(key).copied()
    }

    /// What RDTSC counted for one round.
    pub fn cost(&self) -> Option<f64> {
        self.get("instructions").or(self.get("cycles"))
    }

    /// One of the plugin's counts, for one round.
    pub fn executed(&self, kind: &str) -> Option<f64> {
        Some(self.get(kind)? / self.get("rounds")?)
    }

    pub fn exits_but_cpuid(&self) -> Option<f64> {
        Some(self.get("vm_exits")? - self.get("cpuid_exits")?)
    }
}

pub struct Records(pub Vec<Record>);

impl Records {
    pub fn parse(text: &str) -> Result<Self> {
        let parse = |line| Record::parse(line).with_context(|| format!("'{line}' is no record"));
        text.lines().map(parse).collect::<Result<_>>().map(Self)
    }

    pub fn find(&self, name: &str, variant: &str) -> Option<&Record> {
        let matches = |record: &&Record| record.name == name && record.variant == variant;
        self.0.iter().find(matches)
    }

    pub fn get(&self, name: &str, variant: &str, key: &str) -> Option<f64> {
        self.find(name, variant)?.get(key)
    }

    pub fn cost(&self, name: &str, variant: &str) -> Option<f64> {
        self.find(name, variant)?.cost()
    }

    /// The speed of one variant, in percent of another's.
    pub fn share(&self, name: &str, variant: &str, reference: &str) -> Option<f64> {
        Some(100.0 * self.cost(name, reference)? / self.cost(name, variant)?)
    }

    /// What the monitor adds to Linux's work, in percent.
    pub fn overhead(&self, name: &str) -> Option<f64> {
        Some(self.share(name, "bare", "monitor")? - 100.0)
    }

    pub fn of_openssl(&self, name: &str) -> Option<f64> {
        let speed = |variant| self.get(name, variant, "megabytes_per_second");
        Some(speed("simulation")? / speed("openssl")?)
    }

    pub fn are_emulated(&self) -> bool {
        let is_counted = |record: &Record| record.get("instructions").is_some();
        self.0.iter().any(is_counted)
    }

    pub fn unit(&self) -> &'static str {
        if self.are_emulated() {
            "instructions"
        } else {
            "cycles"
        }
    }
}
