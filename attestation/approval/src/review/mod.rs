//! Shows the owner what a policy approves, and compares it with what the owner trusts.
//!
//! The server writes that policy, and may be hostile. It is not enough that a trusted kernel's digest
//! appears in it: any program that boots first can extend that digest afterwards. So a boot counts as
//! checked only if every one of its measurements is accounted for.

mod comments;
#[cfg(test)]
mod tests;
mod trusted;

use std::fmt;

use motte_abi::attestation::{BOOT_PCRS, SettingsEvent};
use motte_abi::settings::Mode;
use motte_abi::sgx::Measurement;
use motte_abi::weakness::Weaknesses;
use motte_verifier::boot::{BootChain, FILE_PCR, PROGRAM_PCR};
use motte_verifier::pcr::Pcr;
use motte_verifier::policy::LaunchRules;

use crate::Request;
pub use comments::Comments;
use trusted::Event;
pub use trusted::{Part, Trusted};

const AS_REFERENCE: &str = "as in the reference";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Checked,
    Unchecked,
    Differs,
}

struct Row {
    grade: Grade,
    subject: String,
    text: String,
}

#[derive(Default)]
pub struct Review(Vec<Row>);

impl Review {
    pub fn new(request: &Request, comments: &Comments, trusted: &Trusted) -> Self {
        let image = trusted.image.iter();
        let image = image.map(|(name, image)| Part::image(name.clone(), image));
        let parts: Vec<_> = image.chain(trusted.parts.iter().cloned()).collect();
        let against = |reference: Option<&BootChain>| {
            let mut review = Self::default();
            review.launch(request.launch, trusted);
            review.weaknesses(request, trusted);
            review.monitor(request, trusted);
            review.command_line(trusted);
            review.boot(&request.boot, reference, comments, &parts);
            review
        };
        let references = trusted.reference.iter().flat_map(|policy| policy.boots());
        // An image's boot needs nothing of the reference but its firmware, so it may follow any boot.
        let references = references.flat_map(|reference| {
            let image = trusted.image.as_ref();
            let own = image.map(|(_, image)| image.in_place_of(&reference));
            [reference].into_iter().chain(own)
        });
        let reviews = references.map(|reference| against(Some(&reference)));
        let closest = reviews.min_by_key(|review| review.rows(Grade::Differs).count());
        closest.unwrap_or_else(|| against(None))
    }

    pub fn grade(&self) -> Grade {
        let grades = self.0.iter().map(|row| row.grade);
        grades.max().unwrap_or(Grade::Unchecked)
    }

    fn rows(&self, grade: Grade) -> impl Iterator<Item = &Row> {
        self.0.iter().filter(move |row| row.grade == grade)
    }

    fn add(&mut self, grade: Grade, subject: &str, text: String) {
        self.0.push(Row {
            grade,
            subject: subject.into(),
            text,
        });
    }

    fn launch(&mut self, launch: &LaunchRules, trusted: &Trusted) {
        let asked = settings(launch);
        let reference = trusted.reference.as_ref();
        let (grade, text) = match reference.map(|policy| settings(policy.launch())) {
            None => (Grade::Unchecked, asked),
            Some(same) if same == asked => (Grade::Checked, format!("{asked}, {AS_REFERENCE}")),
            Some(other) => (
                Grade::Differs,
                format!("{asked}; the reference has {other}"),
            ),
        };
        self.add(grade, "launch", text);
    }

    /// An approval is for a launch with exactly the policy's weaknesses, if its monitor measures them.
    fn weaknesses(&mut self, request: &Request, trusted: &Trusted) {
        let is_blind = |version| version <= SettingsEvent::LAST_VERSION_WITH_FIRST_TAG;
        let (asked, remark) = match is_blind(request.version) {
            true => (Weaknesses::ALL, "this monitor does not check whether "),
            false => (request.launch.weakness_set(), ""),
        };
        let known = trusted.reference.as_ref().map(|reference| {
            match is_blind(request.version) && is_blind(reference.monitor().least_version) {
                true => Weaknesses::ALL,
                false => reference.launch().weakness_set(),
            }
        });
        for weakness in asked.iter() {
            let (grade, source) = match known {
                _ if trusted.weaknesses.contains(weakness) => {
                    (Grade::Checked, "; you allow it".into())
                }
                Some(known) if known.contains(weakness) => {
                    (Grade::Checked, format!("; {AS_REFERENCE}"))
                }
                Some(_) => (Grade::Differs, "; not in the reference".into()),
                None => (Grade::Unchecked, String::new()),
            };
            let text = format!(
                "{weakness}: {remark}{}{source}",
                motte_messages::danger(weakness)
            );
            self.add(grade, "weakness", text);
        }
    }

    /// The version needs no check: a monitor measures its own, so another approves no real launch.
    fn monitor(&mut self, request: &Request, trusted: &Trusted) {
        let (grade, remark) = match (&trusted.monitor, &trusted.reference) {
            (Some((name, digest)), _) if digest == request.monitor => {
                (Grade::Checked, format!(", from {name}"))
            }
            (Some((name, _)), _) => (Grade::Differs, format!(", not from {name}")),
            (None, Some(policy)) if policy.monitor().images.contains(request.monitor) => {
                (Grade::Checked, format!(", {AS_REFERENCE}"))
            }
            (None, Some(_)) => (Grade::Differs, ", not in the reference".into()),
            (None, None) => (Grade::Unchecked, String::new()),
        };
        let (digest, version) = (hex::encode(request.monitor), request.version);
        let text = format!("{digest}, security version {version}{remark}");
        self.add(grade, "monitor", text);
    }

