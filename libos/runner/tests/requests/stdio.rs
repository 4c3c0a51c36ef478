use std::fs::File;
use std::io::{Read, Seek, Write, pipe};

use libos_abi::message::Completion::{Failed, Received, Sent};
use libos_abi::message::Submission::{Close, Grant};
use libos_abi::message::WINDOW;

use crate::{leak, null, pattern, runner, vcpu};

#[test]
fn stdin_is_read_only_as_far_as_granted() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(b"hello world").unwrap();
    file.rewind().unwrap();
    let kernel = vcpu(
        runner(&[], [leak(file.try_clone().unwrap()), null(), null()]).unwrap(),
        0,
    );
    kernel.expect_nothing();
    kernel.submit(Grant, 0, 5, &[]);
    assert_eq!(kernel.expect(Received, 0).payload, b"hello");
    kernel.expect_nothing();
    assert_eq!(file.stream_position().unwrap(), 5);
    kernel.submit(Grant, 0, 100, &[]);
    assert_eq!(kernel.expect(Received, 0).payload, b" world");
    assert_eq!(kernel.expect(Received, 0).payload, b"");
    kernel.expect_nothing();
}

#[test]
fn a_full_pipe_does_not_block_the_vcpu() {
    let ((mut reader, writer), data) = (pipe().unwrap(), pattern(WINDOW, 0));
    let kernel = vcpu(runner(&[], [null(), leak(writer), null()]).unwrap(), 0);
    kernel.send(1, &data);
    kernel.submit(Close, 1, 0, &[]);
    kernel.expect_nothing();
    let mut output = Vec::new();
    reader.read_to_end(&mut output).unwrap();
    assert!(output == data);
    assert_eq!(kernel.expect(Sent, 1).value as usize, WINDOW);
}

#[test]
fn only_a_broken_pipe_may_lose_output_silently() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    let runner = runner(&[], [null(), leak(pipe().unwrap().1), leak(full)]).unwrap();
    let kernel = vcpu(runner, 0);
    kernel.send(1, b"unread");
    assert_eq!(kernel.expect(Failed, 1).value, libc::EPIPE as u32);
    runner.finish().unwrap();
    kernel.send(2, b"lost");
    assert_eq!(
        runner.finish().unwrap_err().raw_os_error(),
        Some(libc::ENOSPC)
    );
}
