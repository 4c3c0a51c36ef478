//! A memory cgroup, below the hierarchy that the variable CGROUPS names.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command};

pub struct Cgroup(PathBuf);

/// A process that keeps a cgroup from being empty.
pub struct Occupant(Child);

impl Drop for Occupant {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn root() -> Cgroup {
    Cgroup(std::env::var("CGROUPS").unwrap().into())
}

impl Cgroup {
    pub fn new(name: &str) -> Self {
        root().set("cgroup.subtree_control", "+memory");
        root().child(name)
    }

    pub fn child(&self, name: &str) -> Self {
        let folder = self.0.join(name);
        fs::create_dir(&folder).unwrap();
        Self(folder)
    }

    pub fn occupy(&self) -> Occupant {
        let occupant = Occupant(Command::new("sleep").arg("9999").spawn().unwrap());
        self.set("cgroup.procs", occupant.0.id());
        occupant
    }

    pub fn remove(self) {
        fs::remove_dir(self.0).unwrap();
    }

    pub fn open(&self) -> File {
        File::open(&self.0).unwrap()
    }

    pub fn id(&self) -> u64 {
        self.0.metadata().unwrap().ino()
    }

    pub fn set(&self, file: &str, value: impl ToString) {
        fs::write(self.0.join(file), value.to_string()).unwrap();
    }

    /// This process is a member while it does `work`.
    pub fn inside<T>(&self, work: impl FnOnce() -> T) -> T {
        self.set("cgroup.procs", 0);
        let result = work();
        root().set("cgroup.procs", 0);
        result
    }

    pub fn number(&self, file: &str) -> u64 {
        let text = fs::read_to_string(self.0.join(file)).unwrap();
        text.trim().parse().unwrap()
    }

    pub fn usage(&self) -> u64 {
        self.number("memory.current")
    }

    pub fn events(&self, kind: &str) -> u64 {
        let text = fs::read_to_string(self.0.join("memory.events")).unwrap();
        let mut lines = text.lines().filter_map(|line| line.split_once(' '));
        let (_, count) = lines.find(|(name, _)| *name == kind).unwrap();
        count.parse().unwrap()
    }
}
