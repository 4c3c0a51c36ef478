//! What a policy's comments say about its digests. Whoever wrote the policy chose them, so they
//! only help people to read it, and never decide whether it is signed.

use std::collections::HashMap;

use motte_abi::sgx::Measurement;

const LONGEST_LABEL: usize = 60;

#[derive(Default)]
pub struct Comments {
    labels: HashMap<Measurement, String>,
}

impl Comments {
    pub fn of(policy: &[u8]) -> Self {
        let mut comments = Self::default();
        for line in encoding_rs::UTF_8.decode(policy).0.lines() {
            let (before, comment) = line.split_once('#').unwrap_or((line, ""));
            let (digits, comment) = (before.trim().trim_matches(['"', '\'', ',']), comment.trim());
            let mut digest = [0; 32];
            if hex::decode_to_slice(digits, &mut digest).is_ok() {
                let label = harmless(comment.chars().take(LONGEST_LABEL));
                comments.labels.insert(digest, label);
            }
        }
        comments
    }

    /// The comment beside this digest, which may be a lie.
    pub fn label(&self, digest: &Measurement) -> Option<&str> {
        let label = self.labels.get(digest).map(String::as_str);
        label.filter(|label| !label.is_empty())
    }
}

/// Nothing in it can move a terminal's cursor or reorder a line.
fn harmless(text: impl Iterator<Item = char>) -> String {
    let show = |c: char| match c {
        ' '..='~' => c.to_string(),
        _ => c.escape_unicode().to_string(),
    };
    text.map(show).collect()
}
