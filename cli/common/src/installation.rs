//! Where Motte's other files lie, relative to this program: PREFIX/bin/motte.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub struct Installation {
    program: PathBuf,
    prefix: PathBuf,
}

impl Installation {
    pub fn locate() -> Result<Self> {
        let program = std::env::current_exe().context("cannot find this program's own path")?;
        let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/")).into();
        Ok(Self { program, prefix })
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    pub fn programs(&self) -> &Path {
        self.program.parent().unwrap_or(&self.prefix)
    }

    /// Whether this is what the packages installed, rather than a checkout's build.
    pub fn is_packaged(&self) -> bool {
        self.prefix.ends_with("usr")
    }

    pub fn sdk(&self) -> PathBuf {
        self.prefix.join(match self.is_packaged() {
            true => "lib/motte/sgxsdk",
            false => "sgxsdk",
        })
    }

    pub fn self_test(&self) -> PathBuf {
        self.prefix.join("lib/motte/self-test")
    }

    /// The EFI program at the start of the boot image.
    pub fn stub(&self) -> PathBuf {
        self.prefix.join("lib/motte/stub.elf")
    }

    /// The boot image's /init.
    pub fn init(&self) -> PathBuf {
        self.prefix.join("lib/motte/motte-init")
    }

    pub fn restore_boot(&self) -> PathBuf {
        self.prefix.join("lib/motte/restore-boot")
    }

    pub fn libraries(&self) -> PathBuf {
        self.sdk().join("lib64")
    }

    pub fn monitor(&self) -> PathBuf {
        self.prefix.join("lib/motte/monitor.bin")
    }

    /// The kernel of `motte run`.
    pub fn libos(&self) -> PathBuf {
        self.prefix.join("lib/motte/libos.elf")
    }

    /// The kernel that `motte build` puts into an application.
    pub fn application_kernel(&self) -> PathBuf {
        self.prefix.join("lib/motte/application.elf")
    }

    /// What starts an application that has TLS files or a key service.
    pub fn agent(&self) -> PathBuf {
        self.prefix.join("lib/motte/motte-agent")
    }

    pub fn qemu_fix(&self) -> PathBuf {
        self.prefix.join("lib/motte/qemu-fix.so")
    }

    pub fn launcher(&self) -> PathBuf {
        self.prefix.join("lib/motte/motte-launcher")
    }

    /// Motte's module for one of the kernels that `motte vm` boots.
    pub fn module(&self, kernel: &str) -> PathBuf {
        self.prefix
            .join(format!("lib/motte/kernels/{kernel}/motte.ko"))
    }

    /// A kernel as scripts/fetch-kernel.sh unpacked it.
    pub fn kernel(&self, kernel: &str) -> PathBuf {
        let folder = match self.is_packaged() {
            true => "lib/motte/kernels",
            false => "deps/kernels",
        };
        self.prefix.join(folder).join(kernel)
    }

    /// An emulator as the checkout's `emulator_fetcher` unpacked it.
    pub fn emulator(&self, name: &str) -> PathBuf {
        self.prefix.join("deps/emulators").join(name)
    }

    /// The packages' folders are not for writing.
    pub fn kvm_suggestion_stamp(&self) -> Option<PathBuf> {
        (!self.is_packaged()).then(|| self.prefix.join("kvm-suggested"))
    }

    pub fn emulator_fetcher(&self) -> PathBuf {
        self.prefix.with_file_name("scripts/fetch-emulator.sh")
    }
}
