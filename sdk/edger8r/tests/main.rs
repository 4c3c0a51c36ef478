//! Tests of the command. What the generated code does is tested in `tests/programs/edl`.

mod common;
mod topics {
    mod errors;
    mod files;
    mod imports;
    mod output;
}
