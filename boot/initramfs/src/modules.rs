//! The index of a kernel's modules, as depmod writes it in `modules.dep` and `modules.alias`.

use std::collections::BTreeMap;

pub const DEPENDENCIES: &str = "modules.dep";
pub const ALIASES: &str = "modules.alias";

/// For each module's name: its file, and then all the files that it needs, the last to be loaded first.
pub struct Dependencies<'a>(BTreeMap<String, Vec<&'a str>>);

impl<'a> Dependencies<'a> {
    pub fn parse(text: &'a str) -> Self {
        let files = |line: &'a str| {
            line.split([':', ' '])
                .filter(|file| !file.is_empty())
                .collect::<Vec<_>>()
        };
        let lines = text.lines().map(files).filter(|files| !files.is_empty());
        Self(lines.map(|files| (name_of(files[0]), files)).collect())
    }

    /// Empty for a module that is built in, or that the kernel lacks.
    pub fn files(&self, name: &str) -> &[&'a str] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// The files to load for these modules, each once.
    pub fn load_order(&self, names: &[&str]) -> Vec<&'a str> {
        let mut order = Vec::new();
        for &file in names.iter().flat_map(|name| self.files(name).iter().rev()) {
            if !order.contains(&file) {
                order.push(file);
            }
        }
        order
    }
}

/// The name by which Linux knows the module in this file.
pub fn name_of(file: &str) -> String {
    let base = file.rsplit('/').next().unwrap_or(file);
    base.split('.').next().unwrap_or(base).replace('-', "_")
}

/// Each pattern of devices, and the name of their module.
pub fn aliases(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines()
        .filter_map(|line| line.strip_prefix("alias ")?.rsplit_once(' '))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dependencies_load_first_and_once() {
        let text = "fs/9p.ko.xz: 9p-net.ko netfs.ko\n9p-net.ko: netfs.ko\nnetfs.ko:\n";
        assert_eq!(
            Dependencies::parse(text).load_order(&["built_in", "9p_net", "9p"]),
            ["netfs.ko", "9p-net.ko", "fs/9p.ko.xz"]
        );
    }
}
