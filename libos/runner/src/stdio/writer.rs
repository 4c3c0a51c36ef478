//! A thread that writes stdout, stderr or both.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};

use libos_abi::message::{Completion, WINDOW};
use rustix::event::PollFlags;
use rustix::io::Errno;

use super::{STDERR, Streams, blocking, close};
use crate::mailbox::Mailbox;

/// Lines of the log have no credit, so their number is bounded instead.
const MAX_QUEUED_LINES: usize = 1024;

pub enum Job {
    Write(u32, Vec<u8>),
    Log(Vec<u8>),
    Close(u32),
    Flush(SyncSender<io::Result<()>>),
}

pub struct Writer {
    jobs: Sender<Job>,
    /// Holds a token for each queued line of the log.
    lines: SyncSender<()>,
}

#[derive(Clone, Copy, Default)]
struct Output {
    unacknowledged: usize,
    error: Option<Errno>,
}

fn write_all(stream: BorrowedFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        bytes = &bytes[blocking(stream, PollFlags::OUT, || rustix::io::write(stream, bytes))?..];
    }
    Ok(())
}

impl Output {
    fn write(&mut self, channel: u32, stream: BorrowedFd, bytes: &[u8], mailbox: &Mailbox) {
        if self.error.is_some() {
            return;
        }
        if let Err(error) = write_all(stream, bytes) {
            self.error = Some(error);
            return mailbox.post_failure(channel, error);
        }
        self.unacknowledged += bytes.len();
        if self.unacknowledged >= WINDOW / 4 {
            let count = std::mem::take(&mut self.unacknowledged);
            mailbox.post(Completion::Sent, channel, count as u32, Vec::new());
        }
    }
}

fn work(streams: Streams, mailbox: &Mailbox, jobs: Receiver<Job>, lines: Receiver<()>) {
    let mut outputs = [Output::default(); 3];
    for job in jobs {
        match job {
            Job::Write(channel, bytes) => {
                outputs[channel as usize].write(channel, streams[channel as usize], &bytes, mailbox)
            }
            Job::Log(line) => {
                let _ = write_all(streams[STDERR as usize], &line);
                let _ = lines.recv();
            }
            Job::Close(channel) => close(streams[channel as usize]),
            Job::Flush(done) => {
                let error = outputs
                    .iter()
                    .filter_map(|output| output.error)
                    .find(|&error| error != Errno::PIPE);
                let _ = done.send(error.map_or(Ok(()), |error| Err(error.into())));
            }
        }
    }
}

impl Writer {
    pub fn start(streams: Streams, mailbox: Arc<Mailbox>) -> Self {
        let ((jobs, queued_jobs), (lines, queued_lines)) =
            (mpsc::channel(), mpsc::sync_channel(MAX_QUEUED_LINES));
        std::thread::spawn(move || work(streams, &mailbox, queued_jobs, queued_lines));
        Self { jobs, lines }
    }

    /// It blocks only for a trace that is far ahead of its reader.
    pub fn submit(&self, job: Job) {
        if matches!(job, Job::Log(_)) {
            let _ = self.lines.send(());
        }
        let _ = self.jobs.send(job);
    }

    pub fn flush(&self) -> io::Result<()> {
        let (done, result) = mpsc::sync_channel(1);
        self.submit(Job::Flush(done));
        result.recv().map_err(io::Error::other)?
    }
}
