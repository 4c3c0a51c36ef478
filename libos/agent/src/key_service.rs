//! The connection to the key service, on which each end is attested.

use std::ffi::{c_char, c_int};
use std::io::{self, ErrorKind};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use libos_manifest::KeyService;
use motte_key_protocol::{Answer, IDENTITY, Message, Request, VERB, decode, encode, lines};
use motte_tls::{Identity, Policy, Stream, Time};

use crate::device;

/// For each step of a connection.
const TIMEOUT: Duration = Duration::from_secs(10);

pub trait Service {
    /// After an error, the request may or may not have been carried out.
    fn ask(&self, request: Request) -> Result<Answer>;
}

pub struct Client {
    application: String,
    address: String,
    policy: Policy,
    service_identity: [u8; 32],
    /// Its key is not that of the TLS files, and stays in this process.
    own_identity: Identity,
}

/// A static program must not load the modules that the image's `nsswitch.conf` may name.
fn use_built_in_resolvers() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // SAFETY: both are C strings, and there is no other thread yet.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}

/// For an answer that the caller has no use for.
pub fn unexpected(answer: Answer) -> Error {
    match answer {
        Answer::Refused(reason) => Error::msg(reason).context("the key service refuses"),
        _ => Error::msg("the key service has answered another question"),
    }
}

fn exchange(stream: &mut Stream<TcpStream>, line: &str) -> Result<String> {
    let answer = lines::write(stream, line).and_then(|()| lines::read(stream));
    (answer.and_then(|answer| lines::outcome(&answer))).map_err(Error::msg)
}

impl Client {
    pub fn new(application: &str, service: &KeyService) -> Result<Self> {
        let policy = Policy::parse(service.policy.as_bytes())
            .context("the key service's policy is unusable")?;
        // Any enclave could claim the identity.
        ensure!(
            !policy.enclave().any,
            "the key service's policy must name its enclave"
        );
        use_built_in_resolvers();
        Ok(Self {
            application: application.into(),
            address: service.address.clone(),
            policy,
            service_identity: service.identity,
            own_identity: Identity::generate_ed25519(device::quote)?,
        })
    }

    pub fn secret(&self, name: &str) -> Result<Vec<u8>> {
        match self.ask(Request::Secret(name.into()))? {
            Answer::Secret(value) => Ok(value),
            other => Err(unexpected(other)),
        }
    }

    fn open_socket(&self) -> io::Result<TcpStream> {
        let mut socket = Err(ErrorKind::AddrNotAvailable.into());
        for address in self.address.to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        Ok(socket)
    }

    fn connect(&self) -> Result<Stream<TcpStream>> {
        // The clock is the host's, so the service's enrollment must be one that does not expire.
        let (now, own) = (Time::Unknown, Some(&self.own_identity));
        let (mut stream, _) = Stream::connect(self.open_socket()?, &self.policy, now, own)?;
        let identity = exchange(&mut stream, IDENTITY)?;
        if identity != hex::encode(self.service_identity) {
            bail!("its identity is {identity}, and not the manifest's: it has another master key");
        }
        Ok(stream)
    }
}

impl Service for Client {
    /// Each request has a connection of its own, so that an idle application keeps none of the service's
    /// workers.
    fn ask(&self, request: Request) -> Result<Answer> {
        let message = encode(&Message {
            application: self.application.clone(),
            request,
        });
        let answer = self.connect().and_then(|mut stream| {
            decode(&exchange(&mut stream, &format!("{VERB} {message}"))?).map_err(Error::msg)
        });
        answer.with_context(|| format!("the key service at {}", self.address))
    }
}
