//! The configuration file's syntax: a flat list of named values.

use std::ops::RangeInclusive;

use roxmltree::{Document, Node};

use super::{Diagnostic, MAX_FILE_SIZE, MAX_TAGS};

const ROOT: &str = "EnclaveConfiguration";

/// One `<Name>value</Name>`.
struct Element {
    name: String,
    value: String,
    line: u32,
}

/// A file's elements, which remember what was asked of them so that the rest can be refused.
#[derive(Default)]
pub struct Elements {
    elements: Vec<Element>,
    known: Vec<&'static str>,
    pub warnings: Vec<Diagnostic>,
}

impl Elements {
    pub fn parse(bytes: &[u8]) -> Result<Self, Diagnostic> {
        if bytes.len() as u64 > MAX_FILE_SIZE {
            return Err(at(1, format!("larger than {MAX_FILE_SIZE} bytes")));
        }
        let text = blank_comments(&motte_text::decode(bytes))?;
        // This bounds the nesting too, before the parser recurses into it.
        if let Some((position, _)) = text.match_indices('<').nth(MAX_TAGS) {
            let message = format!("more than {MAX_TAGS} tags");
            return Err(at(line_at(&text, position), message));
        }
        let document = Document::parse(&text).map_err(|error| xml_error(&text, &error))?;
        let line = |node: Node| line_at(&text, node.range().start);

        let root = document.root_element();
        let root_name = root.tag_name().name();
        if root_name != ROOT {
            let message = format!("the outermost element is <{root_name}>, not <{ROOT}>");
            return Err(at(line(root), message));
        }
        let mut file = Self::default();
        for node in root.children() {
            if node.is_element() {
                file.add(node, line(node))?;
            } else if let Some(stray) = node.text().filter(|text| !text.trim().is_empty()) {
                // Intel's tool skips such text, and some files use it for remarks.
                let blank_lines = line_at(stray, stray.len() - stray.trim_start().len()) - 1;
                let message = format!("ignoring the text {:?} between elements", stray.trim());
                file.warnings.push(at(line(node) + blank_lines, message));
            }
        }
        Ok(file)
    }

    fn add(&mut self, node: Node, line: u32) -> Result<(), Diagnostic> {
        let name = node.tag_name().name();
        let value = node.text().unwrap_or_default().trim();
        let problem = if let Some(first) = self.find(name) {
            format!("is already set on line {}", first.line)
        } else if node.attributes().len() != 0 {
            "takes no attributes".into()
        } else if node.children().any(|child| child.is_element()) {
            "cannot contain other elements".into()
        } else if value.is_empty() {
            "has no value".into()
        } else {
            let (name, value) = (name.into(), value.into());
            self.elements.push(Element { name, value, line });
            return Ok(());
        };
        Err(at(line, format!("<{name}> {problem}")))
    }

    fn find(&self, name: &str) -> Option<&Element> {
        self.elements.iter().find(|element| element.name == name)
    }

    /// A remark on the element `name`, at its line.
    pub fn about(&self, name: &str, remark: impl AsRef<str>) -> Diagnostic {
        let line = self.find(name).map_or(1, |element| element.line);
        at(line, format!("<{name}> {}", remark.as_ref()))
    }

    pub fn warn(&mut self, name: &str, remark: impl AsRef<str>) {
        self.warnings.push(self.about(name, remark));
    }

    fn value(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.find(name).map(|element| element.value.clone())
    }

    /// A number written as in C.
    pub fn number(
        &mut self,
        name: &'static str,
        range: RangeInclusive<u64>,
    ) -> Result<Option<u64>, Diagnostic> {
        let Some(text) = self.value(name) else {
            return Ok(None);
        };
        let (digits, radix) = match text.strip_prefix('+').unwrap_or(&text) {
            hex if hex.starts_with("0x") || hex.starts_with("0X") => (&hex[2..], 16),
            octal if octal.starts_with('0') => (octal, 8),
            decimal => (decimal, 10),
        };
        if digits.is_empty() || !digits.chars().all(|digit| digit.is_digit(radix)) {
            let remark = match radix {
                8 if digits.bytes().all(|digit| digit.is_ascii_digit()) => {
                    format!("is {text:?}, but a leading 0 means octal")
                }
                _ => format!("is {text:?}, which is not a number such as 4096 or 0x1000"),
            };
            return Err(self.about(name, remark));
        }
        let number = u64::from_str_radix(digits, radix).ok();
        let Some(number) = number.filter(|number| range.contains(number)) else {
            let (low, high) = (show(*range.start()), show(*range.end()));
            return Err(self.about(name, format!("is {text}; it must be from {low} to {high}")));
        };
        if radix == 8 && number > 7 {
            self.warn(
                name,
                format!("has a leading 0, so {text} is octal for {number}"),
            );
        }
        Ok(Some(number))
    }

