//! Linux's accesses to the I/O ports that the monitor watches.

use motte_hal::{Cpu, Machine, Port, PortAccess};

/// PCI's configuration address, with the chipset's reset control at 0xcf9, and its data.
const PCI: core::ops::RangeInclusive<u16> = 0xcf8..=0xcff;

pub fn watch(machine: &Machine) {
    machine.ports.intercept(PCI);
}

pub fn serve(cpu: &mut Cpu, access: PortAccess) {
    let (port, rax) = (access.port, &mut cpu.registers.gprs.rax);
    if access.is_write {
        write(port, *rax as u32 & port.mask());
    } else if port.size == 4 {
        *rax = port.read().into();
    } else {
        *rax = *rax & !u64::from(port.mask()) | u64::from(port.read());
    }
    cpu.skip(access.length.into());
}

fn write(port: Port, value: u32) {
    port.write(value);
}
