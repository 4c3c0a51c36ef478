//! A recursive-descent parser. This file has the declarations; the others have their parts.

mod attributes;
mod constants;
mod types;

use std::path::Path;

use crate::ast::{Definition, Field, Function, Import, Include, Module, Side, Tag};
use crate::error::{Located, Location, Result};
use crate::lexer::{self, Token};
use crate::limits;

pub fn parse(path: &Path, text: &str) -> Result<Module> {
    let tokens = lexer::tokenize(path, text)?;
    Parser { tokens, next: 0 }.module()
}

struct Parser<'a> {
    tokens: Vec<Located<Token<'a>>>,
    next: usize,
}

impl<'a> Parser<'a> {
    fn module(&mut self) -> Result<Module> {
        let mut module = Module::default();
        self.expect("enclave")?;
        self.expect("{")?;
        while !self.accept("}") {
            if self.accept("include") {
                module.includes.push(self.include(None)?);
                continue;
            }
            if self.accept("trusted") {
                self.block(Side::Trusted, &mut module)?;
            } else if self.accept("untrusted") {
                self.block(Side::Untrusted, &mut module)?;
            } else if self.is_next("from") {
                module.imports.push(self.located(Self::import)?);
            } else {
                module.definitions.push(self.located(Self::definition)?);
            }
            self.expect(";")?;
        }
        self.accept(";");
        match self.peek() {
            Token::End => Ok(module),
            _ => self.unexpected("the end of the file"),
        }
    }

    fn include(&mut self, side: Option<Side>) -> Result<Include> {
        let header = self.file_name()?;
        self.accept(";");
        Ok(Include { header, side })
    }

    fn import(&mut self) -> Result<Import> {
        self.expect("from")?;
        let file = self.file_name()?;
        self.expect("import")?;
        let names = match self.accept("*") {
            true => None,
            false => Some(self.separated(|parser| parser.name("a function's name or `*`"))?),
        };
        Ok(Import { file, names })
    }

    fn definition(&mut self) -> Result<Definition> {
        let Some(tag) = self.tag() else {
            return self.unexpected(
                "`trusted`, `untrusted`, `include`, `from`, `struct`, `union`, `enum` or `}`",
            );
        };
        let name = match tag == Tag::Enum && self.is_next("{") {
            true => String::new(),
            false => self.name("the type's name")?,
        };
        self.expect("{")?;
        let (mut members, mut enumerators) = (Vec::new(), Vec::new());
        while !self.is_next("}") {
            if tag == Tag::Enum {
                enumerators.push(self.enumerator()?);
            } else {
                members.push(self.located(|parser| parser.member(tag))?);
            }
        }
        if members.is_empty() && enumerators.is_empty() {
            return self.here().fail(format!("this {tag} is empty"));
        }
        self.expect("}")?;
        Ok(Definition {
            tag,
            name,
            members: distinct(members)?,
            enumerators,
        })
    }

    fn enumerator(&mut self) -> Result<(String, Option<String>)> {
        let name = self.name("an enumerator")?;
        let value = match (self.accept("="), self.peek()) {
            (false, _) => None,
            (true, Token::Word(_)) => Some(self.name("a value")?),
            (true, _) => Some(self.constant()?.to_string()),
        };
        if !self.is_next("}") {
            self.expect(",")?;
        }
        Ok((name, value))
    }

    fn member(&mut self, owner: Tag) -> Result<Field> {
        let attributes = self.attributes()?;
        let member = self.located(|parser| parser.field("the member's name"))?;
        self.expect(";")?;
        attributes.apply_to_member(member, owner)
    }

    fn block(&mut self, side: Side, module: &mut Module) -> Result<()> {
        self.expect("{")?;
        while !self.accept("}") {
            if self.accept("include") {
                module.includes.push(self.include(Some(side))?);
            } else {
                let function = self.located(|parser| parser.function(side))?;
                module.functions.push(function);
            }
        }
        Ok(())
    }

