//! An AMD server on QEMU. Files are shared over 9p, and the channel is a virtio port.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use motte_common::installation::Installation;
use motte_common::size::{GIB, MIB};

use super::channel::Channel;
use super::child::{self, Child};
use super::emulators::{self, Program};
use super::job::Job;
use super::kvm;
use super::machine::Machine;
use super::platform::Platform;
use super::session::{Files, Outcome, Session};
use super::signals::Signals;

/// The reserved memory starts the RAM above 4 GiB, where the firmware puts nothing.
const RESERVED_BASE: u64 = 4 * GIB;
const MOST_LOW_MEMORY: u64 = 2 * GIB;
const DISK_SIZE: u64 = 16 * MIB;

/// With this many cores in a socket, the APIC ids of the third socket start at 256.
const HIGH_APIC_TOPOLOGY: &str = "1,sockets=3,cores=128,threads=1,maxcpus=384";
/// Makes the second CPU's id 261, whose low byte is no other CPU's id.
const HIGH_APIC_CORE_OFFSET: u32 = 4;

pub fn find(machine: &Machine, installation: &Installation, signals: &Signals) -> Result<Program> {
    let options = machine.options;
    let oldest = if machine.is_outer() {
        // Under KVM on QEMU 7.2 a server gets no XSAVE, and on QEMU 10 its boot does not end.
        11
    } else if options.high_apic_ids {
        // QEMU 7.2 emulates no x2APIC.
        10
    } else {
        7
    };
    let wanted = options.qemu.unwrap_or(oldest);
    let own = Program::installed(&emulators::QEMU)?;
    match own.version.0 == wanted || (own.version.0 > wanted && options.qemu.is_none()) {
        true => Ok(own),
        false => Program::fetched(&emulators::QEMU, wanted, installation, signals),
    }
}

pub fn run(
    program: &Program,
    machine: &Machine,
    installation: &Installation,
    files: &Files,
    job: Job,
    session: Session,
) -> Result<Outcome> {
    let mut qemu = program.command();
    qemu.args(["-nodefaults", "-no-user-config", "-no-reboot"])
        .args(["-nic", "none", "-display", "none"]);
    add_processors_and_memory(&mut qemu, program, machine);
    if !machine.uses_kvm {
        preload_fix(&mut qemu, installation)?;
    }
    if let Some(path) = &machine.options.ram {
        keep_ram(&mut qemu, machine, path)
            .with_context(|| format!("cannot keep the RAM in {}", path.display()))?;
    }
    let _platform = Platform::attach(&mut qemu, program.version, machine, files)?;

    qemu.arg("-kernel")
        .arg(machine.kernel_folder.join("vmlinuz"));
    qemu.arg("-initrd").arg(&files.initramfs);
    // Only a real CPU speculates, or has FRED, which the monitor refuses.
    let options = if machine.uses_kvm {
        "fred=off"
    } else if machine.is_outer() {
        "mitigations=off"
    } else {
        // While one CPU patches Linux's code, QEMU can leave another with a translation of the interim
        // INT3, and Linux panics. Nearly all patching is part of the boot, so /init starts the others.
        "mitigations=off maxcpus=1 noreplace-smp"
    };
    qemu.args(["-append", &machine.command_line(options, RESERVED_BASE)]);

    // Files are handed over open, since a comma in a path would need quoting inside an option.
    let console = child::hand_over(
        &mut qemu,
        File::options().append(true).open(&files.console)?,
    );
    qemu.args(["-add-fd", &format!("fd={console},set=1")])
        .args(["-chardev", "file,id=console,path=/dev/fdset/1,append=on"])
        .args(["-serial", "chardev:console"]);
    name_agent(&mut qemu, installation.program());
    share(&mut qemu, "host", "path=/,readonly=on");
    share(&mut qemu, "work", "path=.");
    if machine.is_outer() {
        share(&mut qemu, "writable", "path=/");
    }

    let (ours, theirs) = UnixStream::pair()?;
    let port = child::hand_over(&mut qemu, theirs);
    qemu.args(["-chardev", &format!("socket,id=agent,fd={port}")]);
    add_virtio(&mut qemu, "serial", "max_ports=2");
    qemu.args(["-device", "virtserialport,chardev=agent,nr=1"]);

    if machine.options.high_apic_ids {
        add_southbridge_function(&mut qemu);
    }
    if machine.options.dma_devices {
        add_dma_devices(&mut qemu)?;
    }
    if machine.options.stray_device {
        qemu.args(["-device", "pxb-pcie,id=stray,bus_nr=128,bypass_iommu=on"])
            .args(["-device", "pcie-root-port,bus=stray"]);
    }

    let qemu = Child::spawn(qemu, emulators::QEMU.package, &files.log)?;
    session.run(qemu, Channel::new(ours.try_clone()?, ours), job, files)
}

fn add_virtio(qemu: &mut Command, kind: &str, properties: &str) {
    // Otherwise the device goes round the IOMMU, as no real one can.
    let behind_iommu = "disable-legacy=on,iommu_platform=on";
    qemu.args([
        "-device",
        &format!("virtio-{kind}-pci,{behind_iommu},{properties}"),
    ]);
}

