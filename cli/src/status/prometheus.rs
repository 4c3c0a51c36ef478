//! The status in Prometheus's text format, version 0.0.4.

use motte_abi::PAGE_SIZE;
use motte_abi::attestation::Protection;
use motte_abi::settings::Mode;
use motte_abi::status::EnclaveStatus;
use motte_abi::weakness::Weakness;
use motte_common::prometheus::{epc_limits, family, labels};

use super::{Report, cgroup, counters, is_development};

pub(super) fn metrics(report: &Report) -> String {
    let is_up = matches!(report, Report::Running(..));
    let mut text = gauge("up", "Whether the monitor is running.", is_up.into());
    let Report::Running(status, enclaves, limits) = report else {
        return text;
    };
    let bytes = |pages| pages * PAGE_SIZE as u64;
    text += &gauge(
        "development",
        "Whether this is a development launch.",
        is_development(status).into(),
    );
    text += &gauge("epc_bytes", "Enclave memory.", status.epc.size);
    text += &gauge(
        "epc_free_bytes",
        "Enclave memory that no enclave holds.",
        bytes(status.free_pages),
    );

    let protections = Protection::ALL.iter().map(|one| {
        (
            format!("{{name=\"{one}\"}}"),
            (status.protections & one.bit() != 0).into(),
        )
    });
    text += &family(
        "protection",
        "gauge",
        "Whether the launch has this protection.",
        protections,
    );

    if status.knows_weaknesses != 0 {
        let weaknesses = Weakness::ALL.iter().map(|&one| {
            (
                format!("{{name=\"{one}\"}}"),
                status.weaknesses.contains(one).into(),
            )
        });
        let help = "Whether the machine has this weakness.";
        text += &family("weakness", "gauge", help, weaknesses);
    }
    text += &gauge(
        "enclaves_withheld",
        "Whether the launch gets no enclaves, because its keys may not be the last one's.",
        status.withholds_enclaves.into(),
    );

    // By mode, since a series for each process would grow without bound.
    let mut by_mode = |name, help, value: &dyn Fn(&EnclaveStatus) -> u64| {
        let modes = Mode::ALL.iter().copied().map(Some).chain([None]);
        let samples = modes.map(|mode| {
            let members = enclaves
                .iter()
                .filter(|enclave| enclave.settings.decode().map(|settings| settings.mode) == mode);
            let name = mode.map_or("uninitialized", |mode| mode.text());
            (format!("{{mode=\"{name}\"}}"), members.map(value).sum())
        });
        text += &family(name, "gauge", help, samples);
    };
    by_mode("enclaves", "Live enclaves.", &|_| 1);
    by_mode(
        "enclave_epc_bytes",
        "Enclave memory that they hold.",
        &|enclave| bytes(enclave.pages),
    );
    by_mode("enclave_threads", "Threads inside them.", &|enclave| {
        enclave.threads_inside.into()
    });

    let by_cgroup = limits
        .iter()
        .map(|limit| (labels(&[("cgroup", &cgroup(limit))]), limit));
    text += &epc_limits("cgroup", &Vec::from_iter(by_cgroup));

    for (name, count) in counters(&status.counters) {
        let help = format!("The number of {} since the launch.", name.replace('_', " "));
        text += &family(
            &format!("{name}_total"),
            "counter",
            &help,
            [(String::new(), count)],
        );
    }
    text
}

fn gauge(name: &str, help: &str, value: u64) -> String {
    family(name, "gauge", help, [(String::new(), value)])
}

#[cfg(test)]
mod tests {
    use motte_abi::status::Status;
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn a_stopped_monitor_is_one_sample() {
        assert_eq!(
            metrics(&Report::Stopped(String::new())),
            "# HELP motte_up Whether the monitor is running.\n# TYPE motte_up gauge\nmotte_up 0\n"
        );
    }

    #[test]
    fn a_running_monitor_is_summed_up() {
        let mut status = Status::new_zeroed();
        (status.free_pages, status.counters.blocked_accesses) = (2, 7);
        status.protections = Protection::Tpm.bit();
        let enclave = EnclaveStatus {
            pages: 3,
            ..EnclaveStatus::new_zeroed()
        };
        let text = metrics(&Report::Running(
            status.into(),
            vec![enclave; 2],
            Vec::new(),
        ));
        for sample in [
            "motte_up 1",
            "motte_epc_free_bytes 8192",
            "motte_protection{name=\"tpm\"} 1",
            "motte_protection{name=\"iommu\"} 0",
            "motte_enclaves{mode=\"gu\"} 0",
            "motte_enclave_epc_bytes{mode=\"uninitialized\"} 24576",
            "# TYPE motte_blocked_accesses_total counter",
            "motte_blocked_accesses_total 7",
        ] {
            assert!(
                text.lines().any(|line| line == sample),
                "no {sample} in {text}"
            );
        }
    }
}
