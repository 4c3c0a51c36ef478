//! Process groups and sessions.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::{Rc, Weak};
use core::cell::RefCell;

use libos_core::kernel_local;

use super::{Pid, Process, find};
use crate::signal::{Signal, SignalInfo};
use crate::terminal::Terminal;

kernel_local! {
    static GROUPS: RefCell<BTreeMap<Pid, Weak<Group>>> = RefCell::new(BTreeMap::new());
    static SESSIONS: RefCell<BTreeSet<Pid>> = RefCell::new(BTreeSet::new());
}

/// Whether a group or a session has this id, so that no new process may.
pub(super) fn is_in_use(id: Pid) -> bool {
    GROUPS.borrow().contains_key(&id) || SESSIONS.borrow().contains(&id)
}

pub struct Session {
    pub id: Pid,
    pub terminal: RefCell<Option<Rc<Terminal>>>,
}

impl Session {
    pub fn new(id: Pid) -> Rc<Self> {
        SESSIONS.borrow_mut().insert(id);
        Rc::new(Self {
            id,
            terminal: RefCell::new(None),
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        SESSIONS.borrow_mut().remove(&self.id);
    }
}

pub struct Group {
    pub id: Pid,
    pub session: Rc<Session>,
    pub(super) members: RefCell<BTreeSet<Pid>>,
}

impl Group {
    pub fn new(id: Pid, session: Rc<Session>) -> Rc<Self> {
        let group = Rc::new(Self {
            id,
            session,
            members: RefCell::default(),
        });
        GROUPS.borrow_mut().insert(id, Rc::downgrade(&group));
        group
    }

    /// One that has members.
    pub fn find(id: Pid) -> Option<Rc<Self>> {
        GROUPS.borrow().get(&id)?.upgrade()
    }

    /// They may come and go meanwhile.
    pub fn members(&self) -> impl Iterator<Item = Rc<Process>> {
        let after = |pid: Pid| {
            self.members
                .borrow()
                .range(pid + 1..)
                .next()
                .copied()
                .and_then(find)
        };
        core::iter::successors(after(0), move |process| after(process.pid))
    }

    /// From the kernel.
    pub fn send(&self, signal: Signal) {
        self.members()
            .for_each(|process| _ = process.send(SignalInfo::from_kernel(signal)));
    }

    /// Whether no member has a parent that could continue it: one in another group of the same session.
    pub fn is_orphaned(&self) -> bool {
        let is_outside =
            |group: Rc<Self>| group.id != self.id && group.session.id == self.session.id;
        // Process 1 stands for the user's shell only towards the first process.
        let has_shell = |process: &Process| {
            process.parent_pid.get() != super::INIT_PID || process.pid == super::FIRST_PID
        };
        let mut members = self
            .members()
            .filter(|process| process.is_alive() && has_shell(process));
        !members.any(|process| {
            process
                .parent()
                .is_some_and(|parent| is_outside(parent.group()))
        })
    }

    pub(super) fn remove(&self, pid: Pid) {
        let mut members = self.members.borrow_mut();
        members.remove(&pid);
        if members.is_empty() {
            GROUPS.borrow_mut().remove(&self.id);
        }
    }
}

impl Process {
    pub fn group(&self) -> Rc<Group> {
        self.group.borrow().clone()
    }

    pub fn session(&self) -> Rc<Session> {
        self.group.borrow().session.clone()
    }

    pub fn leads_session(&self) -> bool {
        self.session().id == self.pid
    }

    pub fn terminal(&self) -> Option<Rc<Terminal>> {
        self.session().terminal.borrow().clone()
    }

    pub fn join(&self, group: Rc<Group>) {
        if group.members.borrow_mut().insert(self.pid) {
            self.group.replace(group).remove(self.pid);
        }
    }
}
