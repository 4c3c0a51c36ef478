//! Gets a TLS server's certificate, and judges the quote in it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use motte_tls::{Error, Policy, Stream, Time, Verdict, certificate};

/// For each step of the connection.
const TIMEOUT: Duration = Duration::from_secs(30);
/// PostgreSQL's SSLRequest: its length, and the code 1234.5679.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Starttls {
    Postgres,
}

/// Also gives the certificate, if the policy accepts it. The server has then proved that it has the key.
pub fn judge(
    address: &str,
    starttls: Option<Starttls>,
    policy: &Policy,
) -> Result<(Verdict, Option<Vec<u8>>)> {
    let mut socket = connect(address)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    if let Some(Starttls::Postgres) = starttls {
        ask_postgres(&mut socket).context("the server does not offer TLS as PostgreSQL does")?;
    }
    let now = Time::now();
    match Stream::connect(socket, policy, now, None) {
        Ok((mut stream, _)) => {
            let certificate = stream.peer_certificate()?.to_vec();
            // A server that wants a client's certificate may have hung up already.
            let _ = stream.close();
            let verdict = certificate::judge(&certificate, policy, now)?;
            Ok((verdict, Some(certificate)))
        }
        Err(Error::Rejected(verdict)) => Ok((*verdict, None)),
        Err(error) => Err(error.into()),
    }
}

fn connect(address: &str) -> io::Result<TcpStream> {
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for address in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
    }
    outcome
}

fn ask_postgres(socket: &mut TcpStream) -> Result<()> {
    let mut answer = [0];
    socket.write_all(&SSL_REQUEST)?;
    socket.read_exact(&mut answer)?;
    ensure!(answer == *b"S", "it answers {}", answer.escape_ascii());
    Ok(())
}
