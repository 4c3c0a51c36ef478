//! Error codes as the C interface reports them.

/// An errno value or an `sgx_status_t`. The interface mixes the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(pub i32);

pub type Result<T = ()> = core::result::Result<T, Error>;

impl Error {
    pub const EPERM: Self = Self(1);
    pub const ENOENT: Self = Self(2);
    pub const ENOMEM: Self = Self(12);
    pub const EACCES: Self = Self(13);
    pub const EINVAL: Self = Self(22);
    pub const ENAMETOOLONG: Self = Self(36);
    pub const ENOTSUP: Self = Self(95);

    pub const INVALID_PARAMETER: Self = Self(0x0002);
    pub const MAC_MISMATCH: Self = Self(0x3001);
    pub const BAD_STATUS: Self = Self(0x7001);
    pub const NAME_MISMATCH: Self = Self(0x7003);
    pub const NOT_SGX_FILE: Self = Self(0x7004);

    /// Both kinds of code use 0 for success.
    pub fn check(code: i32) -> Result {
        if code == 0 { Ok(()) } else { Err(Self(code)) }
    }
}
