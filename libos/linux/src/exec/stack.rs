//! The stack with which a program starts.

use alloc::vec::Vec;

use libos_core::{PAGE, Rights, cpu};
use libos_memory::{AddressSpace, Area, AreaFlags, Placement, frames, page_start};
use libos_task::{Errno, Result, ensure};
use libos_vfs::Credentials;
use linux_raw_sys::auxvec::{
    AT_BASE, AT_CLKTCK, AT_EGID, AT_ENTRY, AT_EUID, AT_EXECFN, AT_FLAGS, AT_GID, AT_HWCAP,
    AT_HWCAP2, AT_MINSIGSTKSZ, AT_NULL, AT_PAGESZ, AT_PHDR, AT_PHENT, AT_PHNUM, AT_PLATFORM,
    AT_RANDOM, AT_SECURE, AT_SYSINFO_EHDR, AT_UID,
};
use zerocopy::IntoBytes;

use super::elf::{Loaded, SEGMENT_SIZE};
use crate::cpuid;
use crate::timer::TICKS_PER_SECOND;

const MAX_STRING: usize = 32 * PAGE as usize;
/// The stack's area reaches this far below the arguments at first.
const INITIAL_ROOM: u64 = 128 << 10;
const HWCAP2_FSGSBASE: u64 = 2;
/// Enough for any signal frame.
const MIN_SIGNAL_STACK: u64 = 3632;

pub struct Arguments {
    pub arguments: Vec<Vec<u8>>,
    pub variables: Vec<Vec<u8>>,
}

/// The bytes that the strings and their pointers may take.
fn size_limit(stack_limit: u64) -> usize {
    (stack_limit / 4).clamp(128 << 10, 6 << 20) as usize
}

fn footprint(string: &[u8]) -> usize {
    string.len() + 1 + size_of::<u64>()
}

impl Arguments {
    /// From two arrays of pointers.
    pub fn read(memory: &AddressSpace, arrays: [u64; 2], stack_limit: u64) -> Result<Self> {
        let mut room = size_limit(stack_limit);
        let [arguments, variables] = arrays.map(|array| {
            let mut strings: Vec<Vec<u8>> = Vec::new();
            while let Some(address @ 1..) = (array != 0)
                .then(|| memory.read::<u64>(array.wrapping_add(8 * strings.len() as u64)))
                .transpose()?
            {
                let string = memory.read_string(address, MAX_STRING).map_err(|error| {
                    if error == Errno::ENAMETOOLONG {
                        Errno::E2BIG
                    } else {
                        error
                    }
                })?;
                room = room.checked_sub(footprint(&string)).ok_or(Errno::E2BIG)?;
                frames::reserve(if strings.len() == strings.capacity() {
                    2 * size_of_val(&strings[..])
                } else {
                    0
                })?;
                strings.push(string);
            }
            Ok::<_, Errno>(strings)
        });
        Ok(Self {
            arguments: arguments?,
            variables: variables?,
        })
    }
}

/// What the auxiliary vector tells.
pub struct Start<'a> {
    pub path: &'a [u8],
    pub program: &'a Loaded,
    pub interpreter: Option<&'a Loaded>,
    pub vdso: u64,
    pub credentials: &'a Credentials,
}

impl Start<'_> {
    fn auxiliary_vector(&self, random: u64, platform: u64, path: u64) -> [[u64; 2]; 21] {
        let Credentials { user, group, .. } = self.credentials;
        [
            (AT_SYSINFO_EHDR, self.vdso),
            (AT_MINSIGSTKSZ, MIN_SIGNAL_STACK),
            (AT_HWCAP, cpuid::answer(1, 0)[3].into()),
            (AT_PAGESZ, PAGE),
            (AT_CLKTCK, TICKS_PER_SECOND),
            (AT_PHDR, self.program.segments.0),
            (AT_PHENT, SEGMENT_SIZE as u64),
            (AT_PHNUM, self.program.segments.1 as u64),
            (
                AT_BASE,
                self.interpreter.map_or(0, |interpreter| interpreter.bias),
            ),
            (AT_FLAGS, 0),
            (AT_ENTRY, self.program.entry),
            (AT_UID, user.real.into()),
            (AT_EUID, user.effective.into()),
            (AT_GID, group.real.into()),
            (AT_EGID, group.effective.into()),
            (AT_SECURE, super::is_privileged(self.credentials).into()),
            (AT_RANDOM, random),
            (AT_HWCAP2, HWCAP2_FSGSBASE),
            (AT_EXECFN, path),
            (AT_PLATFORM, platform),
            (AT_NULL, 0),
        ]
        .map(|(key, value)| [key.into(), value])
    }

    /// Maps and fills the stack, and returns the stack pointer.
    pub fn build(
        &self,
        memory: &AddressSpace,
        top: u64,
        limit: u64,
        strings: &Arguments,
    ) -> Result<u64> {
        let lists = [&strings.arguments, &strings.variables];
        let size: usize = lists
            .into_iter()
            .flatten()
            .map(|string| footprint(string))
            .sum();
        ensure(size <= size_limit(limit) + 2 * PAGE as usize, Errno::E2BIG)?;
        let [arguments_size, variables_size] = lists.map(|list| {
            list.iter()
                .map(|string| string.len() as u64 + 1)
                .sum::<u64>()
        });
        let path = top - 8 - (self.path.len() as u64 + 1);
        let (variables, arguments) = (
            path - variables_size,
            path - variables_size - arguments_size,
        );
        let random = (arguments - 32 - cpu::random() % PAGE) & !15;
        let auxiliary = self.auxiliary_vector(random, random + 16, path);
        let pointers = 8 * (3 + strings.arguments.len() + strings.variables.len()) as u64;
        let rsp = (random - size_of_val(&auxiliary) as u64 - pointers) & !15;

        let execute = if self.program.has_executable_stack {
            Rights::EXECUTE
        } else {
            Rights::empty()
        };
        let bottom = page_start(rsp)
            .min((page_start(rsp) - INITIAL_ROOM).max(top - page_start(limit.min(top))));
        let range = memory.place(top - bottom, Placement::FixedIfFree(bottom))?;
        memory.map(Area {
            flags: AreaFlags::GROWS_DOWN,
            ..Area::anonymous(range, Rights::READ | Rights::WRITE | execute)
        })?;

        // New memory is zero, which ends each string and each list.
        memory.write_bytes(path, self.path)?;
        memory.write(
            random,
            &[
                cpu::random(),
                cpu::random(),
                u64::from_le_bytes(*b"x86_64\0\0"),
            ],
        )?;
        memory.write(rsp, &(strings.arguments.len() as u64))?;
        let (mut address, mut pointer) = (arguments, rsp);
        for list in lists {
            for string in list {
                pointer += 8;
                memory.write(pointer, &address)?;
                memory.write_bytes(address, string)?;
                address += string.len() as u64 + 1;
            }
            pointer += 8;
        }
        memory.write_bytes(rsp + pointers, auxiliary.as_bytes())?;
        let mut layout = memory.layout.borrow_mut();
        (layout.initial_rsp, layout.arguments, layout.environment) =
            (rsp, arguments..variables, variables..path);
        layout.auxiliary_vector = rsp + pointers..rsp + pointers + size_of_val(&auxiliary) as u64;
        Ok(rsp)
    }
}
