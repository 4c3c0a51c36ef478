//! `/proc/PID/oom_score_adj`, which says how readily a process is killed for lack of memory.

use alloc::rc::Rc;

use libos_memory::Buffer;
use libos_task::{Errno, Result, ensure};
use libos_vfs::{File, OpenFile, Seeking};
use linux_raw_sys::general::CAP_SYS_RESOURCE;

use crate::process::{OomAdjustment, Process, current};

pub struct AdjustmentFile(pub Rc<Process>);

impl File for AdjustmentFile {
    fn read(&self, _open: &OpenFile, offset: u64, buffer: &mut Buffer) -> Result {
        let line = alloc::format!("{}\n", self.0.oom_adjustment.get().value);
        let rest = line.as_bytes().get(offset as usize..).unwrap_or_default();
        buffer.put_bytes(rest).map(drop)
    }

    fn write(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        // What is taken counts as written, even if an error follows. So this looks through a copy.
        let (mut text, mut copy) = ([0; 12], *buffer);
        let length = copy.take_bytes(&mut text)?;
        let word = text.split(|&byte| byte == 0).next().unwrap_or_default();
        let value = str::from_utf8(word.trim_ascii())
            .ok()
            .and_then(|word| word.parse::<i32>().ok());
        let value = value
            .filter(|value| (-1000..=1000).contains(value))
            .ok_or(Errno::EINVAL)?;
        let is_privileged = current()
            .is_some_and(|writer| writer.credentials.borrow().is_capable(CAP_SYS_RESOURCE));
        let least = if is_privileged {
            value
        } else {
            self.0.oom_adjustment.get().least
        };
        ensure(value >= least, Errno::EACCES)?;
        self.0.oom_adjustment.set(OomAdjustment { value, least });
        buffer.skip(length);
        Ok(())
    }

    fn seeking(&self) -> Seeking {
        Seeking::Allowed
    }
}
