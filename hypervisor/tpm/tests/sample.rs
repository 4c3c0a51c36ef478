//! Data that an enclave sealed in the emulator under the first release, with that machine's TPM
//! and a quote from the same boot. Every later release must derive the same key.

#[allow(dead_code, reason = "the other tests use the rest")]
mod support;

use motte_abi::attestation::LAUNCH_PCR;
use motte_abi::sgx::KeyRequest;
use motte_sgx::{Identity, Keys, SECURITY_VERSION};
use motte_tpm::{Dialogue, Progress, commands};
use motte_verifier::Quote;
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use support::Tpm;
use zerocopy::{FromBytes, FromZeros};

macro_rules! sample {
    ($name:literal) => {
        include_bytes!(concat!(
            "../../../attestation/verifier/tests/samples/1/",
            $name
        ))
    };
}

#[test]
fn sealed_data_of_the_first_release_opens() {
    let quote = Quote::parse(sample!("quote.bin")).unwrap();
    let mut tpm = Tpm::with_state(sample!("tpm.bin"));
    tpm.power_cycle();
    for event in &quote.evidence.log.events {
        tpm.expect(&commands::pcr_extend(event.pcr, &event.digest));
    }
    tpm.expect(&commands::pcr_extend(
        LAUNCH_PCR,
        &quote.evidence.launch.monitor,
    ));
    let mut dialogue = Dialogue::<1>::new(quote.evidence.launch);
    let [root] = loop {
        if let Progress::Done(outcome) = dialogue.accept(&tpm.send(&dialogue.command())) {
            break *outcome.unwrap().roots;
        }
    };

    let mut roots = [[0; 32]; SECURITY_VERSION as usize];
    roots[0] = root;
    let enclave = Identity {
        attributes: quote.signed.body.attributes,
        mr_signer: quote.signed.body.mr_signer,
        ..Identity::new_zeroed()
    };
    // An `sgx_sealed_data_t`.
    let (request, rest) = KeyRequest::read_from_prefix(sample!("sealed.bin")).unwrap();
    let (tag, text) = rest[32..].split_at(16);
    let key = Keys::new(roots, [0; 32])
        .derive(&enclave, &request)
        .unwrap();
    let key = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &key).unwrap());
    let mut message = [text, tag].concat();
    let secret = key.open_in_place(
        Nonce::assume_unique_for_key([0; 12]),
        Aad::empty(),
        &mut message,
    );
    assert!(secret.unwrap().starts_with(b"the sealed secret\0"));
}