/// QEMU's IVRS table gives the I/O APIC the id 00:14.0, and Linux 7.3 remaps no interrupt unless an
/// SMBus controller is there, as in AMD's southbridge. Only a disk can be given that class.
fn add_southbridge_function(qemu: &mut Command) {
    qemu.args(["-blockdev", "driver=null-co,node-name=nothing,size=0"]);
    add_virtio(qemu, "blk", "drive=nothing,addr=14.0,class=0x0c05");
}

/// Tells /init where the host has `motte`, as the server's serial number. In the initramfs or on the
/// kernel's command line the path would be measured, and moving the build would change the keys.
fn name_agent(qemu: &mut Command, program: &Path) {
    let parts: Vec<_> = program
        .as_os_str()
        .as_bytes()
        .split(|&byte| byte == b',')
        .collect();
    let option = [&b"type=1,serial="[..], &parts.join(&b",,"[..])].concat();
    qemu.arg("-smbios").arg(OsStr::from_bytes(&option));
}

fn share(qemu: &mut Command, tag: &str, folder: &str) {
    qemu.args([
        "-fsdev",
        &format!("local,id={tag},{folder},security_model=none,multidevs=remap"),
    ]);
    add_virtio(qemu, "9p", &format!("fsdev={tag},mount_tag={tag}"));
}

/// `qemu_fix.c` says why.
fn preload_fix(qemu: &mut Command, installation: &Installation) -> Result<()> {
    let path = installation.qemu_fix();
    let library =
        File::open(&path).with_context(|| format!("cannot read {}; run make", path.display()))?;
    let library = child::hand_over(qemu, library);
    qemu.env("LD_PRELOAD", format!("/proc/self/fd/{library}"));
    Ok(())
}

fn keep_ram(qemu: &mut Command, machine: &Machine, path: &Path) -> Result<()> {
    let size = machine.memory + machine.reserved;
    let mut options = File::options();
    let file = options.read(true).write(true).create(true).open(path)?;
    let length = file.metadata()?.len();
    ensure!(length == 0 || length == size, "it has another size");
    file.set_len(size)?;
    let file = child::hand_over(qemu, file);
    let backend = format!("memory-backend-file,id=ram,share=on,mem-path=/proc/self/fd/{file}");
    qemu.args(["-object", &format!("{backend},size={size}")])
        .args(["-machine", "memory-backend=ram"]);
    Ok(())
}

fn add_dma_devices(qemu: &mut Command) -> Result<()> {
    qemu.args(["-device", "edu,dma_mask=0xffffffffffff"]);
    let disk = tempfile::tempfile()?;
    disk.set_len(DISK_SIZE)?;
    let disk = child::hand_over(qemu, disk);
    let file = format!("driver=file,node-name=disk,locking=off,filename=/proc/self/fd/{disk}");
    qemu.args(["-blockdev", &file]);
    add_virtio(qemu, "blk", "drive=disk");
    for card in ["near", "far"] {
        qemu.args(["-netdev", &format!("hubport,id={card},hubid=0")]);
        add_virtio(qemu, "net", &format!("netdev={card},romfile="));
    }
    Ok(())
}

fn add_processors_and_memory(qemu: &mut Command, program: &Program, machine: &Machine) {
    let options = machine.options;
    let model =
        options
            .cpu_model
            .as_deref()
            .unwrap_or(if machine.uses_kvm { "host" } else { "max" });
    let mut cpu = model.to_owned();
    if machine.uses_kvm {
        cpu += &format!(",{}", kvm::cpu_features(machine.vendor));
    } else if program.version.0 < 9 {
        // Its AES instructions give a wrong result in the upper half of a YMM register.
        cpu += ",vaes=off";
    }
    cpu += if options.paging == 5 {
        ",la57=on"
    } else {
        ",la57=off"
    };
    for feature in &options.without {
        cpu += &format!(",{feature}=off");
    }
    let low_memory = machine.memory.min(MOST_LOW_MEMORY);
    qemu.args([
        "-machine",
        &format!("q35,sata=off,smbus=off,max-ram-below-4g={low_memory}"),
    ])
    .args([
        "-m",
        &format!("{}M", (machine.memory + machine.reserved) / MIB),
    ])
    .args(["-cpu", &cpu]);
    if options.high_apic_ids {
        qemu.args(["-smp", HIGH_APIC_TOPOLOGY]);
        for core in (1..machine.cpus).map(|cpu| cpu + HIGH_APIC_CORE_OFFSET) {
            let place = format!("socket-id=2,core-id={core},thread-id=0");
            qemu.args(["-device", &format!("{model}-x86_64-cpu,{place}")]);
        }
    } else {
        qemu.args(["-smp", &machine.cpus.to_string()]);
    }
    if machine.uses_kvm {
        // QEMU can remap interrupts only if the I/O APIC is its own.
        qemu.args(["-accel", "kvm,kernel-irqchip=split"]);
    } else if machine.is_outer() {
        // With a clock that follows the instructions, the inner server is not too slow for its own
        // time limits, such as those for the TPM.
        qemu.args(["-accel", "tcg,thread=single", "-icount", "shift=0"]);
    } else if options.icount {
        qemu.args([
            "-accel",
            "tcg,thread=single",
            "-icount",
            &format!("shift={},sleep=off", options.icount_shift),
        ]);
    } else {
        qemu.args(["-accel", "tcg,thread=multi"]);
    }
}
