//! The limits past which input is refused. `docs/edl.md` lists them.

/// Bytes in one file, before and after preprocessing.
pub const FILE_SIZE: usize = 4 << 20;
/// Depth of imports, of structures within structures, of parentheses, pointers and dimensions.
pub const NESTING: usize = 64;
/// Files in one interface.
pub const FILES: usize = 256;
/// ECALLs and OCALLs together. The table of allowed calls grows with the square of this.
pub const FUNCTIONS: usize = 4096;
/// Parameters of one function, or members of one structure.
pub const FIELDS: usize = 1024;
/// Characters in a name, a number or a string.
pub const TOKEN_LENGTH: usize = 1024;
/// What the C preprocessor may use on one file.
pub const PREPROCESSOR_SECONDS: u32 = 5;
pub const PREPROCESSOR_KIB: u32 = 512 << 10;
