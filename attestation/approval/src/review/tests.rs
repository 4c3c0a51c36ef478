//! The owner's view of an upgrade of the boot image, from an honest server and from a hostile one.

use motte_abi::weakness::Weakness;
use motte_verifier::boot::{self, UnifiedImage};
use motte_verifier::crypto::sha256;
use motte_verifier::policy::{EnclaveRules, describe};
use motte_verifier::{Policy, Quote};

use super::*;

/// Of a boot in which the firmware started the kernel itself.
const QUOTE: &[u8] = include_bytes!("../../../verifier/tests/samples/1/quote.bin");

fn image(release: &str) -> UnifiedImage {
    UnifiedImage {
        shim: None,
        program: sha256(&[b"image", release.as_bytes()]),
        command_line: "panic=10".into(),
        initramfs: sha256(&[b"initramfs", release.as_bytes()]),
    }
}

fn policy(image: &UnifiedImage) -> String {
    let mut evidence = Quote::parse(QUOTE).unwrap().evidence;
    let preamble = boot::preamble(&evidence.log);
    image.replace_boot(&mut evidence.log, preamble);
    let any = EnclaveRules {
        any: true,
        ..EnclaveRules::default()
    };
    describe(&evidence, &any)
}

/// Reviews `text` for an owner who has approved 6.1 and trusts the image of 6.12, less what `forget` takes.
fn review(text: &str, forget: impl Fn(&mut Trusted)) -> Review {
    let mut trusted = Trusted {
        reference: Some(Policy::parse(policy(&image("6.1.0")).as_bytes()).unwrap()),
        monitor: None,
        image: Some(("motte.efi".into(), image("6.12.0"))),
        parts: Vec::new(),
        weaknesses: Weaknesses::NONE,
    };
    forget(&mut trusted);
    let policy = Policy::parse(text.as_bytes()).unwrap();
    Review::new(
        &Request::of(&policy).unwrap(),
        &Comments::of(text.as_bytes()),
        &trusted,
    )
}

fn upgrade() -> String {
    policy(&image("6.12.0"))
}

fn differences(review: Review) -> String {
    let mut subjects: Vec<_> = review
        .rows(Grade::Differs)
        .map(|row| &*row.subject)
        .collect();
    subjects.dedup();
    subjects.join(", ")
}

#[test]
fn an_honest_upgrade_is_accounted_for() {
    assert_eq!(review(&upgrade(), |_| {}).grade(), Grade::Checked);
    let saved_on_windows = format!("\u{feff}{}", upgrade().replace('\n', "\r\n"));
    assert_eq!(review(&saved_on_windows, |_| {}).grade(), Grade::Checked);
}

#[test]
fn the_image_must_be_named() {
    let review = review(&upgrade(), |trusted| trusted.image = None);
    assert_eq!(differences(review), "PCR 4, PCR 9");
}

#[test]
fn an_image_may_follow_a_boot_loader_and_may_gain_a_shim_that_is_named() {
    let commands = format!("pcr8 = ['{}']", "66".repeat(32));
    let through_loader = policy(&image("6.1.0")).replace("pcr8 = []", &commands);
    assert!(through_loader.contains(&commands));
    let reference =
        |trusted: &mut Trusted| trusted.reference = Policy::parse(through_loader.as_bytes()).ok();
    assert_eq!(review(&upgrade(), reference).grade(), Grade::Checked);

    let with_shim = UnifiedImage {
        shim: Some([7; 32]),
        ..image("6.12.0")
    };
    assert_eq!(differences(review(&policy(&with_shim), |_| {})), "PCR 4");
    let named =
        |trusted: &mut Trusted| trusted.image = Some(("motte.efi".into(), with_shim.clone()));
    assert_eq!(review(&policy(&with_shim), named).grade(), Grade::Checked);
}

#[test]
fn named_files_alone_leave_the_rest_unchecked() {
    let alone = |trusted: &mut Trusted| trusted.reference = None;
    assert_eq!(review(&upgrade(), alone).grade(), Grade::Unchecked);
    let older = policy(&image("6.1.0"));
    assert_eq!(differences(review(&older, alone)), "boot");
}

#[test]
fn no_digest_can_be_changed_added_or_left_out() {
    let (text, stranger) = (upgrade(), format!("    \"{}\",", "66".repeat(32)));
    let lines: Vec<_> = text.lines().collect();
    let digests = (0..lines.len()).filter(|&index| lines[index].starts_with("    \""));
    assert!(digests.clone().count() >= 8);
    for index in digests {
        let line = lines[index];
        for replacement in [&[&*stranger][..], &[&stranger, line], &[line, line], &[]] {
            let forged = [&lines[..index], replacement, &lines[index + 1..]].concat();
            let grade = review(&forged.join("\n"), |_| {}).grade();
            assert_eq!(grade, Grade::Differs, "{line} became {replacement:?}");
        }
    }
}

