//! `motte run` with one vCPU, by a host that misuses one of the things that it may choose. It prints what
//! came of that on stderr. The enclave is a debug one, which lets it see that its attack has landed.
//!
//! `hostile-runner fuzz` tells the lies of the fuzzers instead.

mod fuzz;
mod interrupts;

use std::arch::asm;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use libos_abi::layout::{VCPU_SSA, VCPU_STACK, VCPU_TCS, vcpu_area};
use libos_abi::request::Request;
use libos_runner::enclave::{self, Enclave, Image};
use libos_runner::process::Process;
use libos_runner::{Options, Vcpu};
use motte_abi::sgx::Tcs;
use motte_loader::bare::TcsEntry;
use zerocopy::{FromBytes, IntoBytes};

const AREA: u64 = vcpu_area(0);
/// What `probes sleep_with_secret` keeps in registers.
const SECRET: u64 = 0x5ec2_e75e_c2e7_5ec2;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Attack {
    /// Fills the pages that are not measured.
    Unmeasured,
    /// Enters again after an interrupt in ring 3.
    SecondEntry,
    /// The same, on an enclave that has a second SSA frame.
    SecondEntryUndefended,
    /// Interrupts as often as it can.
    Interrupts,
    /// Turns its clocks back.
    Clocks,
    /// Looks at the registers after each exit.
    Registers,
}

#[derive(Parser)]
struct Arguments {
    attack: Attack,
    kernel: PathBuf,
    #[command(flatten)]
    options: Options,
}

struct Target {
    base: u64,
    entry: TcsEntry,
    /// The offset of the first SSA frame.
    ssa: u64,
    memory: File,
}

static TARGET: OnceLock<Target> = OnceLock::new();

impl Target {
    fn debug_read(&self, offset: u64) -> u64 {
        let mut word = 0u64;
        self.memory
            .read_exact_at(word.as_mut_bytes(), self.base + offset)
            .expect("it is a debug enclave");
        word
    }
}

/// Returns the offset of the first SSA frame.
fn tamper(image: &mut Image, attack: Attack) -> u64 {
    let honest = image.measure();
    if attack == Attack::Unmeasured {
        image
            .runs
            .iter_mut()
            .filter(|run| !run.measured)
            .for_each(|run| run.content = vec![0xa5; run.size as usize]);
        assert_eq!(image.measure(), honest);
    }
    if attack != Attack::SecondEntryUndefended {
        return AREA + VCPU_SSA;
    }
    let page = &mut image
        .runs
        .iter_mut()
        .find(|run| run.offset == AREA + VCPU_TCS)
        .expect("it has a TCS")
        .content;
    let tcs = Tcs {
        ossa: AREA + VCPU_STACK.start,
        nssa: 2,
        ..Tcs::read_from_prefix(page).expect("it is a page").0
    };
    tcs.write_to_prefix(page).expect("it is a page");
    tcs.ossa
}

/// How many of two registers hold the secret.
#[inline(always)]
fn secrets_in_registers() -> usize {
    let (vector, general): (u64, u64);
    // SAFETY: it only reads registers.
    unsafe {
        asm!("movq rax, xmm15", out("rax") vector, out("r9") general, options(nomem, nostack))
    };
    [vector, general]
        .iter()
        .filter(|&&value| value == SECRET)
        .count()
}

fn main() -> Result<ExitCode> {
    let mut words = std::env::args_os().skip(1).peekable();
    if words.peek().is_some_and(|first| first == "fuzz") {
        return fuzz::Arguments::parse_from(words).conduct();
    }
    let Arguments {
        attack,
        kernel,
        mut options,
    } = Arguments::parse();
    options.cpus = Some(1);
    let process = Process::new(&options)?;
    let mut image = Image::new(&std::fs::read(kernel)?, &options.manifest(32 << 20))?;
    let ssa = tamper(&mut image, attack);
    let enclave = Enclave::load(
        enclave::open_device()?,
        &image,
        &enclave::debug_sigstruct(&image),
        process.runner.buffer(),
    )?;
    let memory = File::open("/proc/self/mem")?;
    let target = TARGET.get_or_init(|| Target {
        base: enclave.base() as u64,
        entry: enclave.entry(0),
        ssa,
        memory,
    });
    let stack_bottom = || target.debug_read(AREA + VCPU_STACK.start);
    match attack {
        Attack::Unmeasured => eprintln!("the stack starts as {:#x}", stack_bottom()),
        Attack::SecondEntry | Attack::SecondEntryUndefended | Attack::Interrupts => {
            interrupts::start(attack != Attack::Interrupts)
        }
        Attack::Registers => {
            // SAFETY: it changes only the registers that it names.
            unsafe { asm!("movq xmm15, r9", in("r9") SECRET, out("xmm15") _) };
            eprintln!(
                "the probe finds {} in its own registers",
                secrets_in_registers().min(1)
            );
            // SAFETY: as above.
            unsafe { asm!("pxor xmm15, xmm15", in("r9") 0, out("xmm15") _) };
        }
        Attack::Clocks => {}
    }

    let (vcpu, mut reply, mut leaks, mut samples) = (Vcpu::new(0)?, [0; 4], 0, 0u64);
    loop {
        // SAFETY: this is the TCS's only thread.
        let request = unsafe { target.entry.exchange(reply) };
        leaks += secrets_in_registers();
        let kind = Request::from_number(request[0] as u32);
        match (kind, attack) {
            (Some(Request::Exit), Attack::Unmeasured) => {
                eprintln!("the stack ends as {:#x}", stack_bottom())
            }
            (Some(Request::Exit), Attack::Interrupts) => interrupts::report(),
            (Some(Request::Exit), Attack::Registers) => eprintln!("the exits have leaked {leaks}"),
            _ => {}
        }
        reply = process.serve(&vcpu, request, |request, argument| {
            enclave.serve(request, argument)
        });
        if attack == Attack::Clocks && matches!(kind, Some(Request::Poll | Request::Wait)) {
            samples += 1;
            let lead = if samples % 4 < 2 { 1 << 36 } else { 0 };
            (reply[1], reply[2]) = (reply[1] + lead, reply[2] + lead);
        }
    }
}
