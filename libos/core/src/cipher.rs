//! AES-256-GCM with AES-NI, by way of the crate `libos-cipher`.

use crate::back_end::{aes_gcm, take_vector_registers};

pub type Key = [u8; 32];
pub type Nonce = [u8; 12];
pub type Tag = [u8; 16];

fn run(
    encrypts: bool,
    key: &Key,
    nonce: &Nonce,
    header: &[u8],
    text: &mut [u8],
    tag: &mut Tag,
) -> bool {
    let header = [header.as_ptr().expose_provenance(), header.len()];
    let text = [text.as_mut_ptr().expose_provenance(), text.len()];
    take_vector_registers();
    // SAFETY: the two slices stay borrowed, and no thread's state is in the vector registers.
    unsafe { aes_gcm(encrypts, key, nonce, &header, &text, tag) }
}

/// The tag also covers `header`. No nonce may be used twice with one key.
pub fn encrypt(key: &Key, nonce: &Nonce, header: &[u8], text: &mut [u8]) -> Tag {
    let mut tag = Tag::default();
    let is_done = run(true, key, nonce, header, text, &mut tag);
    assert!(is_done, "the text is within the cipher's limit");
    tag
}

/// Returns whether the tag was right. If not, the text is unchanged.
#[must_use]
pub fn decrypt(key: &Key, nonce: &Nonce, header: &[u8], text: &mut [u8], tag: &Tag) -> bool {
    run(false, key, nonce, header, text, &mut { *tag })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Test case 14 of McGrew and Viega's specification of GCM.
    #[test]
    fn it_is_aes_256_gcm() {
        let mut text = [0; 16];
        let tag = encrypt(&[0; 32], &[0; 12], &[], &mut text);
        assert_eq!(
            u128::from_be_bytes(text),
            0xcea7403d4d606b6e074ec5d3baf39d18
        );
        assert_eq!(u128::from_be_bytes(tag), 0xd0d1c8a799996bf0265b98b5d48ab919);
        assert!(!decrypt(&[0; 32], &[0; 12], b"other", &mut text, &tag));
        assert!(decrypt(&[0; 32], &[0; 12], &[], &mut text, &tag));
        assert_eq!(text, [0; 16]);
    }
}
