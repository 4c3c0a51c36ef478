//! What lies behind the channels: peers that connect, talk and leave at random, and the standard streams.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use libos_abi::message::{
    Address, Completion, HUNG_UP, Header, MAX_PAYLOAD, OWN_V4, OWN_V6, Submission, WINDOW,
};
use zerocopy::{FromBytes, IntoBytes};

use crate::liar::{Liar, Subject};
use crate::rings::Rings;

const ADDRESS: usize = size_of::<Address>();
const STDIN: u32 = 0;
const STDERR: u32 = 2;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    Connecting,
    #[default]
    Stream,
    Datagrams,
    Ended,
}

#[derive(Default)]
struct Channel {
    phase: Phase,
    credit: usize,
    unacknowledged: usize,
    is_watched: bool,
    /// Where the last datagram went, from where an answer is let in.
    contact: Option<Address>,
}

pub struct Peers {
    channels: BTreeMap<u32, Channel>,
    last_number: u32,
    /// What is left of it.
    greeting: Vec<u8>,
    pub stderr: Vec<u8>,
}

fn peer_address(liar: &mut Liar) -> Address {
    let lies = liar.lies(Subject::Addresses);
    let text = match lies {
        false => liar.one_of(["192.0.2.1", "192.0.2.2", "2001:db8::1", "169.254.1.2"]),
        true => liar.one_of([
            "127.0.0.1",
            "127.255.3.4",
            "0.0.0.0",
            "0.0.0.1",
            "224.0.0.1",
            "255.255.255.255",
            "::",
            "::1",
            "::127.0.0.1",
            "ff02::1",
        ]),
    };
    let mut ip: IpAddr = text.parse().expect("it is an address");
    if lies && liar.one_in(4) {
        ip = liar.one_of([OWN_V4.into(), OWN_V6.into()]);
    }
    let mut address = Address::from(SocketAddr::new(ip, liar.one_of([0, 53, 7001, 65535])));
    if lies && liar.one_in(4) {
        liar.spoil(address.as_mut_bytes());
    }
    address
}

/// A completion's kind, value and payload.
type Message = (Completion, u32, Vec<u8>);

fn header(channel: u32, (kind, value, payload): &Message) -> Header {
    Header {
        kind: kind.number(),
        channel,
        value: *value,
        length: payload.len() as u32,
    }
}

impl Channel {
    /// What an honest peer might do next.
    fn next_message(&self, number: u32, liar: &mut Liar) -> Option<Message> {
        let (is_socket, room) = (number > STDERR, self.credit.min(MAX_PAYLOAD));
        Some(match self.phase {
            _ if self.unacknowledged > 0 && (!is_socket || liar.one_in(2)) => {
                (Completion::Sent, self.unacknowledged as u32, Vec::new())
            }
            _ if self.is_watched => {
                let value = liar.length(4096) as u32 | liar.one_of([0, 0, HUNG_UP]);
                (Completion::Readable, value, Vec::new())
            }
            Phase::Ended => return None,
            _ if !liar.one_in(3) => return None,
            _ if is_socket && liar.one_in(30) => {
                let error = liar.one_of([libc::ECONNRESET, libc::ECONNREFUSED, libc::EMFILE]);
                (Completion::Failed, error as u32, Vec::new())
            }
            Phase::Connecting => {
                let peer = peer_address(liar);
                (Completion::Connected, 0, peer.as_bytes().into())
            }
            Phase::Stream if room > 0 => {
                let length = liar.length(room).max(!is_socket as usize);
                (Completion::Received, 0, liar.bytes(length))
            }
            Phase::Datagrams if room >= ADDRESS => {
                let contact = self.contact.filter(|_| liar.one_in(2));
                let sender = contact.unwrap_or_else(|| peer_address(liar));
                let length = liar.length(room - ADDRESS);
                let payload = [sender.as_bytes(), &liar.bytes(length)].concat();
                (Completion::Received, 0, payload)
            }
            Phase::Stream | Phase::Datagrams => return None,
        })
    }

    fn note(&mut self, (kind, value, payload): &Message) {
        match kind {
            Completion::Connected => self.phase = Phase::Stream,
            Completion::Sent => self.unacknowledged -= *value as usize,
            Completion::Readable => self.is_watched = false,
            Completion::Received if !payload.is_empty() => self.credit -= payload.len(),
            _ => self.phase = Phase::Ended,
        }
    }
}

