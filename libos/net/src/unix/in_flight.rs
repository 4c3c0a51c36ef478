//! Files that were sent and not yet received.
//!
//! Sockets can hold each other this way, in cycles or in long chains. So a collector finds those that no
//! descriptor leads to any more, and files are closed in a loop, where plain dropping would recurse.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use libos_core::kernel_local;
use libos_memory::frames;
use libos_task::{Errno, Result, ensure};
use libos_vfs::OpenFile;

use super::Unix;

const MAX_IN_FLIGHT: usize = 1 << 16;
/// A collection looks at every file in flight. One is due after a send or close for each so many of them.
const FILES_PER_EVENT: usize = 32;

struct Batch {
    files: Vec<Rc<OpenFile>>,
    next_to_close: Option<Box<Self>>,
}

/// Those of one message.
pub struct Files(Option<Box<Batch>>);

/// A socket that is in flight.
struct Node {
    file: Weak<OpenFile>,
    /// How often it is.
    count: usize,
    /// During a collection, the references to it that do not come from nodes; and then whether it is live.
    outside_references: Cell<usize>,
}

kernel_local! {
    static IN_FLIGHT: Cell<usize> = Cell::new(0);
    /// By the address of the file.
    static NODES: RefCell<BTreeMap<usize, Node>> = RefCell::new(BTreeMap::new());
    static EVENTS: Cell<usize> = Cell::new(0);
    static TO_CLOSE: Cell<Option<Box<Batch>>> = Cell::new(None);
    static IS_CLOSING: Cell<bool> = Cell::new(false);
}

fn key(file: &Rc<OpenFile>) -> usize {
    Rc::as_ptr(file).addr()
}

impl Files {
    pub fn new(files: &[Rc<OpenFile>]) -> Option<Self> {
        if files.is_empty() {
            return None;
        }
        IN_FLIGHT.update(|count| count + files.len());
        for file in files.iter().filter(|file| Unix::of(file).is_some()) {
            let new = || Node {
                file: Rc::downgrade(file),
                count: 0,
                outside_references: Cell::new(0),
            };
            NODES
                .borrow_mut()
                .entry(key(file))
                .or_insert_with(new)
                .count += 1;
        }
        Some(Self(Some(Box::new(Batch {
            files: files.into(),
            next_to_close: None,
        }))))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rc<OpenFile>> {
        self.0.iter().flat_map(|batch| &batch.files)
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        let Some(mut batch) = self.0.take() else {
            return;
        };
        IN_FLIGHT.update(|count| count - batch.files.len());
        for file in &batch.files {
            let mut nodes = NODES.borrow_mut();
            if let Some(node) = nodes.get_mut(&key(file)) {
                node.count -= 1;
                if node.count == 0 {
                    nodes.remove(&key(file));
                }
            }
        }
        batch.next_to_close = TO_CLOSE.take();
        TO_CLOSE.set(Some(batch));
        closing_afterwards(|| {});
    }
}

/// Closes the files that `work` drops, and those that they hold, unless a caller further up will.
fn closing_afterwards(work: impl FnOnce()) {
    let is_nested = IS_CLOSING.replace(true);
    work();
    if !is_nested {
        while let Some(mut batch) = TO_CLOSE.take() {
            TO_CLOSE.set(batch.next_to_close.take());
        }
        IS_CLOSING.set(false);
    }
}

/// Visits the socket and, if it is a listener, the connections that wait in it.
fn for_each_socket(file: &Weak<OpenFile>, mut visit: impl FnMut(&Unix)) {
    if let Some(socket) = file.upgrade().as_deref().and_then(Unix::of) {
        visit(socket);
        socket
            .connections
            .borrow()
            .iter()
            .for_each(|connection| visit(connection));
    }
}

impl Node {
    fn for_each_held<'a>(&self, nodes: &'a BTreeMap<usize, Self>, mut visit: impl FnMut(&'a Self)) {
        for_each_socket(&self.file, |socket| {
            let queue = socket.received.borrow();
            let files = queue
                .messages
                .iter()
                .flat_map(|message| &message.details.files)
                .flat_map(Files::iter);
            files
                .filter_map(|file| nodes.get(&key(file)))
                .for_each(&mut visit);
        });
    }
}

/// A node is live if anything but a node's queue refers to it, or a live node's queue does.
fn find_garbage() -> Result<Vec<Weak<OpenFile>>> {
    let nodes = NODES.borrow();
    frames::reserve(2 * nodes.len() * size_of::<usize>())?;
    nodes
        .values()
        .for_each(|node| node.outside_references.set(node.file.strong_count()));
    for node in nodes.values() {
        node.for_each_held(&nodes, |held| {
            held.outside_references.update(|count| count - 1)
        });
    }
    let (mut live, mut garbage) = (
        Vec::with_capacity(nodes.len()),
        Vec::with_capacity(nodes.len()),
    );
    live.extend(
        nodes
            .values()
            .filter(|node| node.outside_references.get() > 0),
    );
    while let Some(node) = live.pop() {
        node.for_each_held(&nodes, |held| {
            if held.outside_references.replace(1) == 0 {
                live.push(held);
            }
        });
    }
    garbage.extend(
        nodes
            .values()
            .filter(|node| node.outside_references.get() == 0)
            .map(|node| node.file.clone()),
    );
    Ok(garbage)
}

fn collect() {
    EVENTS.set(0);
    closing_afterwards(|| {
        for file in find_garbage().unwrap_or_default() {
            for_each_socket(&file, Unix::discard_messages);
        }
    });
}

/// The caller holds no borrow of any socket.
pub fn collect_if_due() {
    EVENTS.update(|events| events + 1);
    if !NODES.borrow().is_empty()
        && !IS_CLOSING.get()
        && EVENTS.get() >= IN_FLIGHT.get() / FILES_PER_EVENT
    {
        collect();
    }
}

/// For `count` more files. The caller holds no borrow of any socket.
pub fn make_room(count: usize) -> Result {
    let fits = || IN_FLIGHT.get() + count <= MAX_IN_FLIGHT;
    if fits() {
        collect_if_due()
    } else {
        collect()
    }
    ensure(fits(), Errno::ETOOMANYREFS)
}
