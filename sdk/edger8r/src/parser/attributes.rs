//! The attributes in square brackets, and the rules for combining them.

use super::Parser;
use crate::ast::{Alias, Amount, Base, Extent, Field, Tag, Target};
use crate::error::{Located, Result};
use crate::lexer::Token;

const FLAGS: &[&str] = &[
    "in",
    "out",
    "user_check",
    "string",
    "wstring",
    "isptr",
    "isary",
    "readonly",
];

#[derive(Default)]
pub struct Attributes<'a> {
    names: Vec<&'a str>,
    size: Option<Amount>,
    count: Option<Amount>,
}

impl<'a> Parser<'a> {
    pub(super) fn attributes(&mut self) -> Result<Attributes<'a>> {
        let mut attributes = Attributes::default();
        if self.accept("[") {
            self.separated(|parser| parser.attribute(&mut attributes))?;
            self.expect("]")?;
        }
        Ok(attributes)
    }

    /// x86-64 Linux has one calling convention, so these attributes change nothing.
    pub(super) fn calling_convention(&mut self) -> Result<()> {
        const KNOWN: [&str; 4] = ["cdecl", "stdcall", "fastcall", "dllimport"];
        if self.accept("[") {
            self.separated(
                |parser| match KNOWN.iter().any(|name| parser.accept(name)) {
                    true => Ok(()),
                    false => parser.unexpected("`cdecl`, `stdcall`, `fastcall` or `dllimport`"),
                },
            )?;
            self.expect("]")?;
        }
        Ok(())
    }

    fn attribute(&mut self, attributes: &mut Attributes<'a>) -> Result<()> {
        let at = self.here();
        let Token::Word(name) = self.peek() else {
            return self.unexpected("an attribute");
        };
        self.next += 1;
        match name {
            _ if attributes.has(name) => return at.fail(format!("`{name}` is given twice")),
            "size" => attributes.size = Some(self.amount()?),
            "count" => attributes.count = Some(self.amount()?),
            "sizefunc" => return at.fail("`sizefunc` is unsafe: pass the size and use `size`"),
            _ if FLAGS.contains(&name) => {}
            _ => return at.fail(format!("unknown attribute `{name}`")),
        }
        attributes.names.push(name);
        Ok(())
    }

    fn amount(&mut self) -> Result<Amount> {
        self.expect("=")?;
        match self.peek() {
            Token::Word(_) => self.name("a name or a number").map(Amount::Name),
            _ => self.size().map(Amount::Constant),
        }
    }
}

impl Attributes<'_> {
    pub fn apply_to_parameter(self, parameter: Located<Field>) -> Result<Field> {
        let mut field = parameter.item;
        if self.has("isptr") {
            field.alias = Some(Alias::Pointer);
        } else if self.has("isary") {
            field.alias = Some(Alias::Array);
        }
        if !field.is_array() {
            field.ty = field.ty.writable();
        }
        if let Some(fault) = self.parameter_fault(&field) {
            let cause = format!("parameter `{}`: {fault}", field.name);
            return parameter.at.fail(cause);
        }
        let (copy_in, copy_out) = (self.has("in"), self.has("out"));
        field.target = (copy_in || copy_out).then(|| self.into_target(copy_in, copy_out));
        Ok(field)
    }

    pub fn apply_to_member(self, member: Located<Field>, owner: Tag) -> Result<Field> {
        let mut field = member.item;
        let is_deep = !self.names.is_empty();
        let fault = if field.ty.is_read_only() {
            "it cannot be const, since calls copy into it"
        } else if !is_deep {
            return Ok(field);
        } else if owner == Tag::Union {
            "a union's members take no attributes"
        } else if self.has_any(FLAGS) {
            "members take only `size` and `count`"
        } else if !field.ty.is_pointer() || field.is_array() {
            "`size` and `count` are for pointers"
        } else if field.element().is_void() && self.size.is_none() {
            "a pointer to void needs `size`"
        } else {
            field.target = Some(self.into_target(true, !field.element().is_read_only()));
            return Ok(field);
        };
        member.at.fail(format!("member `{}`: {fault}", field.name))
    }

    /// The first rule that the parameter breaks.
    fn parameter_fault(&self, field: &Field) -> Option<&'static str> {
        let is_foreign = matches!(field.ty.base, Base::Named(_)) && !field.ty.is_pointer();
        if !field.is_indirect() {
            return (!self.names.is_empty()).then_some(match is_foreign {
                true => "if its type is a pointer or an array, add `isptr` or `isary`",
                false => "only pointers and arrays take attributes",
            });
        }
        let element = field.element();
        let points_to = |names: &[&str]| {
            let is_named = matches!(&element.base, Base::Integer(name) if names.contains(&&**name));
            is_named && !element.is_pointer() && !field.is_array()
        };
        // Intel's tool lets `[out] const void *` through, so applications have it.
        let is_constant = self.has("readonly") || (element.is_read_only() && !element.is_void());
        let copied = self.has_any(&["in", "out"]);
        let sized = self.has_any(&["size", "count"]);
        let string = self.has_any(&["string", "wstring"]);
        let rules = [
            (
                self.has("isptr") && self.has("isary"),
                "`isptr` and `isary` exclude each other",
            ),
            (
                field.alias.is_some() && !(is_foreign && field.dimensions.is_empty()),
                "`isptr` and `isary` are for a type from a header, without `*` or dimensions",
            ),
            (
                self.has("readonly") && !self.has("isptr"),
                "`readonly` needs `isptr`; otherwise write `const`",
            ),
            (
                copied && self.has("user_check"),
                "`user_check` excludes `in` and `out`",
            ),
            (
                !copied && (sized || string),
                "a size or a string needs `in` or `out`",
            ),
            (
                !copied && !self.has("user_check"),
                "a pointer or an array needs `in`, `out` or `user_check`",
            ),
            (
                self.has("out") && is_constant,
                "what is constant cannot be `out`",
            ),
            (string && sized, "a string takes neither `size` nor `count`"),
            (string && !self.has("in"), "a string needs `in`"),
            (
                self.has("string") && !points_to(&["char", "signed char", "unsigned char"]),
                "`string` is for a pointer to char",
            ),
            (
                self.has("wstring") && !points_to(&["wchar_t"]),
                "`wstring` is for a pointer to wchar_t",
            ),
            (
                sized && field.is_array(),
                "an array takes neither `size` nor `count`",
            ),
            (
                copied && field.is_array() && element.is_pointer(),
                "an array of pointers can only be `user_check`",
            ),
            (
                copied && element.is_void() && self.size.is_none(),
                "a pointer to void needs `size`",
            ),
        ];
        rules.into_iter().find(|rule| rule.0).map(|rule| rule.1)
    }

    fn into_target(self, copy_in: bool, copy_out: bool) -> Target {
        let extent = if self.has("string") {
            Extent::String
        } else if self.has("wstring") {
            Extent::WideString
        } else {
            let (size, count) = (self.size, self.count);
            Extent::Elements { size, count }
        };
        Target {
            copy_in,
            copy_out,
            extent,
        }
    }

    fn has(&self, name: &str) -> bool {
        self.names.contains(&name)
    }

    fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.has(name))
    }
}
