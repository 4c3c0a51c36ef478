//! Linux's error numbers.

use core::fmt;

use libos_core::OutOfMemory;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(u32);

pub type Result<T = ()> = core::result::Result<T, Errno>;

#[inline(always)]
pub fn ensure(condition: bool, error: Errno) -> Result {
    if condition { Ok(()) } else { Err(error) }
}

macro_rules! errors {
    ($($name:ident)*) => {
        impl Errno {
            $(pub const $name: Self = Self(linux_raw_sys::errno::$name);)*
        }

        const NAMES: &[(Errno, &str)] = &[$((Errno::$name, stringify!($name))),*];
    };
}

errors! {
    EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT EBUSY EEXIST
    EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG ENOSPC ESPIPE EROFS EMLINK EPIPE
    EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY ELOOP ENOMSG EIDRM ENODATA EBADMSG EOVERFLOW
    ELIBBAD ENOTSOCK EDESTADDRREQ EMSGSIZE EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP
    EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH ECONNABORTED ECONNRESET ENOBUFS EISCONN
    ENOTCONN ETOOMANYREFS ETIMEDOUT ECONNREFUSED EHOSTUNREACH EALREADY EINPROGRESS ESTALE EDQUOT ECANCELED
}

/// These never reach a process.
impl Errno {
    /// The task waits, and the call will start again.
    pub const BLOCKED: Self = Self(512);
    /// A signal has ended the wait. After a handler with SA_RESTART, the call starts again.
    pub const ERESTARTSYS: Self = Self(513);
    /// The same, but the call fails with EINTR after any handler.
    pub const ERESTARTNOHAND: Self = Self(514);
    /// The same, but the call starts again after any handler.
    pub const ERESTARTNOINTR: Self = Self(515);

    /// The error in what a system call has returned, if that is one.
    pub fn from_result(result: u64) -> Option<Self> {
        (1..4096)
            .contains(&result.wrapping_neg())
            .then_some(Self(result.wrapping_neg() as u32))
    }

    #[inline]
    pub const fn number(self) -> u32 {
        self.0
    }

    #[inline]
    pub const fn is_internal(self) -> bool {
        self.0 >= Self::BLOCKED.0
    }
}

impl From<OutOfMemory> for Errno {
    fn from(_: OutOfMemory) -> Self {
        Self::ENOMEM
    }
}

impl fmt::Debug for Errno {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let name = NAMES.iter().find(|(error, _)| error == self);
        formatter.write_str(name.map_or("ERESTARTSYS", |(_, name)| name))
    }
}
