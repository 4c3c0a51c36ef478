//! Intel's identifiers of attestation keys. Motte has one kind of key.

/// `sgx_att_key_id_ext_t`.
pub type KeyId = [u8; 256];

/// Of `sgx_ql_att_key_id_list_t`, before its identifiers.
const LIST_HEADER_SIZE: usize = 8;
const MRSIGNER_LENGTH: usize = 4;
const ALGORITHM: usize = 154;
const ECDSA_P256: [u8; 4] = [2, 0, 0, 0];

pub fn own() -> KeyId {
    let mut id = [0; 256];
    id[MRSIGNER_LENGTH] = 32;
    id[ALGORITHM..][..4].copy_from_slice(&ECDSA_P256);
    id
}

/// Programs carry the identifier of Intel's ECDSA key as a constant, so only the algorithm counts.
pub fn is_supported(id: &KeyId) -> bool {
    id[ALGORITHM..].starts_with(&ECDSA_P256)
}

/// The identifiers in an `sgx_ql_att_key_id_list_t`, unless it is too short to be one.
pub fn listed(list: &[u8]) -> Option<&[KeyId]> {
    Some(list.get(LIST_HEADER_SIZE..)?.as_chunks().0)
}
