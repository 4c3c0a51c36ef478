//! Loads and calls an enclave that was built with `motte-enclave`.
//!
//! Wrap an [`Enclave`] in the client that [`motte_calls::interface!`] declares.

mod call;

use std::ffi::{CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

use motte_calls::Channel;
pub use motte_calls::Status;

unsafe extern "C" {
    fn sgx_create_enclave(
        path: *const c_char,
        debug: i32,
        token: *mut c_void,
        token_updated: *mut i32,
        id: &mut u64,
        attributes: *mut c_void,
    ) -> u32;
    fn sgx_create_enclave_from_buffer_ex(
        file: *mut u8,
        size: usize,
        debug: i32,
        id: &mut u64,
        attributes: *mut c_void,
        features: u32,
        feature_settings: *const c_void,
    ) -> u32;
    fn sgx_destroy_enclave(id: u64) -> u32;
}

/// The signed enclave that `motte_build` made from the package `$name`, as `&'static [u8]`.
#[macro_export]
macro_rules! include_enclave {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".signed.so"))
    };
}

/// Whether the host may look inside. Reports and sealing keys tell the two apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launch {
    Production = 0,
    /// Protects nothing, and shows panics and crashes.
    Debug = 1,
}

type Serve = dyn Fn(&[u8]) -> Result<Vec<u8>, Status> + Send + Sync;

/// A running enclave, which is destroyed on drop. As many threads as its `TCSNum` can call it at
/// once.
pub struct Enclave {
    id: u64,
    serve: Box<Serve>,
}

impl Enclave {
    /// Starts the signed enclave in the file `path`.
    pub fn open(path: impl AsRef<Path>, launch: Launch) -> Result<Self, Status> {
        let path = CString::new(path.as_ref().as_os_str().as_bytes());
        let path = path.map_err(|_| Status::ENCLAVE_FILE_ACCESS)?;
        // SAFETY: the path is a C string, and the other pointers may be null.
        Self::create(|id| unsafe {
            sgx_create_enclave(
                path.as_ptr(),
                launch as i32,
                null_mut(),
                null_mut(),
                id,
                null_mut(),
            )
        })
    }

    /// Starts a signed enclave, such as the one from [`include_enclave!`].
    pub fn load(file: &[u8], launch: Launch) -> Result<Self, Status> {
        let (start, size) = (file.as_ptr().cast_mut(), file.len());
        // SAFETY: Motte's runtime only reads the file, and the other pointers may be null.
        Self::create(|id| unsafe {
            sgx_create_enclave_from_buffer_ex(start, size, launch as i32, id, null_mut(), 0, null())
        })
    }

    fn create(create: impl FnOnce(&mut u64) -> u32) -> Result<Self, Status> {
        let mut id = 0;
        Status::check(create(&mut id))?;
        let serve = Box::new(|_: &[u8]| Err(Status::INVALID_FUNCTION));
        Ok(Self { id, serve })
    }

    /// Answers the enclave's calls to its host, as in `.serving(|request| Console.serve(request))`.
    /// `serve` runs on the thread that called the enclave.
    #[must_use]
    pub fn serving(
        mut self,
        serve: impl Fn(&[u8]) -> Result<Vec<u8>, Status> + Send + Sync + 'static,
    ) -> Self {
        self.serve = Box::new(serve);
        self
    }

    /// The `sgx_enclave_id_t`, for the SDK's C functions.
    pub fn id(&self) -> u64 {
        self.id
    }
}

impl Channel for Enclave {
    fn call(&self, request: &[u8]) -> Result<Vec<u8>, Status> {
        call::ecall(self, request)
    }
}

impl Drop for Enclave {
    fn drop(&mut self) {
        // SAFETY: no call borrows the enclave. This fails only if it is already gone.
        unsafe { sgx_destroy_enclave(self.id) };
    }
}
