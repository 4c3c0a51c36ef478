//! An attested connection, over the interface of rustls that needs no `std`.

use alloc::collections::VecDeque;
use alloc::string::ToString;
use alloc::vec::Vec;

use rustls::CommonState;
use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::ServerName;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, UnbufferedStatus};

use crate::{Claims, Error, Identity, Policy, Result, Time, Transport, certificate, config};

/// The most plaintext in one record.
const FRAGMENT: usize = 16 << 10;
/// For one flight's record, or a fragment with a key update before it.
const OUTPUT_ROOM: usize = FRAGMENT + 1024;
/// A peer can make this end keep no more than one handshake message and a record.
const MOST_INCOMING: usize = certificate::MAX_SIZE + 2 * OUTPUT_ROOM;

enum Connection {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

/// What rustls is to do once it may.
#[derive(Clone, Copy)]
enum Request<'a> {
    Nothing,
    Send(&'a [u8]),
    Close,
}

#[derive(PartialEq, Eq)]
enum Outcome {
    Progress,
    /// The request is done.
    Writable,
    /// The handshake needs more bytes, or both ends have closed.
    Blocked,
}

#[derive(Default)]
struct Buffers {
    outgoing: Vec<u8>,
    plaintext: VecDeque<u8>,
    has_peer_closed: bool,
}

/// A connection whose handshake is done. After an error it is of no more use.
pub struct Stream<T> {
    transport: T,
    connection: Connection,
    incoming: Vec<u8>,
    buffers: Buffers,
    is_closed: bool,
    failure: Option<Error>,
}

fn tls(cause: impl ToString) -> Error {
    Error::Tls(cause.to_string())
}

impl<T: Transport> Stream<T> {
    /// Connects to a server whose quote `policy` accepts, and gives that quote's claims. With an
    /// `identity` the server can verify this end too. Any server gets to see that certificate.
    pub fn connect(
        transport: T,
        policy: &Policy,
        now: Time,
        identity: Option<&Identity>,
    ) -> Result<(Self, Claims)> {
        // The quote names the server, so this is never sent or compared.
        let name = ServerName::try_from("enclave.invalid").map_err(tls)?;
        let config = config::client(identity).map_err(tls)?;
        let connection = UnbufferedClientConnection::new(config.into(), name).map_err(tls)?;
        let stream = Self::handshake(transport, Connection::Client(connection))?;
        let claims = stream.verify_peer(policy, now)?;
        Ok((stream, claims))
    }

    /// Accepts any client, attested or not. [`verify_peer`](Self::verify_peer) can ask later.
    pub fn accept_anyone(transport: T, identity: &Identity) -> Result<Self> {
        let config = config::server(identity).map_err(tls)?;
        let connection = UnbufferedServerConnection::new(config.into()).map_err(tls)?;
        Self::handshake(transport, Connection::Server(connection))
    }

    /// Accepts only a client whose quote `policy` accepts, and gives that quote's claims.
    pub fn accept(
        transport: T,
        policy: &Policy,
        now: Time,
        identity: &Identity,
    ) -> Result<(Self, Claims)> {
        let stream = Self::accept_anyone(transport, identity)?;
        let claims = stream.verify_peer(policy, now)?;
        Ok((stream, claims))
    }

    /// Succeeds if the other end is an enclave that `policy` accepts.
    pub fn verify_peer(&self, policy: &Policy, now: Time) -> Result<Claims> {
        certificate::verify(self.peer_certificate()?, policy, now)
    }

    /// In DER. The other end has proved that it holds the key.
    pub fn peer_certificate(&self) -> Result<&[u8]> {
        let first = self.state().peer_certificates().and_then(<[_]>::first);
        Ok(first.ok_or(Error::certificate("the other end has shown none"))?)
    }

    /// Tells the other end that nothing was cut off. Receiving can go on.
    pub fn close(&mut self) -> Result<()> {
        self.is_closed = true;
        self.carry_out(Request::Close)
    }

    fn handshake(transport: T, connection: Connection) -> Result<Self> {
        let mut stream = Self {
            transport,
            connection,
            incoming: Vec::new(),
            buffers: Buffers::default(),
            is_closed: false,
            failure: None,
        };
        // A server may write before its client has proved a key, so being writable is not enough.
        stream.run_until(|stream| !stream.state().is_handshaking())?;
        Ok(stream)
    }

    fn state(&self) -> &CommonState {
        match &self.connection {
            Connection::Client(client) => client,
            Connection::Server(server) => server,
        }
    }

    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        self.unless_failed(|stream| {
            loop {
                while stream.step(Request::Nothing)? == Outcome::Progress {}
                stream.flush_records()?;
                if is_done(stream) {
                    return Ok(());
                }
                stream.receive_records()?;
            }
        })
    }

