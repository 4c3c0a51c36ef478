//! The files of `/proc` that tell of the whole enclave.

use alloc::rc::Rc;
use alloc::string::String;

use libos_core::{PAGE_SIZE, manifest, pool};
use libos_task::clock::{self, SECOND};
use libos_task::{Result, scheduler};
use libos_vfs::{Inode, pipe};
use linux_raw_sys::general::CAP_LAST_CAP;
use zerocopy::IntoBytes;

use super::text::Text;
use crate::cpuid;
use crate::fs::add_generated;
use crate::process::{self, MAX_DESCRIPTORS, MAX_PID, Thread};
use crate::syscall::{RELEASE, VERSION, host_name};
use crate::timer::TICKS_PER_SECOND;

/// Linux's names for some of a register's bits.
type BitNames = &'static [(u32, &'static str)];

/// The features that programs look for, by leaf and register.
#[rustfmt::skip]
const FLAGS: &[(u32, usize, BitNames)] = &[
    (1, 3, &[(0, "fpu"), (4, "tsc"), (8, "cx8"), (15, "cmov"), (23, "mmx"), (24, "fxsr"), (25, "sse"), (26, "sse2")]),
    (0x8000_0001, 3, &[(29, "lm")]),
    (1, 2, &[(0, "pni"), (1, "pclmulqdq"), (9, "ssse3"), (12, "fma"), (13, "cx16"), (19, "sse4_1"), (20, "sse4_2")]),
    (1, 2, &[(22, "movbe"), (23, "popcnt"), (25, "aes"), (26, "xsave"), (28, "avx"), (29, "f16c"), (30, "rdrand")]),
    (0x8000_0001, 2, &[(5, "abm")]),
    (7, 1, &[(3, "bmi1"), (5, "avx2"), (8, "bmi2"), (16, "avx512f"), (17, "avx512dq"), (19, "adx")]),
    (7, 1, &[(28, "avx512cd"), (29, "sha_ni"), (30, "avx512bw"), (31, "avx512vl")]),
];

pub fn cpu_list() -> String {
    match manifest().vcpus {
        1 => "0".into(),
        count => alloc::format!("0-{}", count - 1),
    }
}

fn cpuinfo(text: &mut Text) -> Result {
    let ([_, first, third, second], count) = (cpuid::answer(0, 0), manifest().vcpus);
    let brand = [2, 3, 4].map(|part| cpuid::answer(0x8000_0000 + part, 0));
    let [vendor, brand] = [[first, second, third].as_bytes(), brand.as_bytes()]
        .map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    let megahertz = clock::tsc_frequency() / 1_000_000;
    for index in 0..count {
        write!(
            text,
            "processor\t: {index}\nvendor_id\t: {vendor}\nmodel name\t: {}\n",
            brand.trim_matches([' ', '\0'])
        )?;
        write!(
            text,
            "cpu MHz\t\t: {megahertz}.000\nphysical id\t: 0\nsiblings\t: {count}\ncore id\t\t: {index}\ncpu cores\t: {count}\nflags\t\t:"
        )?;
        for (leaf, register, names) in FLAGS {
            let bits = cpuid::answer(*leaf, 0)[*register];
            names
                .iter()
                .filter(|(bit, _)| bits >> bit & 1 != 0)
                .try_for_each(|(_, name)| write!(text, " {name}"))?;
        }
        text.push(b"\n\n")?;
    }
    Ok(())
}

fn meminfo(text: &mut Text) -> Result {
    let ((total, free), cached) = (pool::total_and_free(), process::recently_evictable_pages());
    let lines = [
        ("MemTotal:", total),
        ("MemFree:", free),
        ("MemAvailable:", free + cached),
        ("Buffers:", 0),
        ("Cached:", cached),
        ("SwapTotal:", 0),
        ("SwapFree:", 0),
    ];
    lines.into_iter().try_for_each(|(name, pages)| {
        writeln!(text, "{name:<16}{:>8} kB", pages * PAGE_SIZE / 1024)
    })
}

/// The vCPUs' time in all, in ticks: that which processes have used, and the rest.
fn busy_and_idle() -> [u64; 2] {
    let busy = scheduler::busy_time();
    [
        busy,
        clock::monotonic()
            .saturating_mul(manifest().vcpus.into())
            .saturating_sub(busy),
    ]
    .map(|time| time / (SECOND / TICKS_PER_SECOND))
}

