//! Finds `USER[:GROUP]` in the image's own `/etc/passwd` and `/etc/group`, as container runtimes do.

use anyhow::{Context, Result};

pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: String,
}

fn records(file: &str) -> impl Iterator<Item = Vec<&str>> {
    file.lines().map(|line| line.splitn(7, ':').collect())
}

/// -1 means "unchanged" to the calls that take an id.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

pub fn find(wanted: &str, passwd: &str, group: &str) -> Result<User> {
    let (user, wanted_group) = wanted.split_once(':').unwrap_or((wanted, ""));
    let number = id(user).or((user == "root").then_some(0));
    let entry = records(passwd).find_map(|record| match record[..] {
        [name, _, uid, gid, _, home, ..]
            if number.map_or(name == user, |number| id(uid) == Some(number)) =>
        {
            Some((name, id(uid)?, id(gid)?, home))
        }
        _ => None,
    });
    let (name, uid, mut gid, home) = entry
        .or(number.map(|uid| ("", uid, 0, "/")))
        .with_context(|| format!("the image's /etc/passwd has no user {user:?}"))?;
    let all_groups = || {
        records(group).filter_map(|record| match record[..] {
            [name, _, gid, members, ..] => Some((name, id(gid)?, members)),
            _ => None,
        })
    };
    let mut groups: Vec<_> = all_groups()
        .filter(|(.., members)| !name.is_empty() && members.split(',').any(|member| member == name))
        .map(|(_, gid, _)| gid)
        .collect();
    if !wanted_group.is_empty() {
        gid = id(wanted_group)
            .or_else(|| Some(all_groups().find(|(name, ..)| *name == wanted_group)?.1))
            .with_context(|| format!("the image's /etc/group has no group {wanted_group:?}"))?;
        groups.clear();
    }
    groups.push(gid);
    groups.sort_unstable();
    groups.dedup();
    Ok(User {
        uid,
        gid,
        groups,
        home: home.into(),
    })
}

#[cfg(test)]
mod tests {
    const PASSWD: &str = "root:x:0:0:root:/root:/bin/sh\nbroken\ndb:x:70:71::/var/db:/bin/sh\n";
    const GROUP: &str = "root:x:0:\ndb:x:71:\nssl:x:9:web,db\nother:x:8:dbx\n";

    fn find(wanted: &str) -> Result<(u32, u32, Vec<u32>, String), String> {
        super::find(wanted, PASSWD, GROUP)
            .map(|user| (user.uid, user.gid, user.groups, user.home))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn names_and_numbers_mean_what_they_do_in_a_container() {
        for wanted in ["db", "70"] {
            assert_eq!(find(wanted), Ok((70, 71, vec![9, 71], "/var/db".into())));
        }
        assert_eq!(find("db:other"), Ok((70, 8, vec![8], "/var/db".into())));
        assert_eq!(find("1000"), Ok((1000, 0, vec![0], "/".into())));
        assert_eq!(find("1000:5"), Ok((1000, 5, vec![5], "/".into())));
        assert_eq!(super::find("root", "", "").unwrap().uid, 0);
    }

    #[test]
    fn an_unknown_name_never_becomes_root() {
        for wanted in ["web", "-1", "4294967295", ":db", "db:web"] {
            assert!(find(wanted).unwrap_err().contains("has no"), "{wanted}");
        }
    }
}
