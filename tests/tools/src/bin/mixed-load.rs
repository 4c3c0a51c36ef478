//! A mixed load on every CPU at once, each part of which checks its own results: vector
//! arithmetic across VM exits, paging, processes, signals, timers and the loopback network.
//!
//! Usage: mixed-load ROUNDS

use std::arch::x86_64::__cpuid;
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const PARTS: [fn(usize) -> Result<()>; 6] =
    [arithmetic, paging, processes, signals, timers, network];

fn main() -> Result<()> {
    let rounds: usize = std::env::args()
        .nth(1)
        .context("usage: mixed-load ROUNDS")?
        .parse()?;
    let cpus = thread::available_parallelism()?.get();
    let workers = PARTS.iter().enumerate().map(|(index, part)| {
        thread::spawn(move || {
            (0..rounds).try_for_each(|round| {
                move_to((index + round) % cpus)?;
                part(round)
            })
        })
    });
    for worker in workers.collect::<Vec<_>>() {
        worker.join().expect("a panic ends the program")?;
    }
    Ok(())
}

fn move_to(cpu: usize) -> Result<()> {
    // SAFETY: an all-zero set is valid, and the calls only touch that set.
    let now = unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set);
        libc::sched_getcpu()
    };
    ensure!(now == cpu as i32, "on CPU {now} instead of {cpu}");
    Ok(())
}

/// CPUID always exits to the monitor, which must give the vector registers back.
fn arithmetic(round: usize) -> Result<()> {
    let mut sums = [0.0f64; 8];
    for step in 1..=200 {
        for (lane, sum) in sums.iter_mut().enumerate() {
            *sum += black_box((step * (lane + round)) as f64);
        }
        black_box(__cpuid(0));
    }
    let expected: [f64; 8] = std::array::from_fn(|lane| (20_100 * (lane + round)) as f64);
    ensure!(sums == expected, "{sums:?} instead of {expected:?}");
    Ok(())
}

/// A block this large is mapped afresh, and unmapping it interrupts the other CPUs.
fn paging(round: usize) -> Result<()> {
    const STRIDE: usize = 256 << 10;
    let mut block = black_box(vec![0usize; 8 << 20]);
    for at in (0..block.len()).step_by(STRIDE) {
        ensure!(block[at] == 0, "a fresh page is not zero");
        block[at] = at + round;
    }
    let block = black_box(block);
    ensure!(
        (0..block.len())
            .step_by(STRIDE)
            .all(|at| block[at] == at + round),
        "a page lost its content"
    );
    Ok(())
}

fn processes(round: usize) -> Result<()> {
    let output = Command::new("/bin/busybox")
        .args(["echo", &round.to_string()])
        .output()?;
    ensure!(
        output.stdout == format!("{round}\n").as_bytes(),
        "the child said {output:?}"
    );
    Ok(())
}

fn signals(_round: usize) -> Result<()> {
    static TRAPS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn count(_signal: i32) {
        TRAPS.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: the handler only touches an atomic.
    unsafe { libc::signal(libc::SIGTRAP, count as *const () as libc::sighandler_t) };
    for _ in 0..20 {
        // SAFETY: the handler returns to the next instruction.
        unsafe { std::arch::asm!("int3") };
    }
    let traps = TRAPS.swap(0, Ordering::Relaxed);
    ensure!(traps == 20, "{traps} of 20 breakpoints arrived");
    Ok(())
}

fn timers(_round: usize) -> Result<()> {
    let (start, nap) = (Instant::now(), Duration::from_millis(2));
    thread::sleep(nap);
    ensure!(start.elapsed() >= nap, "a timer fired early");
    Ok(())
}

fn network(round: usize) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let sent: Vec<_> = (round..round + 8192).map(|number| number as u8).collect();
    TcpStream::connect(listener.local_addr()?)?.write_all(&sent)?;
    let mut received = Vec::new();
    listener.accept()?.0.read_to_end(&mut received)?;
    ensure!(received == sent, "the bytes changed on their way");
    Ok(())
}
