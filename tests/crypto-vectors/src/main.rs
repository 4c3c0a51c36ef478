//! Prints every Wycheproof vector that `sgx_tcrypto.h` can express, in that interface's byte
//! orders. Each line holds the algorithm, the vector's number, `valid` or `invalid`, and fields in
//! hexadecimal, with `-` for an empty one.

use wycheproof::{TestResult, aead, ecdh, ecdsa, mac, rsa_oaep, rsa_pkcs1_verify};

type Result = std::result::Result<(), wycheproof::WycheproofError>;

fn print(algorithm: &str, id: usize, result: TestResult, fields: &[&[u8]]) {
    // An "acceptable" vector has a sloppy encoding, which the library refuses.
    let verdict = if result == TestResult::Valid {
        "valid"
    } else {
        "invalid"
    };
    print!("{algorithm} {id} {verdict}");
    for field in fields {
        let hex: String = field.iter().map(|byte| format!("{byte:02x}")).collect();
        print!(" {}", if hex.is_empty() { "-" } else { &hex });
    }
    println!();
}

fn little_endian(big_endian: &[u8], size: usize) -> Vec<u8> {
    let mut bytes: Vec<u8> = big_endian.iter().rev().copied().collect();
    assert!(bytes.iter().skip(size).all(|&byte| byte == 0));
    bytes.resize(size, 0);
    bytes
}

/// A point or a signature: two big-endian integers of 32 bytes.
fn pair(bytes: &[u8]) -> Vec<u8> {
    bytes
        .chunks(32)
        .flat_map(|half| little_endian(half, 32))
        .collect()
}

fn gcm() -> Result {
    for group in aead::TestSet::load(aead::TestName::AesGcm)?.test_groups {
        if group.nonce_size == 96 && group.key_size != 192 {
            for t in group.tests {
                let fields: [&[u8]; 6] = [&t.key, &t.nonce, &t.aad, &t.pt, &t.ct, &t.tag];
                print("gcm", t.tc_id, t.result, &fields);
            }
        }
    }
    Ok(())
}

fn macs() -> Result {
    for group in mac::TestSet::load(mac::TestName::AesCmac)?.test_groups {
        for t in group.tests.iter().filter(|t| t.key.len() == 16) {
            print("cmac", t.tc_id, t.result, &[&t.key, &t.msg, &t.tag]);
        }
    }
    for group in mac::TestSet::load(mac::TestName::HmacSha256)?.test_groups {
        for t in group.tests {
            print("hmac", t.tc_id, t.result, &[&t.key, &t.msg, &t.tag]);
        }
    }
    Ok(())
}

fn p256() -> Result {
    for group in ecdh::TestSet::load(ecdh::TestName::EcdhSecp256r1Ecpoint)?.test_groups {
        for t in group.tests.iter().filter(|t| t.public_key.len() == 65) {
            let private = little_endian(&t.private_key, 32);
            let shared = little_endian(&t.shared_secret, 32);
            print(
                "ecdh",
                t.tc_id,
                t.result,
                &[&private, &pair(&t.public_key[1..]), &shared],
            );
        }
    }
    for group in ecdsa::TestSet::load(ecdsa::TestName::EcdsaSecp256r1Sha256P1363)?.test_groups {
        let key = pair(&group.key.key[1..]);
        for t in group.tests.iter().filter(|t| t.sig.len() == 64) {
            print("ecdsa", t.tc_id, t.result, &[&key, &t.msg, &pair(&t.sig)]);
        }
    }
    Ok(())
}

fn rsa_signatures() -> Result {
    let name = rsa_pkcs1_verify::TestName::Rsa3072Sha256;
    for group in rsa_pkcs1_verify::TestSet::load(name)?.test_groups {
        let key = [
            little_endian(&group.key.n, 384),
            little_endian(&group.key.e, 4),
        ]
        .concat();
        for t in group
            .tests
            .iter()
            .filter(|t| t.sig.len() == 384 && !t.msg.is_empty())
        {
            print("rsa-verify", t.tc_id, t.result, &[&key, &t.msg, &t.sig]);
        }
    }
    Ok(())
}

fn rsa_decryption() -> Result {
    use rsa_oaep::TestName::*;
    for name in [
        Rsa2048Sha256Mgf1Sha256,
        Rsa3072Sha256Mgf1Sha256,
        Rsa4096Sha256Mgf1Sha256,
    ] {
        for group in rsa_oaep::TestSet::load(name)?.test_groups {
            let (key, size) = (&group.key, group.key_size / 8);
            let [n, d] = [&key.n, &key.d].map(|integer| little_endian(integer, size));
            let factors = [&key.p, &key.q, &key.d1, &key.d2, &key.c]
                .map(|integer| little_endian(integer, size / 2))
                .concat();
            for t in group
                .tests
                .iter()
                .filter(|t| t.label.is_empty() && t.ct.len() == size)
            {
                print(
                    "rsa-oaep",
                    t.tc_id,
                    t.result,
                    &[&n, &d, &factors, &t.ct, &t.pt],
                );
            }
        }
    }
    Ok(())
}

fn main() -> Result {
    gcm()?;
    macs()?;
    p256()?;
    rsa_signatures()?;
    rsa_decryption()
}
