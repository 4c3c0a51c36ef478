//! The C expressions that describe a pointer's target.

use crate::ast::{Alias, Amount, Base, Definition, Extent, Field, Tag, Target};
use crate::interface::Interface;

pub fn flags(target: &Target) -> String {
    let flags = [
        (target.copy_in, "MOTTE_EDGE_IN"),
        (target.copy_out, "MOTTE_EDGE_OUT"),
        (target.extent == Extent::String, "MOTTE_EDGE_STRING"),
        (target.extent == Extent::WideString, "MOTTE_EDGE_WSTRING"),
    ];
    let set = flags.iter().filter(|flag| flag.0).map(|flag| flag.1);
    set.collect::<Vec<_>>().join(" | ")
}

/// The size in bytes of a target that is not a string. `scope` goes before a sibling's name.
pub fn target_size(
    interface: &Interface,
    field: &Field,
    siblings: &[Field],
    scope: &str,
) -> Option<String> {
    let Extent::Elements { size, count } = &field.target.as_ref()?.extent else {
        return None;
    };
    let amount = |amount: &Amount| match amount {
        Amount::Constant(value) => format!("{value}u"),
        Amount::Name(name) if siblings.iter().any(|sibling| sibling.name == *name) => {
            format!("(size_t){scope}{name}")
        }
        Amount::Name(constant) => format!("(size_t)({constant})"),
    };
    let element = field.element().writable();
    let element_size = match field.alias {
        Some(Alias::Pointer) => format!("sizeof(*({element})0)"),
        _ => format!("sizeof({element})"),
    };
    let count = match field.dimensions.is_empty() {
        true => count.clone(),
        false => Some(Amount::Constant(field.dimensions.iter().product())),
    };
    let mut bytes = size.as_ref().map_or(element_size.clone(), amount);
    if let Some(count) = &count {
        bytes = format!("motte_edge_product({}, {bytes})", amount(count));
    }
    // Other types may be a header that data of any length follows.
    let is_indivisible = element.is_pointer()
        || matches!(element.base, Base::Integer(_) | Base::Float(_))
        || interface.is_deep(&element);
    if size.is_some() && is_indivisible {
        bytes = format!("motte_edge_whole({bytes}, {element_size})");
    }
    Some(bytes)
}

/// The structure whose layout guides the copy of a field's target, or else of the field itself.
pub fn structure<'a>(interface: &'a Interface, field: &Field) -> Option<&'a Definition> {
    let ty = match field.target {
        Some(_) => field.element(),
        None => field.ty.clone(),
    };
    let definition = interface.definition(&ty)?;
    // With `size`, what looks like padding may be data that follows a header.
    let extent = field.target.as_ref().map(|target| &target.extent);
    let is_bytes = matches!(extent, Some(Extent::Elements { size: Some(_), .. }));
    (definition.tag == Tag::Struct && (!is_bytes || interface.is_deep(&ty))).then_some(definition)
}

pub fn layout(interface: &Interface, field: &Field) -> String {
    match structure(interface, field) {
        Some(definition) => format!("&motte_layouts.struct_{}", definition.name),
        None => "NULL".into(),
    }
}
