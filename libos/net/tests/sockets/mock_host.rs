//! A host that says whatever a test tells it to.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use libos_abi::layout::{COMPLETIONS, SUBMISSIONS, TRANSFER};
use libos_abi::message::{Address, Completion, Header, Submission};
use libos_abi::request::Request;
use libos_abi::ring::HEADER;
use libos_core::{VolatileMut, host};
use libos_task::clock::NEVER;
use libos_task::timers;
use zerocopy::IntoBytes;

use crate::support::address;

#[derive(Default)]
pub struct MockHost {
    submissions: RefCell<Vec<(Header, Vec<u8>)>>,
    pub log: RefCell<Vec<String>>,
    now: Cell<u64>,
}

fn copy(offset: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    VolatileMut::from(&mut bytes[..]).copy_from(host::bytes(offset..offset + length).read_only());
    bytes
}

pub fn wire(text: &str) -> Vec<u8> {
    Address::from(address(text)).as_bytes().into()
}

impl MockHost {
    pub fn start() -> Rc<Self> {
        let (manifest, buffer) = libos_core::test_settings();
        let mock = Rc::new(Self::default());
        let served = mock.clone();
        libos_core::simulate(manifest, buffer, move |[request, length, ..]| {
            if request == Request::Log.number().into() {
                served
                    .log
                    .borrow_mut()
                    .push(String::from_utf8(copy(TRANSFER.start, length as usize)).unwrap());
            }
            served.drain();
            [0, served.now.get(), 0, 0]
        });
        mock
    }

    fn drain(&self) {
        let (produced, consumed) = (
            host::word(SUBMISSIONS.produced).load(SeqCst),
            host::word(SUBMISSIONS.consumed),
        );
        while consumed.load(SeqCst) != produced {
            let offset = SUBMISSIONS.offset(consumed.load(SeqCst));
            let header: Header = host::bytes(offset..offset + HEADER).read_only().read();
            self.submissions
                .borrow_mut()
                .push((header, copy(offset + HEADER, header.length as usize)));
            consumed.store(
                SUBMISSIONS
                    .advance(consumed.load(SeqCst), produced, &header)
                    .unwrap(),
                SeqCst,
            );
        }
    }

    /// The submissions of this kind since it was last asked for.
    pub fn take(&self, kind: Submission) -> Vec<(Header, Vec<u8>)> {
        self.drain();
        self.submissions
            .borrow_mut()
            .extract_if(.., |(header, _)| header.kind == kind.number())
            .collect()
    }

    pub fn channels(&self, kind: Submission) -> Vec<u32> {
        self.take(kind)
            .iter()
            .map(|(header, _)| header.channel)
            .collect()
    }

    pub fn complete(&self, kind: Completion, channel: u32, value: u32, payload: &[u8]) {
        let (produced, consumed) = (
            host::word(COMPLETIONS.produced),
            host::word(COMPLETIONS.consumed),
        );
        let slot = COMPLETIONS
            .reserve(produced.load(SeqCst), consumed.load(SeqCst), payload.len())
            .unwrap();
        if let Some((offset, filler)) = slot.filler {
            host::bytes(offset..offset + HEADER).write(&filler);
        }
        let header = Header {
            kind: kind.number(),
            channel,
            value,
            length: payload.len() as u32,
        };
        let message = [header.as_bytes(), payload].concat();
        host::bytes(slot.offset..slot.offset + message.len()).copy_from(message[..].into());
        produced.fetch_add(slot.advance(payload.len()), SeqCst);
        libos_host::poll(NEVER);
    }

    pub fn connected(&self, channel: u32, peer: &str) {
        self.complete(Completion::Connected, channel, 0, &wire(peer));
    }

    pub fn received(&self, channel: u32, data: &[u8]) {
        self.complete(Completion::Received, channel, 0, data);
    }

    pub fn datagram(&self, channel: u32, sender: &str, data: &[u8]) {
        self.received(channel, &[&wire(sender), data].concat());
    }

    pub fn pass_time(&self, duration: u64) {
        self.now.update(|now| now + duration);
        libos_host::poll(NEVER);
        timers::run(self.now.get());
    }
}
