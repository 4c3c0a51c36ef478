//! The standard streams.
//!
//! Other processes share them, so they cannot be made non-blocking, and epoll does not take files. Helper
//! threads therefore do the reading and writing. Each starts when it is first needed.

mod reader;
mod writer;

use std::fs::File;
use std::io::{self, IoSlice, IsTerminal};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::Sender;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::mailbox::Mailbox;
use writer::{Job, Writer};

const STDIN: u32 = 0;
const STDERR: u32 = 2;

pub type Streams = [BorrowedFd<'static>; 3];

pub struct Stdio {
    streams: Streams,
    mailbox: Arc<Mailbox>,
    grants: Option<Sender<usize>>,
    writers: [Option<Writer>; 2],
    /// Then one writer serves both, and keeps their order.
    is_same_output: bool,
}

/// Another process may have made the stream non-blocking.
fn blocking(
    stream: BorrowedFd,
    ready: PollFlags,
    mut call: impl FnMut() -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    loop {
        match call() {
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&stream, ready)], None),
            Err(Errno::INTR) => {}
            result => return result,
        }
    }
}

/// Lets the other end of a pipe see that the program has closed it. The descriptor stays valid.
fn close(stream: BorrowedFd) {
    if let (false, Ok(null)) = (
        stream.is_terminal(),
        File::options().read(true).write(true).open("/dev/null"),
    ) {
        // SAFETY: both descriptors are open, and stay so.
        unsafe { libc::dup2(null.as_raw_fd(), stream.as_raw_fd()) };
    }
}

impl Stdio {
    pub fn new(streams: Streams, mailbox: Arc<Mailbox>) -> Self {
        let identity =
            |stream| rustix::fs::fstat(stream).map(|status| (status.st_dev, status.st_ino));
        let is_same_output = identity(streams[1]) == identity(streams[2]);
        Self {
            streams,
            mailbox,
            grants: None,
            writers: [None, None],
            is_same_output,
        }
    }

    pub fn grant(&mut self, channel: u32, count: u32) {
        if channel == STDIN {
            let grants = self
                .grants
                .get_or_insert_with(|| reader::start(self.streams[0], self.mailbox.clone()));
            let _ = grants.send(count as usize);
        }
    }

    fn writer(&mut self, channel: u32) -> &mut Option<Writer> {
        &mut self.writers[usize::from(channel == STDERR && !self.is_same_output)]
    }

    fn submit(&mut self, channel: u32, job: Job) {
        let (streams, mailbox) = (self.streams, self.mailbox.clone());
        self.writer(channel)
            .get_or_insert_with(|| Writer::start(streams, mailbox))
            .submit(job);
    }

    pub fn send(&mut self, channel: u32, parts: &[IoSlice]) {
        if channel != STDIN {
            let mut bytes = Vec::with_capacity(parts.iter().map(|part| part.len()).sum());
            parts.iter().for_each(|part| bytes.extend_from_slice(part));
            self.submit(channel, Job::Write(channel, bytes));
        }
    }

    /// Writes to stderr, outside its credit.
    pub fn log(&mut self, line: Vec<u8>) {
        self.submit(STDERR, Job::Log(line));
    }

    pub fn close(&mut self, channel: u32) {
        match channel {
            // The runner still needs it.
            STDERR => {}
            _ if channel == STDIN || self.writer(channel).is_none() => {
                close(self.streams[channel as usize])
            }
            _ => self.submit(channel, Job::Close(channel)),
        }
    }

    /// Waits until all is written. Fails if some output was lost, unless its reader had gone.
    pub fn flush(&self) -> io::Result<()> {
        let results = self
            .writers
            .each_ref()
            .map(|writer| writer.as_ref().map_or(Ok(()), Writer::flush));
        results.into_iter().collect()
    }
}
