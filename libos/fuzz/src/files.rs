//! The host's files, for a program that is not built into an application.

use libos_abi::request::{DirectoryEntry, FileStatus, Request};
use zerocopy::IntoBytes;

use crate::liar::{Liar, Subject};
use crate::program::{Node, PROGRAM_PATH};

/// A node's handle is its index. The error is Linux's number.
pub fn serve(
    nodes: &[Node],
    liar: &mut Liar,
    request: Request,
    [handle, first, second]: [u64; 3],
    name: &[u8],
) -> Result<Vec<u8>, i32> {
    let mut node = nodes.get(handle as usize).ok_or(libc::ESTALE)?;
    let children = nodes.iter().zip(0..).skip(1).filter_map(|(child, handle)| {
        let (parent, name) = child.path.rsplit_once('/')?;
        (parent == node.path).then_some((name.as_bytes(), handle, child))
    });
    let mut reply = match request {
        Request::Lookup => {
            let mut candidates = children.chain([(&b""[..], handle, node)]);
            let (_, handle, found) = candidates.find(|it| it.0 == name).ok_or(libc::ENOENT)?;
            node = found;
            let status = FileStatus {
                handle,
                inode: handle + 1,
                size: node.content.len() as u64,
                mode: node.mode,
                links: 1,
                ..FileStatus::default()
            };
            status.as_bytes().into()
        }
        Request::List => {
            let entries = children.skip(first as usize).map(|(name, handle, child)| {
                let entry = DirectoryEntry {
                    inode: handle + 1,
                    mode: child.mode & libc::S_IFMT,
                    name_length: name.len() as u32,
                };
                [entry.as_bytes(), name].concat()
            });
            entries.collect::<Vec<_>>().concat()
        }
        Request::Read => {
            let rest = node.content.get(first as usize..).unwrap_or_default();
            rest[..rest.len().min(second as usize)].into()
        }
        _ => node.content.clone(),
    };
    // Nothing vouches for these files, and a program that was changed would report anything.
    if node.path != PROGRAM_PATH && liar.lies(Subject::Files) {
        let length = liar.length(2 * reply.len() + 1);
        match liar.random.u32(..6) {
            0 => reply.resize(length, liar.one_of([0, b'/', b'.', b'a'])),
            1 if request == Request::List => reply = reply.repeat(liar.length(3000)),
            _ => (0..liar.random.u32(1..4)).for_each(|_| liar.spoil(&mut reply)),
        }
    }
    Ok(reply)
}
