//! Measures the builder on large and on hostile sources, and fails if one takes too much memory or time.
//!
//! `scale FOLDER` makes each source in a temporary folder there, and builds it in a process of its own.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use libos_image_builder::Source;
use libos_image_builder::limits::{MAX_ENTRIES, MAX_TEXT};
use serde_json::json;
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

const MAX_MEBIBYTES: f64 = 256.0;
/// The most user time for ten times the input, as a multiple. Linux's own time depends on its page cache.
const MAX_GROWTH: f64 = 25.0;
/// Shorter times are too coarse to compare with.
const MIN_SECONDS: f64 = 0.05;
const MAX_SECONDS_TO_REFUSE: f64 = 20.0;

type Tar = tar::Builder<BufWriter<File>>;

/// Prints the user and system time in seconds, the peak memory in MiB, and the outcome.
fn build(source: &Path, folder: &Path) -> Result<()> {
    let written = Source::open(source, folder, &[], &mut |_| {})
        .and_then(|source| source.write(&mut tempfile::tempfile_in(folder)?, 0, &mut |_| {}));
    let stat = fs::read_to_string("/proc/self/stat")?;
    let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<f64>);
    let ticks = ticks.collect::<Result<Vec<_>, _>>()?;
    let status = fs::read_to_string("/proc/self/status")?;
    let mut words = status
        .split_whitespace()
        .skip_while(|&word| word != "VmHWM:");
    let peak: f64 = words.nth(1).context("no VmHWM")?.parse()?;
    let outcome = match written {
        Ok(written) => format!("built, {} MiB", written.size >> 20),
        Err(error) => format!("refused: {}", error.root_cause()),
    };
    let [user, system] = [ticks[0] / 100.0, ticks[1] / 100.0];
    println!("{}", json!([user, system, peak / 1024.0, outcome]));
    Ok(())
}

/// Returns the user time.
fn measure(title: &str, source: &Path, expected: &str) -> Result<f64> {
    let mut child = Command::new(std::env::current_exe()?);
    let output = child.arg(source.with_file_name("")).arg(source).output()?;
    let (user, system, mebibytes, outcome): (f64, f64, f64, String) =
        serde_json::from_slice(&output.stdout)
            .with_context(|| format!("{title}: {}", String::from_utf8_lossy(&output.stderr)))?;
    println!("| {title} | {user:.2} s | {system:.2} s | {mebibytes:.0} MiB | {outcome} |");
    ensure!(outcome.contains(expected), "expected: {expected}");
    ensure!(mebibytes < MAX_MEBIBYTES, "too much memory");
    let is_quick = outcome.starts_with("built") || user + system < MAX_SECONDS_TO_REFUSE;
    ensure!(is_quick, "too slow");
    Ok(user)
}

fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(0o755);
    header.set_size(size);
    header
}

fn add_file(tar: &mut Tar, path: &str, content: &[u8]) -> io::Result<()> {
    tar.append_data(
        &mut header(EntryType::Regular, content.len() as u64),
        path,
        content,
    )
}

fn write_tar(path: &Path, fill: impl FnOnce(&mut Tar) -> io::Result<()>) -> Result<()> {
    let mut tar = Tar::new(BufWriter::new(File::create(path)?));
    fill(&mut tar)?;
    Ok(tar.into_inner()?.flush()?)
}

fn run(folder: &Path, script: &str) -> Result<String> {
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(folder)
        .output()?;
    ensure!(
        output.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

fn digest(path: &Path) -> Result<String> {
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 1 << 20]);
    while let count @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(format!("sha256:{}", hex::encode(hasher.finalize())))
}

/// Turns `tar` into the one gzip layer of an OCI archive of the same name.
fn wrap_in_oci_archive(folder: &Path) -> Result<()> {
    let [tar, blob] = ["tar", "blob"].map(|name| folder.join(name));
    let diff_id = digest(&tar)?;
    let mut encoder = GzEncoder::new(File::create(&blob)?, Compression::fast());
    io::copy(&mut File::open(&tar)?, &mut encoder)?;
    encoder.finish()?;
    let mut archive = Tar::new(BufWriter::new(File::create(&tar)?));
    let mut add_blob = |document: Option<serde_json::Value>| {
        document.map_or(Ok(()), |document| fs::write(&blob, document.to_string()))?;
        let digest = digest(&blob)?;
        archive.append_path_with_name(&blob, format!("blobs/{}", digest.replace(':', "/")))?;
        anyhow::Ok(json!({"digest": digest}))
    };
    let layer = add_blob(None)?;
    let config = add_blob(Some(
        json!({"os": "linux", "architecture": "amd64", "rootfs": {"diff_ids": [diff_id]}}),
    ))?;
    let manifest = add_blob(Some(json!({"config": config, "layers": [layer]})))?;
    add_file(
        &mut archive,
        "index.json",
        json!({"manifests": [manifest]}).to_string().as_bytes(),
    )?;
    add_file(&mut archive, "oci-layout", b"{}")?;
    Ok(archive.into_inner()?.flush()?)
}