    fn command_line(&mut self, trusted: &Trusted) {
        if let Some((name, image)) = &trusted.image {
            let text = format!("`{}`, from {name}", image.command_line);
            self.add(Grade::Checked, "options", text);
        }
    }

    fn boot(
        &mut self,
        boot: &BootChain,
        reference: Option<&BootChain>,
        comments: &Comments,
        parts: &[Part],
    ) {
        for (index, pcr) in BOOT_PCRS.into_iter().enumerate() {
            let asked = &boot.pcrs[index];
            let aligned = reference.map(|chain| asked.align(&chain.pcrs[index]));
            let (asked, reference) = match &aligned {
                Some((asked, reference)) => (asked, Some(reference)),
                None => (asked, None),
            };
            self.start(pcr, asked, reference);
            let reference = reference.map(|reference| &reference.digests[..]);
            self.pcr(pcr, &asked.digests, reference, comments, parts);
        }
        let is_booted = |Event { pcr, digest, .. }: &Event| {
            let mut pcrs = BOOT_PCRS.iter().zip(&boot.pcrs);
            pcrs.any(|(other, all)| other == pcr && all.digests.contains(digest))
        };
        for part in parts {
            if !part.events.iter().all(is_booted) {
                let text = format!("{} is not part of it", part.name);
                self.add(Grade::Differs, "boot", text);
            }
        }
    }

    /// The measurements that the policy gives only as the value that they lead to.
    fn start(&mut self, pcr: u32, asked: &Pcr, reference: Option<&Pcr>) {
        let (grade, remark) = match reference {
            Some(other) if other.start != asked.start => {
                (Grade::Differs, ", not as in the reference".into())
            }
            _ if asked.is_complete() => return,
            Some(_) => (Grade::Checked, format!(", {AS_REFERENCE}")),
            None => (Grade::Unchecked, String::new()),
        };
        let text = format!(
            "{}, the value after {}{remark}",
            hex::encode(asked.start),
            contents(pcr)
        );
        self.add(grade, &format!("PCR {pcr}"), text);
    }

    fn pcr(
        &mut self,
        pcr: u32,
        digests: &[Measurement],
        reference: Option<&[Measurement]>,
        comments: &Comments,
        parts: &[Part],
    ) {
        let subject = format!("PCR {pcr}");
        let other_length = reference.filter(|reference| reference.len() != digests.len());
        if let Some(reference) = other_length {
            let (asked, known) = (measurements(digests.len()), reference.len());
            let text = format!("{asked}, where the reference has {known}");
            self.add(Grade::Differs, &subject, text);
        }
        let order = reference
            .filter(|_| other_length.is_none())
            .unwrap_or(digests);
        let mut unlisted = 0;
        for (index, digest) in digests.iter().enumerate() {
            let is_as_before = reference.is_some_and(|reference| match other_length {
                None => reference[index] == *digest,
                // That is refused already; list only what is new.
                Some(_) => reference.contains(digest),
            });
            let event = Event {
                pcr,
                digest: *digest,
                is_last: Some(&order[index]) == order.last(),
            };
            let part = parts.iter().find(|part| part.events.contains(&event));
            let (grade, source) = match (part, comments.label(digest)) {
                (Some(part), _) => (Grade::Checked, format!(", from {}", part.name)),
                _ if is_as_before => (Grade::Checked, format!(", {AS_REFERENCE}")),
                (None, label) => (
                    reference.map_or(Grade::Unchecked, |_| Grade::Differs),
                    label.map_or(String::new(), |label| format!(", said to be \"{label}\"")),
                ),
            };
            let is_listed = match grade {
                Grade::Checked => part.is_some(),
                Grade::Unchecked => [PROGRAM_PCR, FILE_PCR].contains(&pcr),
                Grade::Differs => true,
            };
            match is_listed {
                true => self.add(grade, &subject, hex::encode(digest) + &source),
                false => unlisted += 1,
            }
        }
        if unlisted != 0 {
            let text = format!("{} of {}", measurements(unlisted), contents(pcr));
            match reference {
                Some(_) => self.add(Grade::Checked, &subject, format!("{text}, {AS_REFERENCE}")),
                None => self.add(Grade::Unchecked, &subject, text),
            }
        }
    }
}

impl fmt::Display for Review {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(
            "An approval lets this software open all that is sealed under your key, for good:\n\n",
        )?;
        for Row {
            grade,
            subject,
            text,
        } in &self.0
        {
            let grade = match grade {
                Grade::Checked => "ok",
                Grade::Unchecked => "unchecked",
                Grade::Differs => "DIFFERS",
            };
            writeln!(f, "{grade:11}{subject:9}{text}")?;
        }
        f.write_str(match self.grade() {
            Grade::Checked => "\nEvery measurement is accounted for by what you trust.\n",
            Grade::Unchecked => {
                "\nWhat is unchecked could be any program, whatever it is said to be.\n"
            }
            Grade::Differs => "\n",
        })
    }
}

fn settings(launch: &LaunchRules) -> String {
    let kind = match launch.development {
        true => "DEVELOPMENT",
        false => "production",
    };
    let modes = Mode::ALL.iter().filter(|mode| launch.modes.contains(mode));
    let modes = Vec::from_iter(modes.map(|mode| mode.text())).join(",");
    format!("{kind}, modes {modes}, encryption {}", launch.encryption)
}

fn measurements(count: usize) -> String {
    format!("{count} measurement{}", if count == 1 { "" } else { "s" })
}

fn contents(pcr: u32) -> &'static str {
    match pcr {
        0 => "the firmware",
        2 => "devices' firmware",
        PROGRAM_PCR => "EFI programs",
        8 => "a boot loader's commands",
        FILE_PCR => "files",
        _ => "the kernel's options",
    }
}
