//! Both ends in one process, with simulated quotes. The system case `key-service` has real ones.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use motte_abi::settings::{HostMemory, Mode, Settings};
use motte_abi::sgx::{Report, ReportData};
use motte_quoting::{Quoter, Simulation};
use motte_tls::certificate::{self, Contents, Template};
use motte_tls::{Error, Identity, Policy, Result, Stream, Time, Transport, evidence};
use zerocopy::FromZeros;

const SERVER: u8 = 0x11;
const CLIENT: u8 = 0x22;
const NOW: Time = Time::Unknown;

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

fn identity(enclave: u8) -> Identity {
    Identity::generate(|data| quote(enclave, data)).unwrap()
}

fn policy(enclave: u8) -> Policy {
    let (digest, monitor) = (format!("{enclave:02x}").repeat(32), "00".repeat(32));
    let text = format!(
        "version = 1\n[enclave]\nmr_enclave = ['{digest}']\n\
         [monitor]\nimages = ['{monitor}']\nleast_version = 0\n\
         [launch]\ndevelopment = true\nprotections = []\nweaknesses = ['reset', 'suspend', 'cpu']\n"
    );
    Policy::parse(text.as_bytes()).unwrap()
}

fn both<S: Send, C>(
    server: impl FnOnce(UnixStream) -> S + Send,
    client: impl FnOnce(UnixStream) -> C,
) -> (S, C) {
    let (near, far) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        let server = scope.spawn(|| server(far));
        let client = client(near);
        (server.join().unwrap(), client)
    })
}

fn failed_steps<T>(result: Result<T>) -> Vec<&'static str> {
    match result.map(drop) {
        Err(Error::Rejected(verdict)) => {
            verdict.failures().map(|check| check.step.name()).collect()
        }
        other => panic!("not a rejection: {other:?}"),
    }
}

/// Gives one byte at a time, and flips a bit in the one at `corrupted`.
struct Trickle {
    socket: UnixStream,
    count: usize,
    corrupted: Option<usize>,
}

impl Transport for Trickle {
    fn receive(&mut self, bytes: &mut [u8]) -> Result<usize> {
        let count = self.socket.receive(&mut bytes[..1])?;
        bytes[0] ^= u8::from(self.corrupted == Some(self.count));
        self.count += count;
        Ok(count)
    }

    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.socket.send(bytes)
    }
}

#[test]
fn two_enclaves_verify_each_other_and_exchange_a_megabyte() {
    let message: Vec<u8> = (0..1 << 20).map(|index| (index % 251) as u8).collect();
    let (client, (server, echo)) = both(
        |socket| {
            let (mut stream, claims) =
                Stream::accept(socket, &policy(CLIENT), NOW, &identity(SERVER)).unwrap();
            let mut received = Vec::new();
            stream.read_to_end(&mut received).unwrap();
            stream.write_all(&received).unwrap();
            stream.close().unwrap();
            claims
        },
        |socket| {
            let own = identity(CLIENT);
            let (mut stream, claims) =
                Stream::connect(socket, &policy(SERVER), NOW, Some(&own)).unwrap();
            stream.write_all(&message).unwrap();
            stream.close().unwrap();
            assert!(stream.send(b"late").is_err());
            let mut echo = Vec::new();
            stream.read_to_end(&mut echo).unwrap();
            (claims, echo)
        },
    );
    assert_eq!(
        (server.mr_enclave, client.mr_enclave),
        ([SERVER; 32], [CLIENT; 32])
    );
    assert!(echo == message);
}

#[test]
fn a_client_refuses_another_enclave_and_a_quote_for_another_key() {
    let stolen = Contents::parse(identity(SERVER).certificate())
        .unwrap()
        .quote
        .to_vec();
    let thief = Identity::generate(|_| Ok::<_, Error>(stolen)).unwrap();
    for (server, step) in [(identity(CLIENT), "enclave"), (thief, "report-data")] {
        let (_, result) = both(
            |socket| Stream::accept_anyone(socket, &server).map(drop),
            |socket| Stream::connect(socket, &policy(SERVER), NOW, None).map(drop),
        );
        assert_eq!(failed_steps(result), [step]);
    }
}

