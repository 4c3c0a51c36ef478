//! The thread that reads stdin, only as far as the kernel has granted.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use libos_abi::message::{Completion, HUNG_UP, MAX_PAYLOAD};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{ioctl_fionread, retry_on_intr};

use super::{STDIN, blocking};
use crate::mailbox::Mailbox;

/// Returns the value of [`Completion::Readable`].
fn await_input(stdin: BorrowedFd) -> u32 {
    let mut polled = [PollFd::new(&stdin, PollFlags::IN)];
    let _ = retry_on_intr(|| poll(&mut polled, None));
    let count = ioctl_fionread(stdin).unwrap_or(0).min(i32::MAX as u64) as u32;
    let has_hung_up = polled[0].revents().contains(PollFlags::HUP);
    count | if has_hung_up { HUNG_UP } else { 0 }
}

/// Returns where to send grants. The end of the file cancels the credit that is left.
pub fn start(stdin: BorrowedFd<'static>, mailbox: Arc<Mailbox>) -> Sender<usize> {
    let (sender, grants) = mpsc::channel::<usize>();
    std::thread::spawn(move || {
        let mut bytes = vec![0; MAX_PAYLOAD];
        while let Ok(mut credit) = grants.recv() {
            if credit == 0 {
                mailbox.post(Completion::Readable, STDIN, await_input(stdin), Vec::new());
            }
            while credit > 0 {
                let room = &mut bytes[..credit.min(MAX_PAYLOAD)];
                let count =
                    match blocking(stdin, PollFlags::IN, || rustix::io::read(stdin, &mut *room)) {
                        Ok(count) => count,
                        Err(error) => return mailbox.post_failure(STDIN, error),
                    };
                credit = if count == 0 { 0 } else { credit - count };
                mailbox.post(Completion::Received, STDIN, 0, room[..count].to_vec());
            }
        }
    });
    sender
}
