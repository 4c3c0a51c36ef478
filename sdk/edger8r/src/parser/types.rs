//! C's types and declarators, as far as EDL has them.

use super::Parser;
use crate::ast::{Base, Field, Tag, Type};
use crate::error::Result;
use crate::lexer::Token;

const ARITHMETIC_WORDS: &[&str] = &[
    "signed", "unsigned", "short", "long", "char", "int", "float", "double",
];

const INTEGER_TYPEDEFS: &[&str] = &[
    "int8_t", "int16_t", "int32_t", "int64_t", "uint8_t", "uint16_t", "uint32_t", "uint64_t",
    "size_t", "wchar_t",
];

pub fn is_type_keyword(word: &str) -> bool {
    ARITHMETIC_WORDS.contains(&word)
        || INTEGER_TYPEDEFS.contains(&word)
        || ["void", "const", "volatile", "struct", "union", "enum"].contains(&word)
}

impl Parser<'_> {
    pub(super) fn tag(&mut self) -> Option<Tag> {
        [Tag::Struct, Tag::Union, Tag::Enum]
            .into_iter()
            .find(|tag| self.accept(&tag.to_string()))
    }

    pub(super) fn ty(&mut self) -> Result<Type> {
        let const_before = self.accept("const");
        let base = self.base_type()?;
        let is_const = self.accept("const") || const_before;
        let mut pointers = Vec::new();
        while self.accept("*") {
            pointers.push(self.accept("const"));
            self.check_nesting(pointers.len())?;
        }
        Ok(Type {
            base,
            is_const,
            pointers,
        })
    }

    /// A type, a name and any dimensions.
    pub(super) fn field(&mut self, what: &str) -> Result<Field> {
        let ty = self.ty()?;
        let name = self.name(what)?;
        if ty.is_void() {
            return self.here().fail(format!("`{name}` has the type void"));
        }
        let mut dimensions = Vec::new();
        while self.accept("[") {
            let at = self.here();
            let length = if self.is_next("]") { 0 } else { self.size()? };
            if length == 0 {
                return at.fail(format!(
                    "the array `{name}` needs a length; for one that varies, use a pointer with `count`"
                ));
            }
            self.expect("]")?;
            dimensions.push(length);
            self.check_nesting(dimensions.len())?;
        }
        let elements = (dimensions.iter()).try_fold(1, |total: i64, &length| {
            total.checked_mul(length.try_into().ok()?)
        });
        if elements.is_none() {
            return self.here().fail(format!("the array `{name}` is too large"));
        }
        Ok(Field {
            name,
            ty,
            dimensions,
            alias: None,
            target: None,
        })
    }

    fn base_type(&mut self) -> Result<Base> {
        if let Some(tag) = self.tag() {
            return Ok(Base::Tagged(tag, self.name("the type's name")?));
        }
        if self.accept("void") {
            return Ok(Base::Void);
        }
        match self.peek() {
            Token::Word(word) if ARITHMETIC_WORDS.contains(&word) => self.arithmetic_type(),
            Token::Word(word) if INTEGER_TYPEDEFS.contains(&word) => {
                self.next += 1;
                Ok(Base::Integer(word.to_owned()))
            }
            _ => self.name("a type").map(Base::Named),
        }
    }

    fn arithmetic_type(&mut self) -> Result<Base> {
        let at = self.here();
        let mut words = Vec::new();
        while let Some(word) = ARITHMETIC_WORDS.iter().position(|word| self.accept(word)) {
            words.push(word);
        }
        // C allows these words in any order.
        words.sort_unstable();
        let words: Vec<&str> = words.iter().map(|&word| ARITHMETIC_WORDS[word]).collect();
        let text = words.join(" ");
        if let ["float" | "double"] | ["long", "double"] = words[..] {
            return Ok(Base::Float(text));
        }
        let (["signed" | "unsigned", width @ ..] | width) = &words[..];
        match width {
            [] | ["char" | "short" | "int" | "long"] => Ok(Base::Integer(text)),
            ["short" | "long", "int"] | ["long", "long"] | ["long", "long", "int"] => {
                Ok(Base::Integer(text))
            }
            _ => at.fail(format!("`{text}` is not a type")),
        }
    }
}