    /// 0, which is the default, or 1.
    pub fn is_on(&mut self, name: &'static str) -> Result<bool, Diagnostic> {
        Ok(self.number(name, 0..=1)? == Some(1))
    }

    /// One of a few words, in any case.
    pub fn word<T: Copy>(
        &mut self,
        name: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, Diagnostic> {
        let Some(text) = self.value(name) else {
            return Ok(None);
        };
        match choices
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(&text))
        {
            Some(&(_, choice)) => Ok(Some(choice)),
            None => {
                let words: Vec<&str> = choices.iter().map(|&(word, _)| word).collect();
                let remark = format!("is {text:?}; it must be one of {}", words.join(", "));
                Err(self.about(name, remark))
            }
        }
    }

    /// Fails on the first element that nobody has asked for.
    pub fn refuse_unknown(&self) -> Result<(), Diagnostic> {
        let mut names = self.elements.iter().map(|element| element.name.as_str());
        let Some(name) = names.find(|name| !self.known.contains(name)) else {
            return Ok(());
        };
        let distance =
            |known: &str| strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase());
        let nearest = self.known.iter().min_by_key(|known| distance(known));
        Err(match nearest.filter(|known| distance(known) <= 3) {
            Some(known) => self.about(name, format!("is not a setting; did you mean <{known}>?")),
            None => self.about(name, "is not a setting"),
        })
    }
}

fn show(number: u64) -> String {
    match number {
        0..4096 => number.to_string(),
        _ => format!("{number:#x}"),
    }
}

fn at(line: u32, message: String) -> Diagnostic {
    Diagnostic { line, message }
}

fn line_at(text: &str, position: usize) -> u32 {
    1 + text[..position].matches('\n').count() as u32
}

fn xml_error(text: &str, error: &roxmltree::Error) -> Diagnostic {
    use roxmltree::Error::{DtdDetected, NoRootNode, UnclosedRootNode, UnexpectedEndOfStream};
    let last_line = line_at(text, text.trim_end().len());
    match error {
        NoRootNode => at(1, format!("there is no <{ROOT}> element")),
        UnclosedRootNode | UnexpectedEndOfStream => {
            at(last_line, format!("the file ends before </{ROOT}>"))
        }
        DtdDetected => {
            let line = line_at(text, text.find("<!DOCTYPE").unwrap_or(0));
            at(line, "a DOCTYPE is not allowed".into())
        }
        _ => at(error.pos().row, format!("malformed XML: {error}")),
    }
}

/// Replaces comments and `<?...?>` declarations by blanks, keeping the lines. Intel's tool takes
/// `--` inside a comment and anything before the declaration; a conforming parser does not.
fn blank_comments(text: &str) -> Result<String, Diagnostic> {
    let mut output = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find('<') {
        output.push_str(&rest[..start]);
        rest = &rest[start..];
        let mut kinds = [("<!--", "-->"), ("<?", "?>")].into_iter();
        let Some((open, close)) = kinds.find(|(open, _)| rest.starts_with(open)) else {
            output.push('<');
            rest = &rest[1..];
            continue;
        };
        let Some((inside, after)) = rest[open.len()..].split_once(close) else {
            let line = line_at(text, text.len() - rest.len());
            return Err(at(line, format!("{open} has no matching {close}")));
        };
        output.push(' ');
        output.extend(inside.matches('\n'));
        rest = after;
    }
    output.push_str(rest);
    // Text pasted from a web page or a document is often indented with no-break spaces.
    Ok(output.replace('\u{a0}', " "))
}
