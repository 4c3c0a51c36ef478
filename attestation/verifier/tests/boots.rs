//! Boots as real servers make them: long logs, a boot loader, and firmware of several kinds.

mod support;

use motte_abi::launch::Config;
use motte_abi::weakness::{Weakness, Weaknesses};
use motte_verifier::boot::{self, BootChain, UnifiedImage};
use motte_verifier::certificate::Certificate;
use motte_verifier::crypto::{SigningKey, replay, sha256};
use motte_verifier::event_log::EventLog;
use motte_verifier::summary::MAX_SECURE_BOOT_DIGESTS;
use motte_verifier::tpm::QUOTED_PCRS;
use motte_verifier::{Policy, Quote, Step, verify_any_report_data};
use support::*;

/// As documented. The certificate of Gramine's RA-TLS has room for about 7,600 bytes.
const MAX_QUOTE_SIZE: usize = 7000;
const INSECURE_STATES: [&[u8]; 3] = [
    b"UEFI Debug Mode",
    b"DMA Protection Disabled",
    b"UEFI Debug Mode\0",
];

fn usual_boot_and(more: impl IntoIterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
    boot("").into_iter().chain(more).collect()
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

#[test]
fn a_quote_fits_ra_tls_whatever_the_log() {
    let machine = Machine {
        certificate: Certificate::issue([0; 32], Some(0), &SigningKey::generate()).to_bytes(),
        ..Machine::default()
    };
    // The usual boot has two events in PCR 7.
    for count in [MAX_SECURE_BOOT_DIGESTS - 2, MAX_SECURE_BOOT_DIGESTS, 3000] {
        let many = QUOTED_PCRS.map(|pcr| event(pcr, EV_IPL, &[b'x'; 50]).repeat(count));
        let events: Vec<_> = many.into_iter().chain(boot("")).collect();
        let quote = machine.quote(&events);
        assert!(quote.len() < MAX_QUOTE_SIZE, "{} bytes", quote.len());
        for log in [None, Some(&log(&events)[..])] {
            assert_eq!(failures(&quote, &policy_for(&quote, log)), []);
        }
    }
}

#[test]
fn a_quote_has_the_values_but_no_text_and_no_digest_of_the_boot_loaders() {
    let (quote, log) = (Machine::default().quote(&boot("")), log(&boot("")));
    let log = EventLog::parse(&log).unwrap();
    for event in &log.events {
        assert!(!contains(&quote, event.text()));
        assert!(event.step() != Step::BootLoader || !contains(&quote, &event.digest));
    }
    let values = QUOTED_PCRS.map(|pcr| log.pcr(pcr).value());
    assert!(contains(&quote, values.as_flattened()));
}

#[test]
fn each_form_of_policy_rejects_each_change_and_names_it_where_it_can() {
    let machine = Machine::default();
    let (quote, log) = (machine.quote(&boot("")), log(&boot("")));
    let (from_quote, digests) = (policy_for(&quote, None), policy_for(&quote, Some(&log)));
    let mut values = digests[..digests.find("pcr0 =").unwrap()].to_string();
    for pcr in QUOTED_PCRS.into_iter().filter(|&pcr| pcr != 7) {
        let value = EventLog::parse(&log).unwrap().pcr(pcr).value();
        values += &format!("pcr{pcr} = '{}'\n", hex::encode(value));
    }
    for (changed, exact, by_value) in [
        ("", &[][..], &[][..]),
        ("dbx", &[], &[]),
        ("firmware version", &[Step::Firmware], &[Step::Firmware]),
        ("option ROM", &[Step::Firmware], &[Step::Firmware]),
        ("GRUB", &[Step::Kernel], &[Step::Kernel]),
        ("vmlinuz", &[Step::Kernel], &[Step::Kernel]),
        (
            "grub_cmd: password root hunter2",
            &[Step::BootLoader],
            &[Step::BootLoader],
        ),
        ("/boot/grub/grub.cfg", &[Step::BootLoader], &[Step::Boot]),
        ("load options", &[Step::CommandLine], &[Step::Boot]),
        ("initrd", &[Step::Initramfs], &[Step::Boot]),
    ] {
        let quote = machine.quote(&boot(changed));
        assert_eq!(failures(&quote, &digests), exact, "{changed}");
        assert_eq!(failures(&quote, &from_quote), exact, "{changed}");
        assert_eq!(failures(&quote, &values), by_value, "{changed}");
    }
    for pcr in QUOTED_PCRS.into_iter().filter(|&pcr| pcr != 7) {
        let longer = machine.quote(&usual_boot_and([event(pcr, EV_IPL, b"more")]));
        for policy in [&digests, &from_quote, &values] {
            assert_ne!(failures(&longer, policy), [], "PCR {pcr}");
        }
    }
}

#[test]
fn pcr_0_starts_at_the_locality_of_its_first_measurement() {
    const EV_EFI_HCRTM_EVENT: u32 = 0x8000_0010;
    let hcrtm = || event(0, EV_EFI_HCRTM_EVENT, b"HCRTM");
    let startup = |pcr, locality| {
        event(
            pcr,
            EV_NO_ACTION,
            &[&b"StartupLocality\0"[..], &[locality]].concat(),
        )
    };
    let measured = || event(0, EV_IPL, b"HCRTM");
    for (events, locality) in [
        (vec![measured()], 0),
        (vec![hcrtm()], 4),
        (vec![startup(0, 4), hcrtm()], 4),
        (vec![startup(0, 3), hcrtm()], 4),
        (vec![startup(0, 3), measured()], 3),
        (vec![startup(1, 3), measured()], 0),
        (vec![measured(), startup(0, 3)], 0),
    ] {
        let mut start = [0; 32];
        start[31] = locality;
        let value = EventLog::parse(&log(&events)).unwrap().pcr(0).value();
        assert_eq!(value, replay(start, [sha256(&[b"HCRTM"])]));
        let quote = Machine::default().quote(&events);
        for log in [None, Some(&log(&events)[..])] {
            assert_eq!(failures(&quote, &policy_for(&quote, log)), []);
        }
    }
}

#[test]
fn insecure_firmware_is_rejected_and_cannot_be_hidden() {
    let machine = Machine::default();
    let policy = policy_for(&machine.quote(&boot("")), None);
    for state in INSECURE_STATES {
        let events = usual_boot_and([event(7, EV_EFI_ACTION, state)]);
        let quote = machine.quote(&events);
        assert_eq!(failures(&quote, &policy), [Step::FirmwareSecurity]);
        assert_eq!(
            failures(&quote, &policy_for(&quote, None)),
            [Step::FirmwareSecurity]
        );

        let (measured, usual) = (log(&events), log(&boot("")));
        let [measured, mut claimed] = [&measured, &usual].map(|log| EventLog::parse(log).unwrap());
        assert_eq!(
            failures(&machine.quote_claiming(&measured, &claimed), &policy),
            [Step::Pcrs]
        );
        claimed.set_value(7, measured.pcr(7).value());
        assert_eq!(
            failures(&machine.quote_claiming(&measured, &claimed), &policy),
            [Step::FirmwareSecurity]
        );
    }
}

#[test]
fn insecure_firmware_costs_a_development_launch_its_measured_boot() {
    let mut machine = Machine::default();
    machine.launch.settings.flags = Config::DEVELOPMENT;
    let quote = machine.quote(&usual_boot_and([event(
        7,
        EV_EFI_ACTION,
        INSECURE_STATES[0],
    )]));
    assert_eq!(failures(&quote, &policy_for(&quote, None)), []);
    let stricter = policy_for(&machine.quote(&boot("")), None);
    assert_eq!(failures(&quote, &stricter), [Step::FirmwareSecurity]);
}

#[test]
fn a_pcr_7_too_long_for_a_quote_must_be_pinned() {
    let machine = Machine::default();
    let long = |text: &[u8]| machine.quote(&usual_boot_and([event(7, EV_IPL, text).repeat(200)]));
    let (usual, pinned) = (
        policy_for(&machine.quote(&boot("")), None),
        policy_for(&long(b"db"), None),
    );
    assert!(!usual.contains("pcr7") && pinned.contains("pcr7"));
    assert_eq!(failures(&long(b"db"), &pinned), []);
    assert_eq!(failures(&long(b"db"), &usual), [Step::FirmwareSecurity]);
    assert_eq!(failures(&long(b"dbx"), &pinned), [Step::FirmwareSecurity]);
}

#[test]
fn a_weakness_must_be_named_and_the_verdict_has_the_line() {
    let mut machine = Machine::default();
    let strict = policy_for(&machine.quote(&boot("")), None);
    let with = |line: &str| strict.replace("[launch]", &format!("[launch]\n{line}"));
    let lenient = with("weaknesses = ['reset', 'suspend', 'cpu']");
    assert_eq!(failures(&machine.quote(&boot("")), &lenient), []);
    for &weakness in Weakness::ALL {
        machine.launch.settings.weaknesses = [weakness].into_iter().collect();
        let quote = machine.quote(&boot(""));
        let others = lenient
            .replace(&format!("'{weakness}'"), "")
            .replace("[,", "[")
            .replace(", ,", ",");
        for policy in [&strict, &with("weaknesses = []"), &others] {
            assert_eq!(failures(&quote, policy), [Step::Weaknesses]);
        }
        let policy = Policy::parse(strict.as_bytes()).unwrap();
        let verdict = verify_any_report_data(&Quote::parse(&quote).unwrap(), &policy);
        let line = format!("weaknesses = [\"{weakness}\"]");
        assert!(verdict.to_string().contains(&line), "{verdict}");
        assert!(
            verdict
                .failures()
                .all(|check| check.to_string().contains(&line))
        );
        assert!(policy_for(&quote, None).contains(&line));
        assert_eq!(failures(&quote, &with(&line)), []);
    }
    machine.launch.settings.weaknesses = Weaknesses { bits: 1 << 20 };
    assert_eq!(
        failures(&machine.quote(&boot("")), &lenient),
        [Step::Weaknesses]
    );
}

#[test]
fn an_images_boot_follows_from_any_boot_on_the_same_firmware() {
    const APPLICATION: u32 = 0x8000_0003;
    let action = |text: &str| event(4, EV_EFI_ACTION, text.as_bytes());
    let (calling, separator) = (
        action("Calling EFI Application from Boot Option"),
        event(4, EV_SEPARATOR, &[0; 4]),
    );
    let image = UnifiedImage {
        shim: Some(sha256(&[b"shim"])),
        program: sha256(&[b"image"]),
        command_line: "quiet".into(),
        initramfs: sha256(&[b"initramfs"]),
    };
    let own = [
        event(4, APPLICATION, b"shim"),
        event(4, APPLICATION, b"image"),
        event(9, 6, b"q\0u\0i\0e\0t\0\0\0"),
        event(9, 6, b"initramfs"),
    ];
    let through_grub = [
        event(4, APPLICATION, b"GRUB"),
        event(8, EV_IPL, b"linux"),
        event(9, EV_IPL, b"grub.cfg"),
        event(12, EV_IPL, b"quiet"),
    ];
    let failed_attempt = [
        event(4, APPLICATION, b"iPXE"),
        action("Returning from EFI Application from Boot Option"),
        calling.clone(),
    ];
    let machine = Machine::default();
    for (preamble, is_standard) in [
        (vec![calling.clone(), separator.clone()], true),
        (vec![separator.clone()], false),
        (
            vec![
                event(4, APPLICATION, b"System Services"),
                calling,
                separator,
            ],
            false,
        ),
    ] {
        let boot = |parts: &[&[Vec<u8>]]| {
            [&[event(0, 8, b"firmware")], &preamble[..], &parts.concat()].concat()
        };
        let next = machine.quote(&boot(&[&own]));
        let expected = BootChain::of(&Quote::parse(&next).unwrap().evidence.log).pcr_values();
        let (full_log, quote) = (
            log(&boot(&[&failed_attempt, &through_grub])),
            machine.quote(&boot(&[&through_grub])),
        );
        let full_log = EventLog::parse(&full_log).unwrap();
        assert_eq!(
            image.in_place_of(&BootChain::of(&full_log)).pcr_values(),
            expected
        );
        for mut known in [full_log, Quote::parse(&quote).unwrap().evidence.log] {
            let preamble = boot::preamble(&known);
            image.replace_boot(&mut known, preamble);
            assert_eq!(BootChain::of(&known).pcr_values(), expected);
        }
        assert_eq!(
            image.standard_log().pcr(4).value() == expected[2],
            is_standard
        );
    }
}
