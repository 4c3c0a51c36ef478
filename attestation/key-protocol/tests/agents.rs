//! Which certificates a service takes for an agent's, with simulated quotes.

use motte_abi::settings::{HostMemory, Mode, Settings};
use motte_abi::sgx::{Report, ReportData};
use motte_key_protocol::verify_agent;
use motte_quoting::{Quoter, Simulation};
use motte_tls::{Identity, Policy, Time};
use zerocopy::FromZeros;

fn quote(enclave: u8, data: &ReportData) -> std::io::Result<Vec<u8>> {
    let mut report = Report::new_zeroed();
    (report.body.mr_enclave, report.body.report_data) = ([enclave; 32], *data);
    report.body.settings = Settings {
        mode: Mode::ALL[0],
        host_memory: HostMemory::Buffer,
        resident: true,
    }
    .into();
    Simulation::default().quote(&report)
}

#[test]
fn neither_another_enclave_nor_the_programs_tls_key_passes_for_the_agent() {
    let (enclave, monitor) = ("11".repeat(32), "00".repeat(32));
    let policy = format!(
        "version = 1\n[enclave]\nmr_enclave = ['{enclave}']\n\
         [monitor]\nimages = ['{monitor}']\nleast_version = 0\n\
         [launch]\ndevelopment = true\nprotections = []\nweaknesses = ['reset', 'suspend', 'cpu']\n"
    );
    let policy = Policy::parse(policy.as_bytes()).unwrap();
    let judge = |identity: Identity| verify_agent(identity.certificate(), &policy, Time::Unknown);
    let agent = |enclave| Identity::generate_ed25519(|data| quote(enclave, data)).unwrap();
    let program = Identity::generate_for_hosts(&["localhost"], |data| quote(0x11, data));
    assert_eq!(judge(agent(0x11)), Ok(()));
    assert!(judge(agent(0x22)).unwrap_err().contains("rejected"));
    assert!(
        judge(program.unwrap().0)
            .unwrap_err()
            .contains("not its agent's")
    );
}
