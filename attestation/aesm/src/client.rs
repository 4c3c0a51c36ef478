//! One connection, which never makes the service wait.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::net::sockopt::socket_peercred;

/// A request for a quote takes less than 2 KiB.
pub const MAX_REQUEST_SIZE: usize = 64 << 10;

const HEADER_SIZE: usize = size_of::<u32>();

enum Phase {
    /// What has arrived, with its header.
    Receiving(Vec<u8>),
    /// What has yet to leave.
    Sending(Vec<u8>),
}

pub struct Client {
    stream: UnixStream,
    phase: Phase,
    pub user: u32,
    pub deadline: Instant,
}

impl Client {
    pub fn new(stream: UnixStream, deadline: Instant) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self {
            user: socket_peercred(stream.as_fd())?.uid.as_raw(),
            stream,
            phase: Phase::Receiving(Vec::new()),
            deadline,
        })
    }

    pub fn awaited(&self) -> PollFd<'_> {
        let event = match self.phase {
            Phase::Receiving(_) => PollFlags::IN,
            Phase::Sending(_) => PollFlags::OUT,
        };
        PollFd::new(&self.stream, event)
    }

    /// Goes as far as it can, and fails with `WouldBlock` if that is not to the end.
    pub fn advance(&mut self, mut respond: impl FnMut(&[u8]) -> Vec<u8>) -> io::Result<()> {
        loop {
            match &mut self.phase {
                Phase::Receiving(received) => {
                    let response = respond(receive(&self.stream, received)?);
                    let header = (response.len() as u32).to_le_bytes();
                    self.phase = Phase::Sending([&header[..], &response].concat());
                }
                Phase::Sending(rest) if rest.is_empty() => return Ok(()),
                Phase::Sending(rest) => drop(rest.drain(..self.stream.write(rest)?)),
            }
        }
    }
}

fn receive<'a>(stream: &UnixStream, received: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
    fill(stream, received, HEADER_SIZE)?;
    let size = u32::from_le_bytes(*received.first_chunk().expect("it was filled")) as usize;
    if size > MAX_REQUEST_SIZE {
        let cause = format!("a request of {size} bytes is past the limit of {MAX_REQUEST_SIZE}");
        return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
    }
    fill(stream, received, HEADER_SIZE + size)?;
    Ok(&received[HEADER_SIZE..])
}

fn fill(stream: &UnixStream, received: &mut Vec<u8>, size: usize) -> io::Result<()> {
    let missing = size.saturating_sub(received.len());
    if stream.take(missing as u64).read_to_end(received)? < missing {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(())
}
