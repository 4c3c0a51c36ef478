//! A kernel's command line, split as Linux splits it.

/// Spaces within double quotes do not end a word.
pub fn words(line: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let words = line.split(move |c: char| {
        is_quoted ^= c == '"';
        c.is_ascii_whitespace() && !is_quoted
    });
    words.filter(|word| !word.is_empty())
}

/// Linux takes `-` and `_` in an option's name for the same.
pub fn name(option: &str) -> String {
    let name = option.split('=').next().unwrap_or(option);
    name.trim_matches('"').replace('-', "_")
}
