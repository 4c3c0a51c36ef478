//! How the runner wants the first process started.

use alloc::vec::Vec;

use libos_abi::layout::TRANSFER;
use libos_abi::request::{PublishedPort, Request, Startup as Header};
use libos_core::{VolatileMut, host};
use libos_memory::frames;
use libos_task::{Errno, Result, ensure};
use zerocopy::FromBytes;

use crate::call;

pub struct Startup {
    pub header: Header,
    pub groups: Vec<u32>,
    pub ports: Vec<PublishedPort>,
    pub host_name: Vec<u8>,
    pub directory: Vec<u8>,
    pub program: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    pub variables: Vec<Vec<u8>>,
    pub files: Vec<Vec<u8>>,
}

fn take<T: FromBytes>(bytes: &mut &[u8]) -> Result<T> {
    let (value, rest) = T::read_from_prefix(bytes).or(Err(Errno::EIO))?;
    *bytes = rest;
    Ok(value)
}

fn take_string(bytes: &mut &[u8]) -> Result<Vec<u8>> {
    let length = bytes.iter().position(|&byte| byte == 0).ok_or(Errno::EIO)?;
    frames::reserve(length)?;
    let string = bytes[..length].to_vec();
    *bytes = &bytes[length + 1..];
    Ok(string)
}

/// The kernel copies these without reserving more heap.
fn take_name(bytes: &mut &[u8]) -> Result<Vec<u8>> {
    const PATH_MAX: usize = 4096;
    let name = take_string(bytes)?;
    ensure(name.len() < PATH_MAX, Errno::ENAMETOOLONG).map(|()| name)
}

fn take_file(bytes: &mut &[u8]) -> Result<Vec<u8>> {
    let length = take::<u32>(bytes)? as usize;
    let content = bytes.split_off(..length).ok_or(Errno::EIO)?;
    frames::reserve(length)?;
    Ok(content.to_vec())
}

/// Each item takes at least a byte.
fn take_many<T>(
    bytes: &mut &[u8],
    count: u32,
    take: fn(&mut &[u8]) -> Result<T>,
) -> Result<Vec<T>> {
    ensure(count as usize <= bytes.len(), Errno::EIO)?;
    frames::reserve(count as usize * size_of::<T>())?;
    let mut items = Vec::with_capacity(count as usize);
    for _ in 0..count {
        items.push(take(bytes)?);
    }
    Ok(items)
}

impl Startup {
    /// The block may take `size` bytes, and have so many `strings` as arguments, variables and files.
    pub fn fetch(size: usize, strings: usize) -> Result<Self> {
        let mut block = Vec::new();
        loop {
            let start = block.len();
            let length = call(
                Request::Startup,
                [start as u64, 0, 0],
                TRANSFER.len(),
                &[Errno::EIO],
            )?;
            if length == 0 {
                return Self::parse(&block, strings);
            }
            ensure(start + length <= size, Errno::E2BIG)?;
            frames::reserve(2 * (start + length))?;
            block.resize(start + length, 0);
            VolatileMut::from(&mut block[start..]).copy_from(host::bytes(TRANSFER).read_only());
        }
    }

    fn parse(mut block: &[u8], strings: usize) -> Result<Self> {
        let bytes = &mut block;
        let header: Header = take(bytes)?;
        let counts = [header.arguments, header.variables, header.files];
        ensure(
            counts.iter().all(|&count| count as usize <= strings),
            Errno::E2BIG,
        )?;
        Ok(Self {
            header,
            groups: take_many(bytes, header.groups, take)?,
            ports: take_many(bytes, header.ports, take)?,
            host_name: take_name(bytes)?,
            directory: take_name(bytes)?,
            program: take_name(bytes)?,
            arguments: take_many(bytes, header.arguments, take_string)?,
            variables: take_many(bytes, header.variables, take_string)?,
            files: take_many(bytes, header.files, take_file)?,
        })
    }
}