fn stat(text: &mut Text) -> Result {
    let ([busy, idle], count, (running, switches)) = (
        busy_and_idle(),
        u64::from(manifest().vcpus),
        scheduler::statistics(),
    );
    writeln!(text, "cpu  {busy} 0 0 {idle} 0 0 0 0 0 0")?;
    (0..count).try_for_each(|index| {
        writeln!(
            text,
            "cpu{index} {} 0 0 {} 0 0 0 0 0 0",
            busy / count,
            idle / count
        )
    })?;
    let boot_time = clock::realtime().saturating_sub(clock::monotonic()) / SECOND;
    writeln!(
        text,
        "ctxt {switches}\nbtime {boot_time}\nprocesses {}\nprocs_running {running}\nprocs_blocked 0",
        process::last_pid()
    )
}

fn uptime(text: &mut Text) -> Result {
    let (up, [_, idle]) = (clock::monotonic() / (SECOND / 100), busy_and_idle());
    writeln!(
        text,
        "{}.{:02} {}.{:02}",
        up / 100,
        up % 100,
        idle / 100,
        idle % 100
    )
}

/// No average is kept, so all three are the load of this moment, without the reader.
fn loadavg(text: &mut Text) -> Result {
    let (running, _) = scheduler::statistics();
    writeln!(
        text,
        "{0}.00 {0}.00 {0}.00 {running}/{1} {2}",
        running.saturating_sub(1),
        Thread::count(),
        process::last_pid()
    )
}

fn uuid() -> String {
    let bits = u128::from(libos_core::cpu::random()) << 64 | u128::from(libos_core::cpu::random());
    let digits = alloc::format!("{:032x}", bits & !(0xf << 76 | 3 << 62) | 4 << 76 | 2 << 62);
    [0..8, 8..12, 12..16, 16..20, 20..32]
        .map(|part| &digits[part])
        .join("-")
}

type Writer = fn(&mut Text) -> Result;

pub fn add_files(top: &Rc<Inode>) {
    let files: [(&str, Writer); _] = [
        ("cpuinfo", cpuinfo),
        ("meminfo", meminfo),
        ("stat", stat),
        ("uptime", uptime),
        ("loadavg", loadavg),
        ("version", |text| {
            writeln!(text, "Linux version {RELEASE} {VERSION}")
        }),
        ("filesystems", |text| {
            text.push(b"nodev\tsysfs\nnodev\ttmpfs\nnodev\tproc\nnodev\tdevpts\nnodev\toverlay\n")
        }),
        ("sys/kernel/ostype", |text| text.push(b"Linux\n")),
        ("sys/kernel/osrelease", |text| writeln!(text, "{RELEASE}")),
        ("sys/kernel/hostname", |text| {
            text.push(&host_name()).and(text.push(b"\n"))
        }),
        ("sys/kernel/pid_max", |text| writeln!(text, "{MAX_PID}")),
        ("sys/kernel/cap_last_cap", |text| {
            writeln!(text, "{CAP_LAST_CAP}")
        }),
        ("sys/kernel/ngroups_max", |text| {
            writeln!(text, "{}", crate::syscall::MAX_GROUPS)
        }),
        ("sys/kernel/random/uuid", |text| {
            writeln!(text, "{}", uuid())
        }),
        ("sys/fs/nr_open", |text| writeln!(text, "{MAX_DESCRIPTORS}")),
        ("sys/fs/pipe-max-size", |text| {
            writeln!(text, "{}", pipe::MAX_CAPACITY)
        }),
        ("sys/net/core/somaxconn", |text| text.push(b"4096\n")),
        ("sys/vm/max_map_count", |text| {
            writeln!(text, "{}", libos_memory::MAX_AREAS)
        }),
        // Memory is never reserved ahead of its use.
        ("sys/vm/overcommit_memory", |text| text.push(b"1\n")),
    ];
    for (path, write) in files {
        add_generated(top, path, move || Text::generate(write));
    }
    #[cfg(feature = "network")]
    add_generated(top, "net/if_inet6", || Ok(libos_net::list_ipv6_addresses()));
    let boot_id = core::cell::OnceCell::new();
    add_generated(top, "sys/kernel/random/boot_id", move || {
        Text::generate(|text| writeln!(text, "{}", boot_id.get_or_init(uuid)))
    });
}
