//! PCI configuration space, where Linux could move or turn off an IOMMU, ECAM or memory itself.
//! It may read the chipset's functions, and its writes to them are dropped.

use motte_abi::devices::Devices;

use crate::machine::Machine;
use crate::ports::Port;

const ADDRESS: Port = Port {
    number: 0xcf8,
    size: 4,
};
const RESET_CONTROL: Port = Port::byte(0xcf9);
const DATA: u32 = 0xcfc;
const END: u32 = 0xd00;

/// Keeps another CPU from changing the address between the check and the write.
static PORTS: spin::Mutex<()> = spin::Mutex::new(());

/// The chipset's pages in ECAM.
pub(crate) fn pages(devices: &Devices) -> impl Iterator<Item = u64> {
    let pages = devices.chipset().iter().map(|function| function.page);
    pages.filter(|&page| page != 0)
}

/// Those that Linux may not even read.
pub(crate) fn mailbox_pages(devices: &Devices) -> impl Iterator<Item = u64> {
    devices.mailboxes().iter().flat_map(|range| range.pages())
}

/// What a chipset makes of a write that straddles two registers is unknown, so none is allowed.
fn allows(devices: &Devices, port: Port, address: impl FnOnce() -> u32) -> bool {
    let (start, end) = (
        u32::from(port.number),
        u32::from(port.number) + u32::from(port.size),
    );
    if DATA <= start && end <= END {
        let id = address() >> 8 & 0xffff;
        let mut functions = devices.chipset().iter();
        return !functions.any(|function| (function.segment, function.id) == (0, id));
    }
    end <= ADDRESS.number.into() || start >= END || port == ADDRESS || port == RESET_CONTROL
}

impl Machine {
    /// OUT on behalf of Linux.
    pub fn write_port(&self, port: Port, value: u32) {
        let _held = PORTS.lock();
        if allows(self.devices, port, || ADDRESS.read()) {
            port.write(value);
        }
    }
}

#[cfg(test)]
mod tests {
    use motte_abi::devices::ChipsetFunction;
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn no_write_of_any_shape_reaches_the_chipset() {
        let mut devices = Box::new(Devices::new_zeroed());
        devices.chipset_count = 2;
        for (segment, id) in [(0, 0x4002), (1, 0x0008)] {
            devices.chipset[segment as usize] = ChipsetFunction {
                page: 0,
                segment,
                id,
            };
        }
        let allowed = |address: u32| -> Vec<_> {
            let shapes = (0xcf5..=0xcff).flat_map(|number| [1, 2, 4].map(|size| (number, size)));
            shapes
                .filter(|&(number, size)| number + u16::from(size) > 0xcf8)
                .filter(|&(number, size)| allows(&devices, Port { number, size }, || address))
                .collect()
        };
        // With AMD's bits for extended registers, without the enable bit, and unaligned.
        for address in [0x8040_0244, 0x8f40_0244, 0x0040_0244, 0x8040_02ff] {
            assert_eq!(allowed(address), [(0xcf8, 4), (0xcf9, 1)]);
        }
        let data = [
            (0xcfc, 1),
            (0xcfc, 2),
            (0xcfc, 4),
            (0xcfd, 1),
            (0xcfd, 2),
            (0xcfe, 1),
            (0xcfe, 2),
            (0xcff, 1),
        ];
        for address in [0x8040_0344, 0x8000_0804] {
            assert_eq!(allowed(address)[2..], data);
        }
        for number in [0x64, 0xcf4, 0xd00, 0xffff] {
            assert!(allows(
                &devices,
                Port { number, size: 4 },
                || unreachable!()
            ));
        }
    }
}
