//! The runner's stdin, stdout and stderr.
//!
//! If its terminal is raw, they are a terminal of the kernel's. Otherwise each looks like a pipe, or
//! like a terminal whose settings cannot be changed.

use alloc::boxed::Box;
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, OnceCell, RefCell};
use core::net::SocketAddr;

use libos_abi::request::Startup;
use libos_core::{OutOfMemory, Volatile, kernel_local};
use libos_host::{Channel, Endpoint};
use libos_memory::{AddressSpace, Buffer, ByteQueue};
use libos_task::{Errno, Events, Result, WaitQueue, ensure};
use libos_vfs::{Attributes, Content, File, Inode, Kind, OpenFile, OpenFlags};
use linux_raw_sys::ioctl::{FIONREAD, TCGETS, TIOCGWINSZ};

use super::Opener;
use crate::process::{Descriptor, Process, Status};
use crate::signal::Signal;
use crate::start::{end, is_application, passes_stream};
use crate::terminal::{Terminal, Termios, Window};

const PIPE_BUF: usize = 4096;

kernel_local! {
    static CONSOLE: OnceCell<Rc<Terminal>> = OnceCell::new();
}

pub fn resize(rows: u16, columns: u16) {
    if let Some(console) = CONSOLE.get() {
        console.resize(Window::new(rows, columns));
    }
}

/// For the enclave's end: waits until the host has taken all that was written to the terminal.
pub fn drain() {
    while CONSOLE
        .get()
        .is_some_and(|console| console.has_unsent_output())
    {
        libos_host::poll(libos_task::clock::NEVER);
    }
}

#[derive(Clone, Copy)]
struct Pending {
    count: u32,
    events: Events,
}

struct Stream {
    channel: Channel,
    is_input: bool,
    /// If the host's is a terminal.
    window: Option<Window>,
    received: RefCell<ByteQueue>,
    /// What the host has said is readable. It keeps the data until a read names an amount.
    pending: Cell<Option<Pending>>,
    has_ended: Cell<bool>,
    error: Cell<Option<Errno>>,
    queue: WaitQueue,
}

impl Endpoint for Stream {
    fn received(
        self: Rc<Self>,
        data: Volatile,
        _sender: Option<SocketAddr>,
    ) -> core::result::Result<(), OutOfMemory> {
        let mut received = self.received.borrow_mut();
        let length = received.len();
        received
            .push(&mut Buffer::source(data), usize::MAX)
            .map_err(|_| received.truncate(length))
            .or(Err(OutOfMemory))?;
        self.pending.set(None);
        self.has_ended.set(data.is_empty());
        self.queue.wake(Events::READABLE);
        Ok(())
    }

    fn readable(self: Rc<Self>, count: u32, has_hung_up: bool) {
        let events = match has_hung_up {
            true => Events::READABLE | Events::HANGUP,
            false => Events::READABLE,
        };
        self.pending.set(Some(Pending { count, events }));
        self.queue.wake(events);
    }

    fn writable(self: Rc<Self>) {
        self.queue.wake(Events::WRITABLE);
    }

    fn failed(self: Rc<Self>, error: Errno) {
        self.error.set(Some(error));
        self.queue.wake(Events::all());
    }
}

struct StreamFile(Rc<Stream>);

impl File for StreamFile {
    fn read(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        let (stream, mut received) = (&self.0, self.0.received.borrow_mut());
        ensure(stream.is_input, Errno::EBADF)?;
        if !received.is_empty() || buffer.remaining() == 0 {
            return received.pop(buffer, usize::MAX);
        }
        stream.error.get().map_or(Ok(()), Err)?;
        // A terminal goes on after Ctrl-D.
        if stream
            .has_ended
            .replace(stream.has_ended.get() && stream.window.is_none())
        {
            return Ok(());
        }
        // No more than is wanted, since the rest may be for whoever reads the host's stdin next.
        stream.channel.request(buffer.remaining());
        Err(Errno::EAGAIN)
    }