    fn carry_out(&mut self, request: Request) -> Result<()> {
        self.unless_failed(|stream| {
            loop {
                match stream.step(request)? {
                    Outcome::Progress => {}
                    Outcome::Writable => return stream.flush_records(),
                    Outcome::Blocked => return Err(tls("the connection is closed")),
                }
            }
        })
    }

    /// Records that were lost halfway would make all later ones wrong.
    fn unless_failed(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.failure.is_none() {
            self.failure = work(self).err();
            if self.failure.is_some() && self.state().wants_write() {
                // rustls has queued an alert for the other end, who may be gone.
                let _ = self
                    .step(Request::Nothing)
                    .and_then(|_| self.flush_records());
            }
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn step(&mut self, request: Request) -> Result<Outcome> {
        let (incoming, buffers) = (&mut self.incoming, &mut self.buffers);
        let (discard, outcome) = match &mut self.connection {
            Connection::Client(client) => {
                buffers.serve(client.process_tls_records(incoming), request)
            }
            Connection::Server(server) => {
                buffers.serve(server.process_tls_records(incoming), request)
            }
        };
        incoming.drain(..discard);
        outcome
    }

    fn flush_records(&mut self) -> Result<()> {
        match core::mem::take(&mut self.buffers.outgoing) {
            records if records.is_empty() => Ok(()),
            records => self.transport.send(&records),
        }
    }

    fn receive_records(&mut self) -> Result<()> {
        let start = self.incoming.len();
        if start > MOST_INCOMING || self.buffers.has_peer_closed {
            return Err(tls("the other end has not finished a message"));
        }
        self.incoming.resize(start + FRAGMENT, 0);
        let count = self.transport.receive(&mut self.incoming[start..])?;
        self.incoming.truncate(start + count.min(FRAGMENT));
        match count {
            0 => Err(Error::Transport("it ended without notice".into())),
            _ => Ok(()),
        }
    }
}

impl<T: Transport> Transport for Stream<T> {
    /// Returns 0 only once the other end has called [`close`](Stream::close).
    fn receive(&mut self, bytes: &mut [u8]) -> Result<usize> {
        let is_ready =
            |stream: &Self| !stream.buffers.plaintext.is_empty() || stream.buffers.has_peer_closed;
        if !bytes.is_empty() && !is_ready(self) {
            self.run_until(is_ready)?;
        }
        let count = bytes.len().min(self.buffers.plaintext.len());
        for (to, from) in bytes.iter_mut().zip(self.buffers.plaintext.drain(..count)) {
            *to = from;
        }
        Ok(count)
    }

    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        if self.is_closed {
            return Err(tls("this end has closed the connection"));
        }
        (bytes.chunks(FRAGMENT)).try_for_each(|part| self.carry_out(Request::Send(part)))
    }
}

impl Buffers {
    /// Also returns how many incoming bytes are used up.
    fn serve<Data>(
        &mut self,
        status: UnbufferedStatus<Data>,
        request: Request,
    ) -> (usize, Result<Outcome>) {
        let mut discard = status.discard;
        let outcome = status.state.map_err(tls).and_then(|state| {
            match state {
                ConnectionState::ReadTraffic(mut traffic) => {
                    while let Some(record) = traffic.next_record() {
                        let record = record.map_err(tls)?;
                        discard += record.discard;
                        self.plaintext.extend(record.payload);
                    }
                }
                ConnectionState::EncodeTlsData(mut data) => {
                    self.append(|room| data.encode(room))?
                }
                // The caller sends `outgoing` before it waits or returns.
                ConnectionState::TransmitTlsData(data) => data.done(),
                ConnectionState::PeerClosed => self.has_peer_closed = true,
                ConnectionState::WriteTraffic(mut traffic) => {
                    match request {
                        Request::Nothing => {}
                        Request::Send(bytes) => self.append(|room| traffic.encrypt(bytes, room))?,
                        Request::Close => self.append(|room| traffic.queue_close_notify(room))?,
                    }
                    return Ok(Outcome::Writable);
                }
                _ => return Ok(Outcome::Blocked),
            }
            Ok(Outcome::Progress)
        });
        (discard, outcome)
    }

    fn append<E: ToString>(
        &mut self,
        write: impl FnOnce(&mut [u8]) -> core::result::Result<usize, E>,
    ) -> Result<()> {
        let start = self.outgoing.len();
        self.outgoing.resize(start + OUTPUT_ROOM, 0);
        let count = write(&mut self.outgoing[start..]).map_err(tls)?;
        self.outgoing.truncate(start + count);
        Ok(())
    }
}