/// Half of it is one file, and the rest are of 32 KiB. It compresses to about half.
fn measure_size(folder: &Path, mebibytes: usize) -> Result<Vec<f64>> {
    let [root, tar] = ["root", "tar"].map(|name| folder.join(name));
    let (mut random, mut part) = (fastrand::Rng::with_seed(1), vec![0; 32 << 10]);
    fs::create_dir(&root)?;
    let mut large = File::create(root.join("large"))?;
    for index in 0..mebibytes * 16 {
        random.fill(&mut part[..16 << 10]);
        large.write_all(&part)?;
        random.fill(&mut part[..16 << 10]);
        fs::write(root.join(index.to_string()), &part)?;
    }
    let mut seconds = vec![measure(
        &format!("Folder, {mebibytes} MiB"),
        &root,
        "built",
    )?];
    run(folder, "tar -cf tar -C root .; rm -r root")?;
    seconds.push(measure(
        &format!("Tar file, {mebibytes} MiB"),
        &tar,
        "built",
    )?);
    wrap_in_oci_archive(folder)?;
    seconds.push(measure(
        &format!("OCI archive with gzip, {mebibytes} MiB"),
        &tar,
        "built",
    )?);
    Ok(seconds)
}

/// It is as long as the limit allows, and they come in no order.
fn name(index: u64) -> String {
    let width = (MAX_TEXT / MAX_ENTRIES) as usize;
    format!("{:0width$}", index.reverse_bits())
}

/// They are in one folder, behind zstd's largest window.
fn measure_archived_files(folder: &Path, count: u64, expected: &str) -> Result<f64> {
    write_tar(&folder.join("tar"), |tar| {
        (0..count).try_for_each(|index| add_file(tar, &name(index), b"content"))
    })?;
    run(folder, "zstd -1 --long=25 <tar >zstd; rm tar")?;
    measure(
        &format!("Tar file with zstd, {count} files"),
        &folder.join("zstd"),
        expected,
    )
}

fn measure_count(folder: &Path, count: u64) -> Result<Vec<f64>> {
    let root = folder.join("root");
    fs::create_dir(&root)?;
    for index in 0..count {
        File::create(root.join(name(index)))?;
    }
    let seconds = measure(&format!("Folder, {count} empty files"), &root, "built")?;
    fs::remove_dir_all(root)?;
    Ok(vec![
        seconds,
        measure_archived_files(folder, count, "built")?,
    ])
}

fn measure_hostile(folder: &Path) -> Result<()> {
    let tar = folder.join("tar");
    measure_archived_files(folder, MAX_ENTRIES + 1, "more than 1200000 files")?;

    write_tar(&tar, |tar| add_file(tar, "zeros", &vec![0; 64 << 20]))?;
    run(
        folder,
        "head -c -1024 tar | gzip >part; for i in $(seq 160); do cat part; done >bomb",
    )?;
    measure(
        "10 GiB of zeros in 10 MiB of gzip",
        &folder.join("bomb"),
        "compression bomb",
    )?;

    let target = "t".repeat(4000);
    write_tar(&tar, |tar| {
        (0..20_000).try_for_each(|index| {
            tar.append_link(
                &mut header(EntryType::Symlink, 0),
                index.to_string(),
                &target,
            )
        })
    })?;
    measure("20,000 links with long targets", &tar, "names of the files")?;

    write_tar(&tar, |tar| {
        add_file(tar, "d/file", b"")?;
        for index in 0..40 {
            let target = format!("{}{}", "d/../".repeat(800), index + 1);
            tar.append_link(
                &mut header(EntryType::Symlink, 0),
                index.to_string(),
                target,
            )?;
        }
        (0..100_000).try_for_each(|index| add_file(tar, &format!("0/{index}"), b""))
    })?;
    measure(
        "100,000 paths through 40 long links",
        &tar,
        "steps to follow",
    )?;

    write_tar(&tar, |tar| {
        (0..100_000).try_for_each(|index| {
            add_file(tar, &index.to_string(), b"")?;
            add_file(tar, ".wh..wh..opq", b"")
        })
    })?;
    wrap_in_oci_archive(folder)?;
    measure(
        "100,000 whiteouts of one full folder",
        &tar,
        "steps to follow",
    )
    .map(drop)
}

fn check_linear(small: Vec<f64>, large: Vec<f64>) -> Result<()> {
    let is_linear = small
        .iter()
        .zip(large)
        .all(|(small, large)| large < MAX_GROWTH * small.max(MIN_SECONDS));
    ensure!(is_linear, "the time grows faster than the source");
    Ok(())
}

fn main() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let folder = arguments.next().context("usage: scale FOLDER")?;
    if let Some(source) = arguments.next() {
        return build(source.as_ref(), folder.as_ref());
    }
    let folder = tempfile::tempdir_in(folder)?;
    let folder = folder.path();
    println!("| Source | User time | System time | Peak memory | Outcome |\n|---|---|---|---|---|");
    check_linear(measure_size(folder, 100)?, measure_size(folder, 1024)?)?;
    let [few, many] = [MAX_ENTRIES / 10, MAX_ENTRIES].map(|count| measure_count(folder, count));
    check_linear(few?, many?)?;
    measure_hostile(folder)
}