    fn write(&self, _open: &OpenFile, _offset: u64, buffer: &mut Buffer) -> Result {
        ensure(!self.0.is_input, Errno::EBADF)?;
        match self.0.error.get() {
            // With an error or SIGPIPE, the host could end one process of its choice.
            Some(Errno::EPIPE) if is_application() => end(Status::Killed(Signal::PIPE)),
            Some(_) if is_application() => {
                buffer.skip(usize::MAX);
                return Ok(());
            }
            error => error.map_or(Ok(()), Err)?,
        }
        // As in a pipe, a short write is never split.
        ensure(
            self.0.channel.room() >= buffer.remaining().min(PIPE_BUF),
            Errno::EAGAIN,
        )?;
        self.0.channel.send(buffer)?;
        ensure(buffer.remaining() == 0, Errno::EAGAIN)
    }

    fn poll(&self) -> Events {
        let stream = &self.0;
        match stream.is_input {
            false if stream.error.get().is_some() && is_application() => Events::WRITABLE,
            _ if stream.error.get().is_some() => Events::ERROR,
            true if !stream.received.borrow().is_empty() => Events::READABLE,
            true if let Some(pending) = stream.pending.get() => pending.events,
            true if stream.has_ended.get() => Events::READABLE | Events::HANGUP,
            true => {
                stream.channel.watch();
                Events::empty()
            }
            false if stream.channel.room() >= PIPE_BUF => Events::WRITABLE,
            false => Events::empty(),
        }
    }

    fn has_promised_data(&self) -> bool {
        self.0.pending.get().is_some()
    }

    fn wait_queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.queue)
    }

    fn ioctl(&self, request: u32, argument: u64, memory: &AddressSpace) -> Result<usize> {
        match (request, self.0.window) {
            (FIONREAD, _) => {
                let pending = self.0.pending.get().map_or(0, |pending| pending.count);
                memory.write(argument, &(self.0.received.borrow().len() as u32 + pending))
            }
            (TCGETS, Some(_)) => memory.write(argument, &Termios::DEFAULT),
            (TIOCGWINSZ, Some(window)) => memory.write(argument, &window),
            _ => Err(Errno::ENOTTY),
        }
        .map(|()| 0)
    }
}

fn stream_inode(number: u32, window: Option<Window>, owner: &Startup) -> Rc<Inode> {
    let stream = Rc::new_cyclic(|this: &Weak<Stream>| Stream {
        channel: Channel::standard(number, this.clone()),
        is_input: number == 0,
        window,
        received: RefCell::default(),
        pending: Cell::new(None),
        has_ended: Cell::new(false),
        error: Cell::new(None),
        queue: WaitQueue::new(),
    });
    let opener = Opener(Box::new(move || Box::new(StreamFile(stream.clone()))));
    let kind = if window.is_some() {
        Kind::CharacterDevice
    } else {
        Kind::Fifo
    };
    // A process that has changed its user may still open /dev/stderr.
    Inode::unnamed(
        kind,
        Content::Other(Rc::new(opener)),
        Attributes::new(0o666, owner.uid, owner.gid),
    )
}

fn open_null() -> Result<Rc<OpenFile>> {
    let (null, flags) = (
        super::root().lookup(b"dev")?.lookup(b"null")?,
        OpenFlags::READ_WRITE,
    );
    Ok(OpenFile::new(
        null.clone(),
        flags,
        super::open(&null, flags)?,
    ))
}

/// Gives the first process its descriptors 0 to 2, and its controlling terminal.
pub fn open_standard(process: &Process, startup: &Startup) -> Result {
    let window = Window::new((startup.window >> 16) as u16, startup.window as u16);
    let mut console = None;
    if startup.is_interactive != 0 {
        let terminal = Terminal::for_host(window, startup.uid, startup.gid)?;
        terminal.give_to(process);
        console = Some(
            CONSOLE
                .get_or_init(|| terminal)
                .open_slave(OpenFlags::READ_WRITE)?,
        );
    }
    let descriptors = process.descriptors.borrow();
    descriptors.make_room(2)?;
    for number in 0..3 {
        let is_terminal = startup.terminals >> number & 1 != 0;
        let open = match &console {
            _ if !passes_stream(number) => open_null()?,
            Some(console) if is_terminal || number < 2 => console.clone(),
            _ => {
                let (inode, flags) = (
                    stream_inode(number, is_terminal.then_some(window), startup),
                    if number == 0 {
                        OpenFlags::READ_ONLY
                    } else {
                        OpenFlags::WRITE_ONLY
                    },
                );
                OpenFile::new(inode.clone(), flags, super::open(&inode, flags)?)
            }
        };
        descriptors.set(
            number as i32,
            Descriptor {
                open,
                is_cloexec: false,
            },
        );
    }
    Ok(())
}
