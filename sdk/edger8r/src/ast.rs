//! What an EDL file declares.

use std::fmt::{self, Display};

use crate::error::Located;

#[derive(Default)]
pub struct Module {
    pub includes: Vec<Include>,
    pub imports: Vec<Located<Import>>,
    pub definitions: Vec<Located<Definition>>,
    pub functions: Vec<Located<Function>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Trusted,
    Untrusted,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Include {
    pub header: String,
    /// `None` for a header that both sides include.
    pub side: Option<Side>,
}

pub struct Import {
    pub file: String,
    /// `None` for `*`.
    pub names: Option<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tag {
    Struct,
    Union,
    Enum,
}

#[derive(Clone, PartialEq)]
pub struct Definition {
    pub tag: Tag,
    /// Empty for an anonymous enumeration.
    pub name: String,
    pub members: Vec<Field>,
    /// Each name, with the C text of its value if it has one.
    pub enumerators: Vec<(String, Option<String>)>,
}

#[derive(Clone, PartialEq)]
pub struct Function {
    /// Where the function runs: `Trusted` for an ECALL.
    pub side: Side,
    pub name: String,
    pub result: Type,
    pub parameters: Vec<Field>,
    pub public: bool,
    pub switchless: bool,
    pub propagate_errno: bool,
    /// The ECALLs that the host may make during this OCALL.
    pub allow: Vec<String>,
}

/// A parameter, or a member of a structure or union.
#[derive(Clone, PartialEq)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub dimensions: Vec<u64>,
    pub alias: Option<Alias>,
    /// `None` for a value, and for a pointer that is handed on unchecked.
    pub target: Option<Target>,
}

/// What a type from a C header hides.
#[derive(Clone, Copy, PartialEq)]
pub enum Alias {
    Pointer,
    Array,
}

/// How a pointer's target is copied.
#[derive(Clone, PartialEq)]
pub struct Target {
    pub copy_in: bool,
    pub copy_out: bool,
    pub extent: Extent,
}

#[derive(Clone, PartialEq)]
pub enum Extent {
    String,
    WideString,
    /// `count` elements (by default one) of `size` bytes (by default their type's).
    Elements {
        size: Option<Amount>,
        count: Option<Amount>,
    },
}

#[derive(Clone, PartialEq)]
pub enum Amount {
    Constant(u64),
    /// Another parameter or member, or else a constant.
    Name(String),
}

#[derive(Clone, PartialEq)]
pub struct Type {
    pub base: Base,
    pub is_const: bool,
    /// For each `*`, whether `const` follows it.
    pub pointers: Vec<bool>,
}

#[derive(Clone, PartialEq)]
pub enum Base {
    Void,
    Integer(String),
    Float(String),
    Tagged(Tag, String),
    /// A type from a C header, or one of the EDL's own without its tag.
    Named(String),
}

impl Type {
    pub fn is_void(&self) -> bool {
        self.base == Base::Void && self.pointers.is_empty()
    }

    pub fn is_pointer(&self) -> bool {
        !self.pointers.is_empty()
    }

    /// Whether an object of this very type is constant.
    pub fn is_read_only(&self) -> bool {
        self.pointers.last().copied().unwrap_or(self.is_const)
    }

    pub fn writable(mut self) -> Self {
        *self.pointers.last_mut().unwrap_or(&mut self.is_const) = false;
        self
    }

    /// The name under which the EDL may have defined the base type.
    pub fn base_name(&self) -> Option<&str> {
        match &self.base {
            Base::Tagged(_, name) | Base::Named(name) => Some(name),
            _ => None,
        }
    }
}

impl Field {
    /// What a pointer points to, or what an array holds. An alias stands for itself.
    pub fn element(&self) -> Type {
        let mut element = self.ty.clone();
        if self.dimensions.is_empty() {
            element.pointers.pop();
        }
        element
    }

    pub fn is_array(&self) -> bool {
        !self.dimensions.is_empty() || self.alias == Some(Alias::Array)
    }

    /// Whether, as a parameter, it is an address.
    pub fn is_indirect(&self) -> bool {
        self.ty.is_pointer() || self.is_array() || self.alias.is_some()
    }
}

impl Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Struct => "struct",
            Self::Union => "union",
            Self::Enum => "enum",
        })
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_const {
            f.write_str("const ")?;
        }
        match &self.base {
            Base::Void => f.write_str("void")?,
            Base::Integer(name) | Base::Float(name) | Base::Named(name) => f.write_str(name)?,
            Base::Tagged(tag, name) => write!(f, "{tag} {name}")?,
        }
        if self.is_pointer() {
            f.write_str(" ")?;
        }
        let star = |&is_const| if is_const { "*const " } else { "*" };
        f.write_str(
            self.pointers
                .iter()
                .map(star)
                .collect::<String>()
                .trim_end(),
        )
    }
}
