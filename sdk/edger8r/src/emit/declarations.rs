//! The text of C declarations, which headers and sources share.

use super::{Side, Unit};
use crate::ast::{Field, Function, Type};

pub fn declare(ty: &Type, name: &str) -> String {
    let ty = ty.to_string();
    let space = if ty.ends_with('*') { "" } else { " " };
    format!("{ty}{space}{name}")
}

pub fn brackets(dimensions: &[u64]) -> String {
    let bracket = |length| format!("[{length}]");
    dimensions.iter().map(bracket).collect()
}

pub fn declare_field(field: &Field, name: &str) -> String {
    declare(&field.ty, name) + &brackets(&field.dimensions)
}

pub fn parameter_list(parameters: impl Iterator<Item = String>) -> String {
    let list = parameters.collect::<Vec<_>>().join(", ");
    if list.is_empty() { "void".into() } else { list }
}

/// The prototype of the function that stands in for one on the other side.
pub fn proxy_prototype(
    unit: &Unit,
    function: &Function,
    [eid, retval]: [&str; 2],
    parameters: impl Iterator<Item = String>,
) -> String {
    let is_ecall = function.side == Side::Trusted;
    let eid = is_ecall.then(|| format!("sgx_enclave_id_t {eid}"));
    let result = &function.result;
    let retval = (!result.is_void()).then(|| declare(result, &format!("*{retval}")));
    let prefix = match is_ecall && unit.use_prefix {
        true => format!("{}_", unit.enclave),
        false => String::new(),
    };
    let list = parameter_list(eid.into_iter().chain(retval).chain(parameters));
    format!("sgx_status_t {prefix}{}({list})", function.name)
}