#[test]
fn a_server_refuses_another_enclave_and_a_client_without_a_quote() {
    let accept = |client: Option<Identity>| {
        let (result, _) = both(
            |socket| Stream::accept(socket, &policy(CLIENT), NOW, &identity(SERVER)).map(drop),
            |socket| Stream::connect(socket, &policy(SERVER), NOW, client.as_ref()).unwrap(),
        );
        result
    };
    assert_eq!(failed_steps(accept(Some(identity(SERVER)))), ["enclave"]);
    assert!(accept(None).unwrap_err().to_string().contains("shown none"));
}

#[test]
fn a_changed_or_missing_byte_is_an_error_and_never_the_end() {
    let receive = |corrupted, closes| {
        let (_, result) = both(
            |socket| {
                let mut stream = Stream::accept_anyone(socket, &identity(SERVER))?;
                stream.send(&[7; 4000])?;
                if closes { stream.close() } else { Ok(()) }
            },
            |socket| {
                let transport = Trickle {
                    socket,
                    count: 0,
                    corrupted,
                };
                let (mut stream, _) = Stream::connect(transport, &policy(SERVER), NOW, None)
                    .map_err(std::io::Error::other)?;
                stream.read_to_end(&mut Vec::new())
            },
        );
        result.map_err(|error| error.to_string())
    };
    assert_eq!(receive(None, true), Ok(4000));
    assert!(receive(None, false).unwrap_err().contains("without notice"));
    // In the handshake, and in the data.
    for place in [1000, 5000] {
        assert!(receive(Some(place), true).unwrap_err().contains("decrypt"));
    }
}

#[test]
fn no_changed_byte_of_a_certificate_changes_its_key_or_claims_unnoticed() {
    let (identity, policy) = (identity(SERVER), policy(SERVER));
    let original = identity.certificate();
    let key = Contents::parse(original).unwrap().key;
    let claims = certificate::verify(original, &policy, NOW).unwrap();
    for place in 0..original.len() {
        let mut changed = original.to_vec();
        changed[place] ^= 1 << (place % 8);
        if let Ok(accepted) = certificate::verify(&changed, &policy, NOW) {
            assert_eq!(
                (&Contents::parse(&changed).unwrap().key, &accepted),
                (&key, &claims)
            );
        }
        assert!(Contents::parse(&original[..place]).is_err());
    }
}

#[test]
fn the_evidence_has_the_bytes_of_interoperable_ra_tls() {
    const EMPTY: &[u8] = b"\x30\x00";
    let template = Template {
        name: EMPTY,
        alternative_names: None,
        key: EMPTY,
        algorithm: EMPTY,
        quote: b"quote",
    };
    let certificate = template.sign(|_| Ok(vec![])).unwrap();
    let hash = motte_verifier::crypto::sha256(&[EMPTY]);
    let claims = [&b"\xa1\x6bpubkey-hash\x58\x24\x82\x01\x58\x20"[..], &hash].concat();
    let expected = [&b"\xd9\xea\x60\x82\x45quote\x58\x33"[..], &claims].concat();
    assert!(
        certificate
            .windows(expected.len())
            .any(|part| part == expected)
    );
    assert_eq!(
        evidence::report_data(EMPTY)[..32],
        motte_verifier::crypto::sha256(&[&claims])
    );
}

#[test]
fn a_peer_that_breaks_the_protocol_gets_an_alert() {
    const ALERT: u8 = 21;
    let (result, answer) = both(
        |socket| Stream::accept_anyone(socket, &identity(SERVER)).map(drop),
        |mut socket| {
            socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
            let mut answer = Vec::new();
            socket.read_to_end(&mut answer).unwrap();
            answer
        },
    );
    assert!(matches!(result, Err(Error::Tls(_))));
    assert_eq!(answer.first(), Some(&ALERT));
}

#[test]
fn no_policy_overflows_a_small_stack() {
    let parse = |levels: usize| {
        let key = ["a"; 79].join(".");
        let text = format!(
            "x = {}1{}",
            format!("{{ {key} = ").repeat(levels),
            "}".repeat(levels)
        );
        let small = thread::Builder::new().stack_size(512 << 10);
        let parsing = small.spawn(move || Policy::parse(text.as_bytes()).unwrap_err().to_string());
        parsing.unwrap().join().unwrap()
    };
    assert!(parse(6).contains("version"));
    assert!(parse(79).contains("levels of brackets"));
}
