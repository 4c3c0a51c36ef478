//! Plays the kernel's end of the rings.

// Each of the two test programs uses a part.
#![allow(dead_code)]

use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;

use libos_abi::layout::{COMPLETIONS, SUBMISSIONS, TRANSFER};
use libos_abi::message::{Address, Completion, Header, Submission};
use libos_abi::request::{FOREVER, Request, Words};
use libos_abi::ring::HEADER;
use libos_runner::Buffer;
use zerocopy::{FromBytes, IntoBytes};

pub const SECOND: u64 = 1_000_000_000;

#[derive(Debug)]
pub struct Message {
    pub kind: Completion,
    pub channel: u32,
    pub value: u32,
    pub payload: Vec<u8>,
}

impl Message {
    pub fn address(&self) -> SocketAddr {
        Address::read_from_prefix(&self.payload).unwrap().0.into()
    }
}

pub fn address(address: impl Into<SocketAddr>) -> Vec<u8> {
    Address::from(address.into()).as_bytes().to_vec()
}

pub struct Kernel {
    pub buffer: Buffer,
    pub host: Box<dyn Fn(Words) -> Words>,
}

impl Kernel {
    pub fn call(&self, request: Request, [first, second, third]: [u64; 3]) -> Words {
        (self.host)([request.number().into(), first, second, third])
    }

    fn read(&self, offset: usize, length: usize) -> Vec<u8> {
        // SAFETY: the runner has handed these bytes over.
        unsafe { self.buffer.bytes(offset..offset + length) }.to_vec()
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the runner does not look at these bytes yet.
        unsafe { self.buffer.bytes(offset..offset + bytes.len()) }.copy_from_slice(bytes);
    }

    /// A request with data both ways.
    pub fn transfer(
        &self,
        request: Request,
        arguments: [u64; 3],
        data: &[u8],
    ) -> Result<Vec<u8>, i32> {
        self.write(TRANSFER.start, data);
        match self.call(request, arguments)[0] as i64 {
            count @ 0.. => Ok(self.read(TRANSFER.start, count as usize)),
            error => Err(-error as i32),
        }
    }

    pub fn submit(&self, kind: Submission, channel: u32, value: u32, payload: &[u8]) {
        let produced = self.buffer.word(SUBMISSIONS.produced);
        let reserve = || {
            SUBMISSIONS.reserve(
                produced.load(SeqCst),
                self.buffer.word(SUBMISSIONS.consumed).load(SeqCst),
                payload.len(),
            )
        };
        let slot = reserve().unwrap_or_else(|| {
            self.call(Request::Poll, [FOREVER, 0, 0]);
            reserve().expect("Poll empties the ring")
        });
        if let Some((offset, filler)) = slot.filler {
            self.write(offset, filler.as_bytes());
        }
        let header = Header {
            kind: kind.number(),
            channel,
            value,
            length: payload.len() as u32,
        };
        self.write(slot.offset, &[header.as_bytes(), payload].concat());
        produced.fetch_add(slot.advance(payload.len()), SeqCst);
    }

    pub fn send(&self, channel: u32, bytes: &[u8]) {
        bytes
            .chunks(50_000)
            .for_each(|chunk| self.submit(Submission::Send, channel, 0, chunk));
    }

    /// The next completion that is in the ring already.
    pub fn take(&self) -> Option<Message> {
        let (consumed, produced) = (
            self.buffer.word(COMPLETIONS.consumed),
            self.buffer.word(COMPLETIONS.produced).load(SeqCst),
        );
        while consumed.load(SeqCst) != produced {
            let offset = COMPLETIONS.offset(consumed.load(SeqCst));
            let header = Header::read_from_bytes(&self.read(offset, HEADER)).unwrap();
            let payload = self.read(offset + HEADER, header.length as usize);
            consumed.store(
                COMPLETIONS
                    .advance(consumed.load(SeqCst), produced, &header)
                    .unwrap(),
                SeqCst,
            );
            if let Some(kind) = Completion::from_number(header.kind) {
                return Some(Message {
                    kind,
                    channel: header.channel,
                    value: header.value,
                    payload,
                });
            }
        }
        None
    }

    pub fn next(&self) -> Message {
        // A wait may end early, when a helper thread posts just then.
        for _ in 0..3 {
            if let Some(message) = self.take() {
                return message;
            }
            self.call(Request::Wait, [20 * SECOND, 0, 0]);
        }
        self.take().expect("a completion comes")
    }

    #[track_caller]
    pub fn expect(&self, kind: Completion, channel: u32) -> Message {
        let message = self.next();
        assert_eq!(
            (message.kind, message.channel),
            (kind, channel),
            "value {}",
            message.value
        );
        message
    }

    #[track_caller]
    pub fn expect_nothing(&self) {
        self.call(Request::Wait, [SECOND / 50, 0, 0]);
        assert_eq!(self.take().map(|message| message.kind), None);
    }
}
