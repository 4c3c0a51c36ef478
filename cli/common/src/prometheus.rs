//! Prometheus's text format, version 0.0.4.

use motte_abi::PAGE_SIZE;
use motte_abi::status::EpcLimitStatus;

/// A metric with its samples, each with what [`labels`] gives, or an empty text.
pub fn family(
    name: &str,
    kind: &str,
    help: &str,
    samples: impl IntoIterator<Item = (String, u64)>,
) -> String {
    let mut text = format!("# HELP motte_{name} {help}\n# TYPE motte_{name} {kind}\n");
    text.extend(
        samples
            .into_iter()
            .map(|(labels, value)| format!("motte_{name}{labels} {value}\n")),
    );
    text
}

pub fn labels(pairs: &[(&str, &str)]) -> String {
    let pairs = pairs.iter().map(|(name, value)| {
        let value = value.replace('\\', r"\\").replace('"', "\\\"");
        format!("{name}=\"{}\"", value.replace('\n', r"\n"))
    });
    format!("{{{}}}", Vec::from_iter(pairs).join(","))
}

/// The metrics of EPC limits, each with its labels. `holder` is what has one, such as `cgroup`.
pub fn epc_limits(holder: &str, limits: &[(String, &EpcLimitStatus)]) -> String {
    let metric = |name, kind, help, value: fn(&EpcLimitStatus) -> u64| {
        let samples = limits
            .iter()
            .map(|(labels, limit)| (labels.clone(), value(limit)));
        family(&format!("{holder}_{name}"), kind, help, samples)
    };
    [
        metric("epc_limit_bytes", "gauge", "Its EPC limit.", |limit| {
            limit.bytes
        }),
        metric(
            "epc_bytes",
            "gauge",
            "Its enclaves' memory, evicted or not.",
            |limit| limit.pages * PAGE_SIZE as u64,
        ),
        metric("enclaves", "gauge", "Its live enclaves.", |limit| {
            limit.enclaves
        }),
        metric(
            "epc_refusals_total",
            "counter",
            "The requests for memory that its limit has refused.",
            |limit| limit.refusals,
        ),
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_end_its_label() {
        assert_eq!(
            labels(&[("cgroup", "/a\\x2db\"}\nc"), ("pod", "d")]),
            r#"{cgroup="/a\\x2db\"}\nc",pod="d"}"#
        );
    }
}
