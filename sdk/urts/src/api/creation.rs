//! Creating and destroying enclaves, as `sgx_urts.h` does it.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::atomic::Ordering;

use motte_abi::call::Status;

use super::buffer::ANY_BUFFER;
use crate::enclave::{Enclave, Options};
use crate::error::{Error, Result, tell};
use crate::identity::{KssConfig, MiscAttributes};
use crate::{registry, switchless::Switchless};

// Bits of `ex_features`, and indices into `ex_features_p`.
const ENCRYPTED: usize = 0;
const SWITCHLESS: usize = 1;
const KSS: usize = 2;

type Features = [*const c_void; 32];

/// The arguments that all ways of creating an enclave share.
struct Creation<'a> {
    debug: c_int,
    id: Option<&'a mut u64>,
    attributes: Option<&'a mut MiscAttributes>,
    enabled: u32,
    features: Option<&'a Features>,
}

impl Creation<'_> {
    /// `name` is for messages. Each feature's pointer is null or points to its settings.
    unsafe fn run(self, name: &Path, image: &[u8]) -> Result<()> {
        let features = self.features.copied().unwrap_or([ptr::null(); 32]);
        let agrees = |bit: usize| (self.enabled >> bit & 1 == 0) == features[bit].is_null();
        let (Some(id), true) = (self.id, self.enabled >> KSS <= 1 && (0..32).all(agrees)) else {
            let cause = "enclave_id is NULL, or ex_features and ex_features_p disagree";
            return Err(Error::new(Status::INVALID_PARAMETER, cause));
        };
        if !features[ENCRYPTED].is_null() {
            return Err(Error::new(
                Status::PCL_NOT_ENCRYPTED,
                "Motte loads no encrypted enclaves",
            ));
        }
        // SAFETY: the caller's promise.
        let kss = unsafe { features[KSS].cast::<KssConfig>().as_ref() }.copied();
        let enclave = Enclave::load(
            name,
            image,
            &Options {
                debug: self.debug != 0,
                kss,
            },
        )?;
        let attributes = enclave.identity.misc_attributes();
        ANY_BUFFER.fetch_or(enclave.memory.has_buffer(), Ordering::Relaxed);
        let new = registry::insert(enclave).ok_or_else(|| {
            Error::new(Status::OUT_OF_MEMORY, "the process has too many enclaves")
        })?;
        if !features[SWITCHLESS].is_null() {
            // SAFETY: the caller's promise.
            let workers = unsafe { Switchless::create(new, features[SWITCHLESS]) }
                .inspect_err(|_| _ = sgx_destroy_enclave(new))?;
            if let Some(enclave) = registry::get(new) {
                enclave.end_short_cut();
                let _ = enclave.switchless.set(workers);
            }
        }
        *id = new;
        if let Some(target) = self.attributes {
            *target = attributes;
        }
        Ok(())
    }
}

fn conclude(name: &Path, result: Result<()>) -> Status {
    let Err(error) = result else {
        return Status::SUCCESS;
    };
    tell(format_args!(
        "cannot load {}: {}",
        name.display(),
        error.message
    ));
    error.status
}

fn read_file(path: &Path) -> std::io::Result<Vec<u8>> {
    if !path.metadata()?.is_file() {
        return Err(std::io::Error::other("not a regular file"));
    }
    std::fs::read(path)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sgx_create_enclave(
    file: *const c_char,
    debug: c_int,
    token: *mut c_void,
    token_updated: Option<&mut c_int>,
    id: Option<&mut u64>,
    attributes: Option<&mut MiscAttributes>,
) -> Status {
    // SAFETY: the same contract.
    unsafe { sgx_create_enclave_ex(file, debug, token, token_updated, id, attributes, 0, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sgx_create_enclave_ex(
    file: *const c_char,
    debug: c_int,
    _token: *mut c_void,
    token_updated: Option<&mut c_int>,
    id: Option<&mut u64>,
    attributes: Option<&mut MiscAttributes>,
    enabled: u32,
    features: Option<&Features>,
) -> Status {
    if file.is_null() {
        return Status::INVALID_PARAMETER;
    }
    if let Some(updated) = token_updated {
        *updated = 0;
    }
    // SAFETY: the name is a C string.
    let path = Path::new(OsStr::from_bytes(
        unsafe { CStr::from_ptr(file) }.to_bytes(),
    ));
    let image = read_file(path).map_err(|error| Error::new(Status::ENCLAVE_FILE_ACCESS, error));
    let creation = Creation {
        debug,
        id,
        attributes,
        enabled,
        features,
    };
    // SAFETY: the header asks this of the caller.
    conclude(
        path,
        image.and_then(|image| unsafe { creation.run(path, &image) }),
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sgx_create_enclave_from_buffer_ex(
    image: *const u8,
    size: usize,
    debug: c_int,
    id: Option<&mut u64>,
    attributes: Option<&mut MiscAttributes>,
    enabled: u32,
    features: Option<&Features>,
) -> Status {
    if image.is_null() || size == 0 {
        return Status::INVALID_PARAMETER;
    }
    let name = Path::new("an enclave in memory");
    let creation = Creation {
        debug,
        id,
        attributes,
        enabled,
        features,
    };
    // SAFETY: the header asks this of the caller.
    conclude(name, unsafe {
        creation.run(name, std::slice::from_raw_parts(image, size))
    })
}

#[unsafe(no_mangle)]
extern "C" fn sgx_destroy_enclave(id: u64) -> Status {
    let Some(enclave) = registry::get(id).filter(|enclave| enclave.begin_destruction()) else {
        return Status::INVALID_ENCLAVE_ID;
    };
    enclave.shut_down();
    enclave.close();
    Status::SUCCESS
}
