//! How much memory and how many threads an enclave starts with, and how far they may grow.

use motte_abi::layout::SMALLEST_STACK;
use motte_image::limits;

use super::{Elements, Result};
use crate::PAGE;

/// Enough for the parameters of most ECALLs.
const INITIAL_HEAP: u64 = 64 << 10;
/// A stack that cannot grow crashes its enclave, so one of this size is whole from the start.
const USUAL_STACK: u64 = 256 << 10;

#[derive(Clone, Copy)]
pub struct Span {
    initial: u64,
    pub max: u64,
}

impl Span {
    /// Only a default can exceed the maximum.
    pub fn deferred(self) -> u64 {
        self.max.saturating_sub(self.initial)
    }
}

/// A number of bytes that makes whole pages.
pub fn size(file: &mut Elements, name: &'static str, min: u64, max: u64) -> Result<Option<u64>> {
    match file.number(name, min..=max)? {
        Some(size) if !size.is_multiple_of(PAGE) => {
            let next = size.next_multiple_of(PAGE);
            let remark = format!("is {size:#x}, not a multiple of {PAGE:#x}; try {next:#x}");
            Err(file.about(name, remark))
        }
        size => Ok(size),
    }
}

/// Checks that the settings which are present do not decrease.
fn ascending(file: &Elements, settings: &[(&str, Option<u64>)]) -> Result<()> {
    let present = settings
        .iter()
        .filter_map(|&(name, value)| Some((name, value?)));
    for ((name, value), (next_name, next)) in present.clone().zip(present.skip(1)) {
        if value > next {
            let remark = format!("({value:#x}) is larger than <{next_name}> ({next:#x})");
            return Err(file.about(name, remark));
        }
    }
    Ok(())
}

pub fn stack(file: &mut Elements) -> Result<Span> {
    let min = size(file, "StackMinSize", SMALLEST_STACK, limits::ENCLAVE_SIZE)?;
    let max = size(file, "StackMaxSize", SMALLEST_STACK, limits::ENCLAVE_SIZE)?;
    let (initial, max) = (min.unwrap_or(USUAL_STACK), max.unwrap_or(USUAL_STACK));
    ascending(file, &[("StackMinSize", min), ("StackMaxSize", Some(max))])?;
    Ok(Span { initial, max })
}

pub fn heap(file: &mut Elements) -> Result<Span> {
    let defaults = Span {
        initial: INITIAL_HEAP,
        max: 16 << 20,
    };
    area(
        file,
        ["HeapMinSize", "HeapInitSize", "HeapMaxSize"],
        defaults,
    )
}

pub fn reserved(file: &mut Elements) -> Result<Span> {
    let names = [
        "ReservedMemMinSize",
        "ReservedMemInitSize",
        "ReservedMemMaxSize",
    ];
    area(file, names, Span { initial: 0, max: 0 })
}

/// Files that give both lower sizes mean the second for machines without SGX2.
fn area(file: &mut Elements, names: [&'static str; 3], defaults: Span) -> Result<Span> {
    let [min, init, max] = names.map(|name| size(file, name, 0, limits::ENCLAVE_SIZE));
    let (min, init, max) = (min?, init?, max?.unwrap_or(defaults.max));
    let [min_name, init_name, max_name] = names;
    ascending(
        file,
        &[(min_name, min), (init_name, init), (max_name, Some(max))],
    )?;
    let initial = min.or(init).unwrap_or(defaults.initial);
    Ok(Span { initial, max })
}

/// Also gives the number to keep free.
pub fn threads(file: &mut Elements) -> Result<(Span, u32)> {
    let initial = file.number("TCSNum", 1..=limits::THREADS)?;
    let named_max = file.number("TCSMaxNum", 1..=limits::THREADS)?;
    let pool = file.number("TCSMinPool", 0..=limits::THREADS)?;
    let max = named_max.or(initial).unwrap_or(1);
    let max_name = named_max.map_or("TCSNum", |_| "TCSMaxNum");
    ascending(file, &[("TCSNum", initial), (max_name, Some(max))])?;
    ascending(file, &[("TCSMinPool", pool), (max_name, Some(max))])?;
    let pool = pool.unwrap_or(0);
    let initial = initial.unwrap_or(1).max(pool);
    Ok((Span { initial, max }, pool as u32))
}
