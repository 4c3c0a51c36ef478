//! What the image's `/init` finds, and what it leaves.

use motte_abi::attestation::PublicKey;
use motte_abi::launch::Config;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// In the image's initramfs.
pub mod image {
    /// It has the files below.
    pub const FOLDER: &str = "motte";
    pub const MONITOR: &str = "motte/monitor.bin";
    /// A [`Launch`](super::Launch).
    pub const LAUNCH: &str = "motte/launch";
    /// As /lib/modules/RELEASE, with few modules.
    pub const MODULES: &str = "motte/modules";

    /// These load before the launch, if the kernel has them as modules.
    pub const TPM_DRIVERS: [&str; 2] = ["tpm_tis", "tpm_crb"];
    pub const VARIABLES_DRIVER: &str = "efivarfs";
    /// FAT, and the character sets that distributions choose for it.
    pub const ESP_DRIVERS: [&str; 5] = [
        "vfat",
        "nls_cp437",
        "nls_ascii",
        "nls_iso8859_1",
        "nls_utf8",
    ];
}

/// On the EFI system partition. Only the image and shim are measured.
pub mod esp {
    pub const FOLDER: &str = "EFI/motte";
    /// The machine's options for its initramfs and its system, such as `root=`.
    pub const COMMAND_LINE: &str = "cmdline";
    /// The partition's UUID. It tells this machine's ESP from that of any other disk.
    pub const PARTITION: &str = "partition";
    /// The UEFI variable that has the same text.
    pub const PARTITION_VARIABLE: &str = "MottePartition";
    pub const INITRAMFS_PREFIX: &str = "initrd-";

    /// The distribution's initramfs. With the release in its name, a power cut cannot part it from its kernel.
    pub fn initramfs(release: &str) -> String {
        format!("{INITRAMFS_PREFIX}{release}")
    }
}

/// Why this boot has no monitor. Only devtmpfs lasts from before the distribution's initramfs.
pub const LAUNCH_FAILURE: &str = "/dev/.motte/launch-failure";

/// How the image launches the monitor.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Launch {
    pub tag: [u8; 8],
    pub config: Config,
    pub owner: PublicKey,
    pub epc: u64,
    /// 1 to offer enclaves at once.
    pub disposable_keys: u64,
}

impl Launch {
    pub const TAG: [u8; 8] = *b"MOTTE-I1";

    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let launch = Self::read_from_bytes(bytes).ok();
        let launch = launch.filter(|launch| launch.tag == Self::TAG);
        launch.ok_or(anyhow::anyhow!(
            "the image's settings are of a version that this release cannot read"
        ))
    }
}