    fn function(&mut self, side: Side) -> Result<Function> {
        let is_ocall = side == Side::Untrusted;
        if is_ocall && self.is_next("public") {
            return self.here().fail("only an ECALL can be `public`");
        }
        let public = self.accept("public");
        if is_ocall {
            self.calling_convention()?;
        }
        let mut function = Function {
            side,
            result: self.ty()?.writable(),
            name: self.name("the function's name")?,
            parameters: self.parameters()?,
            public,
            switchless: false,
            propagate_errno: false,
            allow: Vec::new(),
        };
        loop {
            if !is_ocall && (self.is_next("allow") || self.is_next("propagate_errno")) {
                let cause = format!("only an OCALL can have {}", self.peek());
                return self.here().fail(cause);
            } else if self.accept("transition_using_threads") {
                function.switchless = true;
            } else if self.accept("propagate_errno") {
                function.propagate_errno = true;
            } else if self.accept("allow") {
                let names = self.parenthesized(|parser| parser.name("an ECALL's name"))?;
                function.allow.extend(names);
            } else {
                self.expect(";")?;
                return Ok(function);
            }
        }
    }

    fn parameters(&mut self) -> Result<Vec<Field>> {
        let no_parameters = [Token::Symbol("("), Token::Word("void"), Token::Symbol(")")];
        let ahead = self.tokens[self.next..].iter().map(|token| token.item);
        if ahead.take(3).eq(no_parameters) {
            self.next += 3;
            return Ok(Vec::new());
        }
        distinct(self.parenthesized(|parser| parser.located(Self::parameter))?)
    }

    fn parameter(&mut self) -> Result<Field> {
        let attributes = self.attributes()?;
        attributes.apply_to_parameter(self.located(|parser| parser.field("the parameter's name"))?)
    }

    fn file_name(&mut self) -> Result<String> {
        match self.peek() {
            Token::String(name) if !name.trim().is_empty() => {
                self.next += 1;
                Ok(name.trim().to_owned())
            }
            _ => self.unexpected("a file's name in double quotes"),
        }
    }

    fn name(&mut self, what: &str) -> Result<String> {
        match self.peek() {
            Token::Word(name) if !types::is_type_keyword(name) => {
                self.next += 1;
                Ok(name.to_owned())
            }
            _ => self.unexpected(what),
        }
    }

    fn parenthesized<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("(")?;
        if self.accept(")") {
            return Ok(Vec::new());
        }
        let items = self.separated(item)?;
        self.expect(")")?;
        Ok(items)
    }

    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn located<T>(&mut self, item: impl FnOnce(&mut Self) -> Result<T>) -> Result<Located<T>> {
        let at = self.here();
        item(self).map(|item| Located { at, item })
    }

    fn check_nesting(&self, depth: usize) -> Result<()> {
        let limit = limits::NESTING;
        if depth > limit {
            let cause = format!("this is nested deeper than the limit of {limit}");
            return self.here().fail(cause);
        }
        Ok(())
    }

    fn peek(&self) -> Token<'a> {
        self.tokens[self.next].item
    }

    fn here(&self) -> Location {
        self.tokens[self.next].at.clone()
    }

    fn is_next(&self, text: &str) -> bool {
        matches!(self.peek(), Token::Word(next) | Token::Symbol(next) if next == text)
    }

    fn accept(&mut self, text: &str) -> bool {
        let found = self.is_next(text);
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.accept(text) {
            return Ok(());
        }
        // A forgotten semicolon belongs to the line before the token that reveals it.
        let blamed = &self.tokens[self.next.saturating_sub(usize::from(text == ";"))];
        let cause = format!("expected `{text}`, found {}", self.peek());
        blamed.at.fail(cause)
    }

    fn unexpected<T>(&self, expected: &str) -> Result<T> {
        let cause = format!("expected {expected}, found {}", self.peek());
        self.here().fail(cause)
    }
}

fn distinct(fields: Vec<Located<Field>>) -> Result<Vec<Field>> {
    let limit = limits::FIELDS;
    if let Some(excess) = fields.get(limit) {
        let cause = format!("more than the limit of {limit} parameters or members");
        return excess.at.fail(cause);
    }
    let mut names = std::collections::HashSet::new();
    if let Some(repeat) = fields.iter().find(|field| !names.insert(&field.name)) {
        let cause = format!("`{}` is declared twice", repeat.name);
        return repeat.at.fail(cause);
    }
    Ok(fields.into_iter().map(|field| field.item).collect())
}