#[test]
fn the_command_line_and_the_initramfs_cannot_change_places() {
    let image = image("6.12.0");
    let [options, initramfs] = [
        boot::command_line_digest(&image.command_line),
        image.initramfs,
    ]
    .map(hex::encode);
    let forged = upgrade()
        .replace(&options, "@")
        .replace(&initramfs, &options)
        .replace('@', &initramfs);
    assert_eq!(differences(review(&forged, |_| {})), "PCR 9");
}

#[test]
fn the_monitor_and_its_settings_cannot_be_changed() {
    let text = upgrade();
    let monitor = hex::encode(Quote::parse(QUOTE).unwrap().evidence.launch.monitor);
    for (old, new, subject) in [
        (&*monitor, &*"66".repeat(32), "monitor"),
        ("encryption = \"auto\"", "encryption = \"off\"", "launch"),
        ("\"hu\", \"p\"]", "\"hu\"]", "launch"),
        ("[[boot]]", "[[boot]]\nstartup_locality = 3", "PCR 0"),
    ] {
        assert_eq!(
            differences(review(&text.replace(old, new), |_| {})),
            subject
        );
    }
    let other_file = |trusted: &mut Trusted| trusted.monitor = Some(("other".into(), [6; 32]));
    assert_eq!(differences(review(&text, other_file)), "monitor");
}

#[test]
fn a_weakness_is_shown_and_must_be_in_the_reference_or_allowed() {
    let text = upgrade().replace("least_version = 1", "least_version = 3");
    let strong = text.replace("weaknesses = ", "# ");
    assert_eq!(review(&strong, |_| {}).grade(), Grade::Checked);
    let against_strong = |text: &str, allowed: &[Weakness]| {
        review(text, |trusted| {
            trusted.reference = Some(Policy::parse(strong.as_bytes()).unwrap());
            trusted.weaknesses = allowed.iter().copied().collect();
        })
    };
    let weak = strong.replace("[launch]", "[launch]\nweaknesses = ['reset']");
    assert!(
        against_strong(&weak, &[])
            .to_string()
            .contains("DIFFERS    weakness reset: ")
    );
    assert_eq!(
        differences(against_strong(&weak, &[Weakness::Cpu])),
        "weakness"
    );
    assert_eq!(
        against_strong(&weak, &[Weakness::Reset]).grade(),
        Grade::Checked
    );
    // Such a monitor would get the keys on any machine, whatever the policy says.
    let blind = strong.replace("least_version = 3", "least_version = 2");
    assert_eq!(differences(against_strong(&blind, &[])), "weakness");
}

#[test]
fn a_value_stands_only_for_what_the_reference_has() {
    let text = upgrade();
    let boot = Policy::parse(text.as_bytes())
        .unwrap()
        .boots()
        .next()
        .unwrap();
    let list = &text[text.find("pcr0 = ").unwrap()..text.find("pcr2 = ").unwrap()];
    let with_value = |value| text.replace(list, &format!("pcr0 = '{}'\n", hex::encode(value)));
    assert_eq!(
        review(&with_value(boot.pcrs[0].value()), |_| {}).grade(),
        Grade::Checked
    );
    let forged = with_value([6; 32]);
    assert_eq!(differences(review(&forged, |_| {})), "PCR 0");
    let alone = review(&forged, |trusted| trusted.reference = None);
    assert!(
        alone
            .rows(Grade::Unchecked)
            .any(|row| row.subject == "PCR 0")
    );
}

#[test]
fn the_images_command_line_is_shown_and_no_other_passes() {
    assert!(
        review(&upgrade(), |_| {})
            .to_string()
            .contains("`panic=10`, from motte.efi")
    );
    let with_shell = UnifiedImage {
        command_line: "rdinit=/bin/sh".into(),
        ..image("6.12.0")
    };
    assert_eq!(
        differences(review(&policy(&with_shell), |_| {})),
        "PCR 9, boot"
    );
}

#[test]
fn comments_prove_nothing_and_cannot_hide_a_line() {
    let initramfs = hex::encode(image("6.12.0").initramfs);
    let label = format!("{}\", # \u{202e}\u{9b}2K", "66".repeat(32));
    let forged = upgrade().replace(&format!("{initramfs}\", #"), &label);
    let review = review(&format!("{forged}# \"{initramfs}\"\n"), |_| {});
    let shown = review.to_string();
    assert!(shown.is_ascii() && shown.contains("\\u{202e}"), "{shown}");
    assert_eq!(differences(review), "PCR 9, boot");
}
