//! Writes the enclave that `einit.c` loads, measured and signed with no code of Motte's.
//!
//! Usage: `sgxs-sample KEY OUTPUT`. The output is four pages and then the SIGSTRUCT.

use std::{env, fs};

use anyhow::{Result, bail};
use openssl::hash::Hasher;
use openssl::rsa::Rsa;
use sgx_isa::{PageType, SecinfoFlags, Tcs};
use sgxs::sgxs::{CanonicalSgxsWriter, MeasECreate, SecinfoTruncated};
use sgxs::sigstruct::{EnclaveHash, Signer};

const PAGE: usize = 4096;

const CODE: &[u8] = &[
    0x48, 0x8d, 0x7f, 0x01, // lea 1(%rdi), %rdi
    0x48, 0x89, 0xcb, // mov %rcx, %rbx
    0xb8, 4, 0, 0, 0, // mov $EEXIT, %eax
    0x0f, 0x01, 0xd7, // enclu
];

fn main() -> Result<()> {
    let [_, key, output] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: sgxs-sample KEY OUTPUT");
    };
    let tcs = Tcs {
        ossa: 2 * PAGE as u64,
        nssa: 1,
        fslimit: u32::MAX,
        gslimit: u32::MAX,
        ..Tcs::default()
    };
    let readable = SecinfoFlags::from(PageType::Reg) | SecinfoFlags::R;
    let pages = [
        (CODE, readable | SecinfoFlags::X, true),
        (tcs.as_ref(), PageType::Tcs.into(), true),
        (&[], readable | SecinfoFlags::W, true),
        (&[], readable | SecinfoFlags::W, false),
    ];

    let (mut file, mut stream) = (Vec::new(), Vec::new());
    let ecreate = MeasECreate {
        ssaframesize: 1,
        size: (pages.len() * PAGE) as u64,
    };
    let mut writer = CanonicalSgxsWriter::new(&mut stream, ecreate, true)?;
    for (content, flags, measured) in pages {
        let mut page = content.to_vec();
        page.resize(PAGE, 0);
        writer.write_page(
            measured.then_some(&mut &page[..]),
            None,
            SecinfoTruncated { flags },
        )?;
        file.extend(page);
    }
    let hash = EnclaveHash::from_stream::<_, Hasher>(&mut &stream[..])?;
    let key = Rsa::private_key_from_pem(&fs::read(key)?)?;
    let sigstruct = Signer::new(hash).sign::<_, Hasher>(&*key)?;
    file.extend_from_slice(sigstruct.as_ref());
    Ok(fs::write(output, file)?)
}
