//! The calls that read and change a thread's capabilities.

use libos_task::{Errno, Result, ensure};
use libos_vfs::{Capabilities, Credentials, SecureBits};
use linux_raw_sys::general::{
    _LINUX_CAPABILITY_VERSION_1, _LINUX_CAPABILITY_VERSION_2, _LINUX_CAPABILITY_VERSION_3,
    CAP_LAST_CAP, CAP_SETPCAP,
};
use linux_raw_sys::prctl::{
    PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, PR_CAP_AMBIENT_IS_SET, PR_CAP_AMBIENT_LOWER,
    PR_CAP_AMBIENT_RAISE, PR_CAPBSET_DROP, PR_CAPBSET_READ, PR_GET_KEEPCAPS, PR_GET_SECUREBITS,
    PR_SET_KEEPCAPS, PR_SET_SECUREBITS,
};
use zerocopy::IntoBytes;

use super::scheduling::thread_or_self;
use crate::call::Call;
use crate::process::{self, Pid};

/// The low and the high words of the effective, permitted and inheritable sets.
type Halves = [[u32; 3]; 2];

/// The thread, and how many halves the caller's version has. One that is unknown is told the newest.
fn read_header(call: &Call, header: u64) -> Result<(Pid, usize)> {
    let [version, pid]: [u32; 2] = call.memory.read(header)?;
    match version {
        _LINUX_CAPABILITY_VERSION_1 => Ok((pid as Pid, 1)),
        _LINUX_CAPABILITY_VERSION_2 | _LINUX_CAPABILITY_VERSION_3 => Ok((pid as Pid, 2)),
        _ => (call.memory.write(header, &_LINUX_CAPABILITY_VERSION_3)).and(Err(Errno::EINVAL)),
    }
}

fn set(call: &Call, capabilities: Capabilities) {
    call.thread.set_credentials(Credentials {
        capabilities,
        ..(*call.credentials()).clone()
    });
}

pub fn capget(call: &mut Call, header: u64, data: u64) -> Result {
    let (pid, count) = match read_header(call, header) {
        Ok(_) | Err(Errno::EINVAL) if data == 0 => return Ok(()),
        header => header?,
    };
    // A zombie has no thread, and nor has process 1.
    let held = match thread_or_self(call, pid) {
        Ok(thread) => thread.credentials.borrow().capabilities,
        Err(error) => {
            process::find(pid)
                .ok_or(error)?
                .credentials
                .borrow()
                .capabilities
        }
    };
    let sets = [held.effective, held.permitted, held.inheritable];
    let halves: Halves = [0, 32].map(|shift| sets.map(|set| (set >> shift) as u32));
    call.memory.write(data, &halves[..count])
}

pub fn capset(call: &mut Call, header: u64, data: u64) -> Result {
    let ((pid, count), mut halves) = (read_header(call, header)?, Halves::default());
    ensure(pid == 0 || pid == call.thread.tid.get(), Errno::EPERM)?;
    call.memory
        .read_bytes(data, halves[..count].as_mut_bytes())?;
    let [effective, permitted, inheritable] = [0, 1, 2].map(|index| {
        (u64::from(halves[1][index]) << 32 | u64::from(halves[0][index])) & Capabilities::ALL
    });
    let old = call.credentials().capabilities;
    let addable = match call.is_capable(CAP_SETPCAP) {
        true => old.bounding,
        false => old.bounding & old.permitted,
    };
    let excess = effective & !permitted
        | permitted & !old.permitted
        | inheritable & !(old.inheritable | addable);
    ensure(excess == 0, Errno::EPERM)?;
    set(
        call,
        Capabilities {
            effective,
            permitted,
            inheritable,
            ambient: old.ambient & permitted & inheritable,
            ..old
        },
    );
    Ok(())
}

/// The options of `prctl` for capabilities. Any other is EINVAL.
pub fn control(call: &Call, option: u32, first: u64, second: u64) -> Result<i32> {
    let mut held = call.credentials().capabilities;
    let bit =
        |number: u64| ensure(number <= CAP_LAST_CAP.into(), Errno::EINVAL).map(|()| 1u64 << number);
    let (bits, may_restrict) = (held.secure_bits, call.is_capable(CAP_SETPCAP));
    let locks = (bits & SecureBits::LOCKS).bits();
    match (option, u32::try_from(first)) {
        (PR_GET_KEEPCAPS, _) => return Ok(bits.contains(SecureBits::KEEP_CAPS).into()),
        (PR_GET_SECUREBITS, _) => return Ok(bits.bits().into()),
        (PR_CAPBSET_READ, _) => return Ok((held.bounding & bit(first)? != 0).into()),
        (PR_CAP_AMBIENT, Ok(PR_CAP_AMBIENT_IS_SET)) => {
            return Ok((held.ambient & bit(second)? != 0).into());
        }
        (PR_SET_KEEPCAPS, Ok(0 | 1)) => held.secure_bits.set(SecureBits::KEEP_CAPS, first == 1),
        (PR_SET_SECUREBITS, _) => {
            ensure(may_restrict && first <= u8::MAX.into(), Errno::EPERM)?;
            held.secure_bits = SecureBits::from_bits_retain(first as u8);
        }
        (PR_CAPBSET_DROP, _) => {
            ensure(may_restrict, Errno::EPERM)?;
            held.bounding &= !bit(first)?;
        }
        (PR_CAP_AMBIENT, Ok(PR_CAP_AMBIENT_RAISE)) => {
            let is_held = held.permitted & held.inheritable & bit(second)? != 0;
            ensure(
                is_held && !bits.contains(SecureBits::NO_AMBIENT_RAISE),
                Errno::EPERM,
            )?;
            held.ambient |= bit(second)?;
        }
        (PR_CAP_AMBIENT, Ok(PR_CAP_AMBIENT_LOWER)) => held.ambient &= !bit(second)?,
        (PR_CAP_AMBIENT, Ok(PR_CAP_AMBIENT_CLEAR_ALL)) => held.ambient = 0,
        _ => return Err(Errno::EINVAL),
    }
    let changed = (bits ^ held.secure_bits).bits();
    ensure(changed & (locks | locks >> 1) == 0, Errno::EPERM)?;
    set(call, held);
    Ok(0)
}
