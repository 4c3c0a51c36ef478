//! Makes `localhost` resolve inside the image. A container's runtime sees to that, so images do not. If the
//! question reached a name server, the host could answer it and get what was meant for loopback.

use anyhow::Result;
use libos_image_builder::Source;

use crate::manifest::read_table;

/// Of one line, so that a huge one takes no memory.
const MOST_WORDS: usize = 64;

fn lines(text: &str) -> impl Iterator<Item = Vec<&str>> {
    let uncommented = text.lines().filter_map(|line| line.split('#').next());
    uncommented.map(|line| line.split_whitespace().take(MOST_WORDS).collect())
}

/// The lines that `/etc/hosts` lacks.
fn missing_hosts(text: &str) -> String {
    let has = |address| {
        lines(text).any(|words| words.first() == Some(&address) && words.contains(&"localhost"))
    };
    let missing = ["127.0.0.1", "::1"]
        .into_iter()
        .filter(|&address| !has(address));
    missing
        .map(|address| format!("{address} localhost\n"))
        .collect()
}

/// Without this line, older versions of glibc and Go ask the name server first.
fn missing_order(text: &str) -> String {
    match lines(text).any(|words| {
        words
            .first()
            .is_some_and(|word| word.split(':').next() == Some("hosts"))
    }) {
        true => String::new(),
        false => "hosts: files dns\n".into(),
    }
}

fn complete(source: &mut Source, path: &str, find_missing: fn(&str) -> String) -> Result<()> {
    let text = read_table(source, path)?;
    let missing = find_missing(&text);
    let break_line = if text.is_empty() || text.ends_with('\n') {
        ""
    } else {
        "\n"
    };
    match missing.is_empty() {
        true => Ok(()),
        false => source.add_file(
            path.as_bytes(),
            0o644,
            format!("{text}{break_line}{missing}").into(),
        ),
    }
}

pub fn define(source: &mut Source) -> Result<()> {
    complete(source, "/etc/hosts", missing_hosts)?;
    complete(source, "/etc/nsswitch.conf", missing_order)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_families_resolve_from_the_file_first() {
        assert_eq!(
            missing_hosts("# 127.0.0.1 localhost"),
            "127.0.0.1 localhost\n::1 localhost\n"
        );
        assert_eq!(
            missing_hosts("127.0.0.1\tbox localhost\n::1 ip6-localhost"),
            "::1 localhost\n"
        );
        assert_eq!(
            missing_order("passwd: files\n#hosts: dns"),
            "hosts: files dns\n"
        );
        assert_eq!(missing_order("hosts:files"), "");
    }
}
