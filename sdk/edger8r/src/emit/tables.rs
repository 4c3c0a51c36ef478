//! The tables through which the runtimes find bridges. Their shapes are those of Intel's SDK.

use std::collections::HashSet;

use super::calls::bridge_name;
use super::{Side, Unit};
use crate::ast::Function;

pub fn tables(code: &mut String, unit: &Unit) {
    let of = |side| -> Vec<&Function> {
        let functions = unit.interface.functions_of(side);
        functions.map(|function| &function.item).collect()
    };
    let (ecalls, ocalls) = (of(Side::Trusted), of(Side::Untrusted));
    match unit.side {
        Side::Trusted => {
            ecall_table(code, &ecalls);
            allow_table(code, &ecalls, &ocalls);
        }
        Side::Untrusted => ocall_table(code, &ocalls),
    }
}

fn ecall_table(code: &mut String, ecalls: &[&Function]) {
    let count = ecalls.len();
    emit!(
        code,
        "\nSGX_EXTERNC const struct motte_ecall_table {{\n    size_t motte_count;"
    );
    emit!(
        code,
        "    struct {{\n        sgx_status_t (*motte_bridge)(void *);"
    );
    emit!(
        code,
        "        uint8_t motte_is_private, motte_is_switchless;"
    );
    emit!(
        code,
        "    }} motte_ecalls[{count}];\n}} g_ecall_table = {{{count}, {{"
    );
    for ecall in ecalls {
        let (private, switchless) = (u8::from(!ecall.public), u8::from(ecall.switchless));
        emit!(
            code,
            "    {{{}, {private}, {switchless}}},",
            bridge_name(ecall)
        );
    }
    emit!(code, "}}}};");
}

fn allow_table(code: &mut String, ecalls: &[&Function], ocalls: &[&Function]) {
    let (rows, columns) = (ocalls.len(), ecalls.len());
    emit!(
        code,
        "\n/* For each OCALL, the ECALLs that the host may make during it. */"
    );
    emit!(
        code,
        "SGX_EXTERNC const struct motte_allow_table {{\n    size_t motte_count;"
    );
    if ocalls.is_empty() {
        emit!(code, "}} g_dyn_entry_table = {{0}};");
        return;
    }
    emit!(code, "    uint8_t motte_allowed[{rows}][{columns}];");
    emit!(code, "}} g_dyn_entry_table = {{{rows}, {{");
    for ocall in ocalls {
        let allowed: HashSet<&String> = ocall.allow.iter().collect();
        let cell = |ecall: &&Function| {
            if allowed.contains(&ecall.name) {
                "1"
            } else {
                "0"
            }
        };
        let row = match allowed.is_empty() {
            true => "0".into(),
            false => ecalls.iter().map(cell).collect::<Vec<_>>().join(", "),
        };
        emit!(code, "    {{{row}}}, /* {} */", ocall.name);
    }
    emit!(code, "}}}};");
}

fn ocall_table(code: &mut String, ocalls: &[&Function]) {
    let count = ocalls.len();
    emit!(code, "\nstatic const struct {{\n    size_t motte_count;");
    emit!(
        code,
        "    sgx_status_t (*motte_bridges[{}])(void *);",
        count.max(1)
    );
    emit!(code, "}} motte_ocall_table = {{{count}, {{");
    for ocall in ocalls {
        emit!(code, "    {},", bridge_name(ocall));
    }
    if ocalls.is_empty() {
        emit!(code, "    NULL");
    }
    emit!(code, "}}}};");
}
