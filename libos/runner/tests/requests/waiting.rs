use std::thread;
use std::time::{Duration, Instant, SystemTime};

use libos_abi::request::{FOREVER, Request};

use crate::kernel::SECOND;
use crate::{plain_runner, vcpu};

#[test]
fn only_wait_consumes_end_wait() {
    let runner = plain_runner();
    let kernel = vcpu(runner, 0);
    kernel.call(Request::EndWait, [0; 3]);
    kernel.call(Request::Poll, [FOREVER, 1, 0]);
    kernel.call(Request::Wait, [FOREVER, 0, 0]);

    let start = Instant::now();
    kernel.call(Request::Wait, [SECOND / 20, 0, 0]);
    assert!(start.elapsed() >= Duration::from_millis(45));

    let waiter = thread::spawn(move || vcpu(runner, 1).call(Request::Wait, [FOREVER, 0, 0]));
    kernel.call(Request::EndWait, [0; 3]);
    waiter.join().unwrap();
}

#[test]
fn unpark_may_come_first() {
    let runner = plain_runner();
    let kernel = vcpu(runner, 0);
    kernel.call(Request::Unpark, [0; 3]);
    kernel.call(Request::Park, [0; 3]);
    let parked = thread::spawn(move || vcpu(runner, 1).call(Request::Park, [0; 3]));
    thread::sleep(Duration::from_millis(20));
    assert!(!parked.is_finished());
    kernel.call(Request::Unpark, [1, 0, 0]);
    parked.join().unwrap();
}

#[test]
fn samples_predict_the_clock() {
    let kernel = vcpu(plain_runner(), 0);
    let [tsc, monotonic, _, scale] = kernel.call(Request::Wait, [SECOND / 20, 0, 0]);
    let before = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let [later_tsc, later, realtime, _] = kernel.call(Request::Wait, [SECOND / 20, 0, 0]);
    let predicted = ((u128::from(later_tsc - tsc) * u128::from(scale)) >> 32) as u64;
    assert!(predicted.abs_diff(later - monotonic) < predicted / 100);
    assert!((before..before + 60 * SECOND).contains(&realtime));
}
