//! SGX's architectural structures, as the Intel SDM defines them in volume 3D,
//! "Enclave Access Control and Data Structures".

mod enclave;
mod error;
mod report;
mod sigstruct;
mod ssa;

pub use enclave::*;
pub use error::ErrorCode;
pub use report::*;
pub use sigstruct::*;
pub use ssa::*;

/// A SHA-256 digest, such as MRENCLAVE or MRSIGNER.
pub type Measurement = [u8; 32];
