//! Places the heap, the reserved memory and the threads behind an ELF image.

use anyhow::{Context, Result, ensure};
use motte_abi::layout::{self, GlobalData, Layout, Region, Threads};
use motte_image::{Elf, limits};

use crate::config::Config;
use crate::{PAGE, show_size};

/// Guards cost address space only. One page would let a large stack frame step over it.
const GUARD: u64 = 16 * PAGE;

/// One for the interrupted code and one for the first stage of the exception handler.
const SSA_FRAMES: u32 = 2;

/// The layout for `elf` under `config`.
pub fn plan(elf: &Elf, config: &Config) -> Result<Layout> {
    let entry = elf.symbol(layout::ENTRY_SYMBOL)?.with_context(|| {
        format!(
            "{} is missing; link with -Wl,-eenclave_entry",
            layout::ENTRY_SYMBOL
        )
    })?;
    let tls = elf.tls()?;
    let heap = Region {
        offset: elf.end() + GUARD,
        size: config.heap_size,
    };
    let reserved = Region {
        offset: heap.offset + heap.size + GUARD,
        size: config.reserved_size,
    };
    let threads_start = reserved.offset + reserved.size;

    let stack_top_below_tcs =
        GUARD + tls.size.next_multiple_of(PAGE) + layout::CONTROL_PAGE_BELOW_TCS;
    let below_tcs = GUARD + config.stack_size + stack_top_below_tcs;
    let ssa_frame_pages = config.ssa_frame_pages();
    let above_tcs = layout::SSA_ABOVE_TCS + u64::from(SSA_FRAMES * ssa_frame_pages) * PAGE;
    let threads = Threads {
        first_tcs: threads_start + below_tcs,
        stride: below_tcs + above_tcs,
        count: config.threads,
        stack_top_below_tcs,
        stack_size: config.stack_size,
        ssa_frames: SSA_FRAMES,
        ssa_frame_pages,
    };

    let end = threads_start + threads.count * threads.stride + GUARD;
    ensure!(
        end <= limits::ENCLAVE_SIZE,
        "the enclave would span {}, and the limit is {}: code and data {}, HeapMaxSize {}, \
         ReservedMemMaxSize {}, and {} threads of {} each, which StackMaxSize sets",
        show_size(end),
        show_size(limits::ENCLAVE_SIZE),
        show_size(elf.end()),
        show_size(heap.size),
        show_size(reserved.size),
        threads.count,
        show_size(threads.stride),
    );

    let mut flags = 0;
    if config.reserved_executable {
        flags |= layout::RESERVED_EXECUTABLE;
    }
    if elf.text_relocation()?.is_some() {
        flags |= layout::TEXT_RELOCATIONS;
    }
    Ok(Layout {
        flags,
        enclave_size: end.next_power_of_two(),
        entry: entry.offset,
        heap,
        reserved,
        tls,
        threads,
        tcs_policy: config.tcs_policy,
        pins: config.pins.to_sw_defined(),
        marshal_buffer_size: config.marshal_buffer_size,
        desired_misc_select: config.misc_select,
        ..GlobalData::UNSIGNED.layout
    })
}
