//! The vDSO, and below it the page of the clock.

use alloc::rc::Rc;
use core::cell::OnceCell;

use libos_core::{PAGE, Rights, kernel_local};
use libos_memory::{AddressSpace, Area, Buffer, Mapping, MemoryObject, Placement};
use libos_task::{Result, clock};

static IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/vdso.so"));

kernel_local! {
    static OBJECT: OnceCell<Rc<MemoryObject>> = OnceCell::new();
}

/// Returns the address of its ELF header.
pub fn map(memory: &AddressSpace) -> Result<u64> {
    let object = match OBJECT.get() {
        Some(object) => object,
        None => {
            let object = MemoryObject::with_first_page(clock::page()?.clone());
            object.write(PAGE, &mut Buffer::source(IMAGE))?;
            OBJECT.get_or_init(|| object)
        }
    };
    let range = memory.place(object.size().next_multiple_of(PAGE), Placement::Near(0))?;
    let parts = [
        ("[vvar]", range.start..range.start + PAGE, Rights::READ),
        (
            "[vdso]",
            range.start + PAGE..range.end,
            Rights::READ | Rights::EXECUTE,
        ),
    ];
    for (name, part, rights) in parts {
        let (offset, mapping) = (
            part.start - range.start,
            Mapping::new(object.clone(), false, rights, Some(Rc::new(name))),
        );
        memory.map(Area {
            mapping: Some(mapping),
            offset,
            ..Area::anonymous(part, rights)
        })?;
    }
    Ok(range.start + PAGE)
}
