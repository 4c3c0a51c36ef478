//! `motte verify --connect`, against OpenSSL's server with simulated quotes; and whether OpenSSL's
//! client then trusts that server alone.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;

use motte_abi::settings::{HostMemory, Mode, Settings};
use motte_abi::sgx::Report;
use motte_common::pem::certificate_text;
use motte_quoting::{Quoter, Simulation};
use motte_tls::Identity;
use zerocopy::FromZeros;

struct Server {
    process: Child,
    address: String,
}

impl Server {
    /// Serves `NAME.pem` with `NAME.key`.
    fn start(folder: &Path, name: &str) -> Self {
        let options = format!("-accept 127.0.0.1:0 -www -cert {name}.pem -key {name}.key");
        let mut process = (Command::new("openssl").arg("s_server"))
            .args(options.split(' '))
            .current_dir(folder)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let address = (BufReader::new(process.stdout.as_mut().unwrap()).lines())
            .find_map(|line| line.unwrap().strip_prefix("ACCEPT ").map(String::from));
        let address = address.unwrap();
        Self { process, address }
    }

    fn attested(folder: &Path, name: &str, enclave: u8) -> Self {
        let hosts = ["db.example", "*.db.example", "127.0.0.1", "::1"];
        let (identity, key) = Identity::generate_for_hosts(&hosts, |data| {
            let mut report = Report::new_zeroed();
            (report.body.mr_enclave, report.body.report_data) = ([enclave; 32], *data);
            report.body.settings = Settings {
                mode: Mode::ALL[0],
                host_memory: HostMemory::Buffer,
                resident: true,
            }
            .into();
            Simulation::default().quote(&report)
        })
        .unwrap();
        let certificate = certificate_text(identity.certificate());
        fs::write(folder.join(format!("{name}.pem")), certificate).unwrap();
        fs::write(folder.join(format!("{name}.key")), key).unwrap();
        Self::start(folder, name)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn folder() -> tempfile::TempDir {
    let (enclave, monitor) = ("11".repeat(32), "00".repeat(32));
    let policy = format!(
        "version = 1\n[enclave]\nmr_enclave = ['{enclave}']\n\
         [monitor]\nimages = ['{monitor}']\nleast_version = 0\n\
         [launch]\ndevelopment = true\nprotections = []\nweaknesses = ['reset', 'suspend', 'cpu']\n"
    );
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("policy"), policy).unwrap();
    folder
}

#[track_caller]
fn run(folder: &Path, status: i32, program: &str, arguments: &str) -> String {
    let mut command = Command::new(program);
    let output = command.args(arguments.split_whitespace());
    let output = output.current_dir(folder).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(status), "{arguments}: {said}");
    said
}

#[track_caller]
fn verify(folder: &Path, status: i32, server: &str) -> String {
    let arguments = format!("verify --policy policy --save-certificate saved --connect {server}");
    run(folder, status, env!("CARGO_BIN_EXE_motte"), &arguments)
}

#[test]
fn openssl_trusts_only_the_verified_server() {
    let folder = folder();
    let folder = folder.path();
    let right = Server::attested(folder, "right", 0x11);
    let other = Server::attested(folder, "other", 0x22);
    let client = |status, server: &Server, anchors: &str, check: &str| {
        let options = format!("-verify_return_error -x509_strict -CAfile {anchors} {check}");
        let arguments = format!("s_client -connect {} {options}", server.address);
        run(folder, status, "openssl", &arguments);
    };

    assert!(verify(folder, 1, &other.address).contains("rejected: enclave"));
    assert!(!folder.join("saved").exists());
    verify(folder, 0, &right.address);
    client(0, &right, "saved", "-verify_hostname db.example");
    client(0, &right, "saved", "-verify_hostname a.db.example -tls1_2");
    client(0, &right, "saved", "-verify_ip 127.0.0.1");
    client(0, &right, "saved", "-verify_ip ::1");
    client(1, &right, "saved", "-verify_hostname other.example");
    client(1, &other, "saved", "");

    let both = ["right.pem", "other.pem"].map(|name| fs::read(folder.join(name)).unwrap());
    fs::write(folder.join("both"), both.concat()).unwrap();
    client(0, &right, "both", "");
    client(0, &other, "both", "");
}

#[test]
fn a_server_without_a_quote_is_not_accepted() {
    let folder = folder();
    let folder = folder.path();
    let request = "req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout plain.key -out plain.pem";
    run(folder, 0, "openssl", request);
    let server = Server::start(folder, "plain");
    assert!(verify(folder, 2, &server.address).contains("carries no quote"));
    assert!(!folder.join("saved").exists());
}

/// Answers one SSLRequest, and then leads to `server`.
fn postgres(answer: u8, server: &Server) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, server) = (listener.local_addr().unwrap(), server.address.clone());
    thread::spawn(move || {
        let (mut client, mut request) = (listener.accept().unwrap().0, [0; 8]);
        client.read_exact(&mut request).unwrap();
        assert_eq!(u64::from_be_bytes(request), 8 << 32 | 80877103);
        client.write_all(&[answer]).unwrap();
        let server = TcpStream::connect(server)?;
        thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &server, &mut &client));
            let _ = std::io::copy(&mut &client, &mut &server);
            server.shutdown(Shutdown::Both)
        })
    });
    format!("{address} --starttls postgres")
}

#[test]
fn postgres_is_asked_for_tls_first() {
    let folder = folder();
    let server = Server::attested(folder.path(), "right", 0x11);
    verify(folder.path(), 0, &postgres(b'S', &server));
    assert!(verify(folder.path(), 2, &postgres(b'N', &server)).contains("does not offer TLS"));
}

#[test]
fn a_certificate_takes_only_hosts_as_names() {
    for hosts in [&["two words"][..], &[""], &["db.example:5432"], &[]] {
        let error = Identity::generate_for_hosts(hosts, |_| Ok::<_, String>(vec![0])).err();
        assert!(error.unwrap().to_string().contains("name"), "{hosts:?}");
    }
}