impl Peers {
    pub fn new(greeting: String) -> Self {
        Self {
            channels: (STDIN..=STDERR).map(|n| (n, Channel::default())).collect(),
            last_number: STDERR,
            greeting: greeting.into(),
            stderr: Vec::new(),
        }
    }

    pub fn submit(&mut self, header: &Header, payload: &[u8]) {
        let (number, kind) = (header.channel, Submission::from_number(header.kind));
        let phase = match kind {
            Some(Submission::Connect | Submission::Accept) => Some(Phase::Connecting),
            Some(Submission::OpenDatagrams) => Some(Phase::Datagrams),
            _ => None,
        };
        if let Some(phase) = phase {
            let channel = Channel {
                phase,
                credit: WINDOW,
                ..Channel::default()
            };
            self.channels.insert(number, channel);
            self.last_number = number;
        }
        let Some(channel) = self.channels.get_mut(&number) else {
            return;
        };
        match kind {
            Some(Submission::Send) => {
                channel.unacknowledged += payload.len();
                channel.contact = Address::read_from_prefix(payload).ok().map(|read| read.0);
                if number == STDERR {
                    self.stderr.extend(payload);
                }
            }
            Some(Submission::Grant) => {
                channel.credit += header.value as usize;
                channel.is_watched = header.value == 0;
            }
            Some(Submission::Close) => _ = self.channels.remove(&number),
            _ => {}
        }
    }

    /// Lets each peer take a turn, and adds lies. Returns whether the kernel has got anything.
    pub fn act(&mut self, rings: &mut Rings, liar: &mut Liar) -> bool {
        if !liar.has_greeted {
            return self.greet(rings, liar);
        }
        let mut has_acted = false;
        for (&number, channel) in &mut self.channels {
            if let Some(message) = channel.next_message(number, liar)
                && rings.complete(liar, header(number, &message), &message.2)
            {
                channel.note(&message);
                has_acted = true;
            }
        }
        while liar.lies(Subject::Completions) {
            let (number, message) = self.invent(liar);
            has_acted |= rings.complete(liar, header(number, &message), &message.2);
        }
        if liar.lies(Subject::Signals) {
            let message = signal(liar);
            has_acted |= rings.complete(liar, header(0, &message), &[]);
        }
        has_acted
    }

    fn greet(&mut self, rings: &mut Rings, liar: &mut Liar) -> bool {
        if self.greeting.is_empty() {
            liar.has_greeted = rings.are_completions_consumed();
            return true;
        }
        let Some(stdin) = self.channels.get_mut(&STDIN) else {
            return false;
        };
        let part = self.greeting.drain(..stdin.credit.min(self.greeting.len()));
        let message = (Completion::Received, 0, Vec::from_iter(part));
        stdin.credit -= message.2.len();
        !message.2.is_empty() && rings.complete(liar, header(STDIN, &message), &message.2)
    }

    /// Any completion, mostly for an open channel and near the edge of what that allows.
    fn invent(&self, liar: &mut Liar) -> (u32, Message) {
        let open = liar.random.choice(self.channels.keys().copied());
        let number = match open {
            Some(number) if !liar.one_in(8) => number,
            _ => liar.number(self.last_number.into()) as u32,
        };
        let (credit, unacknowledged) = self
            .channels
            .get(&number)
            .map_or((0, 0), |channel| (channel.credit, channel.unacknowledged));
        use Completion::{Connected, Failed, Readable, Received, Sent};
        let kind = liar.one_of([Connected, Received, Received, Sent, Failed, Readable]);
        let value = match kind {
            Failed => liar.error_number(),
            _ => liar.number(unacknowledged as u64) as u32,
        };
        let any = liar.length(MAX_PAYLOAD);
        let length = liar.one_of([0, ADDRESS - 1, ADDRESS, ADDRESS, credit, credit + 1, any]);
        let address = peer_address(liar);
        let mut payload = [address.as_bytes(), &liar.bytes(length.min(MAX_PAYLOAD))].concat();
        payload.truncate(length.min(MAX_PAYLOAD + size_of::<Header>()));
        (number, (kind, value, payload))
    }
}

fn signal(liar: &mut Liar) -> Message {
    use libc::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM};
    let (small, any) = (liar.random.u32(..66), liar.number(31) as u32);
    let value = liar.one_of([small, small, any]);
    let ends_run = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGKILL, SIGSTOP].contains(&(value as i32));
    let kind = match liar.one_in(if ends_run { 10 } else { 1 }) && !liar.one_in(5) {
        true => Completion::Signal,
        false => Completion::Resized,
    };
    (kind, value, Vec::new())
}
