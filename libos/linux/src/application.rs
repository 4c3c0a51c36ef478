//! A built application: it starts as its measured manifest says, and takes from the host only what that names.

use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::OnceCell;

use libos_abi::request::Startup as Header;
use libos_core::{kernel_local, keys};
use libos_host::startup::Startup;
use libos_manifest::{AGENT_PATH, Application, Port};
use libos_memory::{Buffer, frames};
use libos_task::{Errno, Result, ensure};
use libos_vfs::{Attributes, Content, Credentials, Inode, Kind, Resolver};

use crate::fs;
use crate::process::MAX_DESCRIPTORS;

/// As a container's runtime sets them.
const UMASK: u32 = 0o022;
const OPEN_FILES: u64 = 1 << 16;

kernel_local! {
    static APPLICATION: OnceCell<Application> = OnceCell::new();
}

/// `None` in an enclave that runs one of the host's programs.
pub fn get() -> Option<&'static Application> {
    let bytes = libos_core::application();
    let decode = || {
        frames::end_on_refusal(end_for_lack_of_memory);
        // An empty string takes six times its encoding, and a vector doubles as it grows.
        frames::reserve(16 * bytes.len()).expect("the manifest fits the memory");
        Application::decode(bytes).expect("the manifest is of this kernel's version")
    };
    (!bytes.is_empty()).then(|| APPLICATION.get_or_init(decode))
}

fn refuse(reason: &str) -> ! {
    libos_host::log(format_args!("motte: {reason}"));
    libos_host::exit(125 << 8)
}

/// A client may accept the enclave by its measurement alone, so it must not run under a signature of root's
/// that gives it other keys or settings.
pub fn check_signature(application: &Application) {
    let has_its_signer =
        (application.signer).is_none_or(|signer| signer == keys::identity().mr_signer);
    if !has_its_signer || !keys::has_expected_settings() {
        refuse("the application's signature is not the one that it was built with");
    }
}

fn end_for_lack_of_memory() -> ! {
    refuse(
        "the host has no more enclave memory (EPC) for this application; give Motte more, or build it with less --memory",
    )
}

fn name_of(variable: &[u8]) -> &[u8] {
    variable
        .split(|&byte| byte == b'=')
        .next()
        .unwrap_or_default()
}

fn as_bytes(strings: &[String]) -> impl Iterator<Item = Vec<u8>> {
    strings.iter().map(|string| string.clone().into_bytes())
}

fn variables(application: &Application, mut offered: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let mut variables: Vec<_> = as_bytes(&application.variables).collect();
    for name in application.host.variables.iter().map(String::as_bytes) {
        let is_it = |variable: &Vec<u8>| variable.len() > name.len() && name_of(variable) == name;
        if let Some(index) = offered.iter().position(is_it) {
            variables.retain(|variable| !is_it(variable));
            variables.push(offered.swap_remove(index));
        }
    }
    variables
}

/// The heap never shrinks, so a padded offer would leave the programs less memory than the manifest says.
fn fetch_offer(application: &Application) -> Result<Startup> {
    const MOST_STRINGS: usize = 4096;
    let host = &application.host;
    let size = match host.arguments || !host.variables.is_empty() || !host.files.is_empty() {
        true => Header::MAX_SIZE,
        false => (64 << 10) + size_of_val(&application.ports[..]),
    };
    Startup::fetch(size, MOST_STRINGS)
}

/// Builds the start anew, so that nothing of the host's offer is used unless it is named here.
pub fn startup(application: &Application) -> Result<Startup> {
    let mut offered = fetch_offer(application)?;
    let added = match application.host.arguments {
        true => offered.arguments,
        false => Vec::new(),
    };
    offered.ports.retain(|port| {
        application.ports.contains(&Port {
            number: port.port,
            is_udp: port.is_udp != 0,
        })
    });
    ensure(
        offered.files.len() == application.host.files.len(),
        Errno::EIO,
    )?;
    frames::reserve(16 * libos_core::application().len() + 2 * size_of_val(&added[..]))?;

    let mut header = Header {
        umask: UMASK,
        open_files: [OPEN_FILES, MAX_DESCRIPTORS],
        ..Header::default()
    };
    let (mut program, mut arguments, mut groups) = (&*application.program, Vec::new(), Vec::new());
    if application.needs_agent() {
        // It runs as root, and changes to the application's user itself.
        arguments.extend([AGENT_PATH, program].map(Vec::from));
        program = AGENT_PATH;
    } else {
        (header.uid, header.gid) = (application.uid, application.gid);
        groups.clone_from(&application.groups);
    }
    arguments.extend(as_bytes(&application.arguments).chain(added));
    Ok(Startup {
        header,
        groups,
        ports: offered.ports,
        files: offered.files,
        host_name: "localhost".into(),
        directory: application.directory.clone().into(),
        program: program.into(),
        arguments,
        variables: variables(application, offered.variables),
    })
}

/// Puts a file in place of whatever the image has at `path`. Only root can change it.
fn add_host_file(root: &Rc<Inode>, path: &str, content: &[u8]) -> Result {
    let (folder, name) = path.rsplit_once('/').ok_or(Errno::EINVAL)?;
    let folder = fs::make_directories(root, folder.as_bytes())?;
    let (kind, attributes) = (Kind::Regular, Attributes::new(0o644, 0, 0));
    let file = Inode::new(&folder.file_system, kind, Content::empty(kind), attributes);
    let object = file.object().ok_or(Errno::EINVAL)?;
    object.write(0, &mut Buffer::source(content))?;
    folder.attach(name.as_bytes(), &file);
    Ok(())
}

/// The image, with the kernel's own file systems, the host's files and the volumes.
pub fn mount(application: &Application, files: Vec<Vec<u8>>) -> Result<Rc<Inode>> {
    let root = fs::mount_all(fs::image::root(&application.root)?);
    let superuser = Credentials::default();
    if Resolver::new(&root, &superuser)
        .resolve(&root, b"/tmp", false)
        .is_err()
    {
        fs::make_directories(&root, b"/tmp")?.set_mode(&superuser, 0o1777)?;
    }
    for (path, content) in application.host.files.iter().zip(files) {
        add_host_file(&root, path, &content)?;
    }
    // In the image's own file, loopback means a resolver inside the enclave.
    if application
        .host
        .files
        .iter()
        .any(|path| path == "/etc/resolv.conf")
    {
        fs::redirect_name_servers(&root, &superuser);
    }
    #[cfg(feature = "volumes")]
    for (index, volume) in application.volumes.iter().enumerate() {
        fs::volume::mount(&root, index, volume.path.as_bytes())?;
    }
    fs::make_directories(&root, application.directory.as_bytes())?;
    Ok(root)
}
