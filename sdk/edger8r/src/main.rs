//! `sgx_edger8r`: the command line, and writing the generated files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::{env, fs, io};

use motte_edger8r::{Error, Interface, Options, Side, generate};

const USAGE: &str = "\
Usage: sgx_edger8r [OPTIONS] FILE.edl...

Generates the C code that carries calls into and out of an enclave.

  --trusted            write NAME_t.h and NAME_t.c, for the enclave
  --untrusted          write NAME_u.h and NAME_u.c, for the application
                       (with neither option, write both)
  --trusted-dir DIR    where the enclave's files go (default: .)
  --untrusted-dir DIR  where the application's files go (default: .)
  --search-path DIRS   folders with EDL files, joined by colons; may be repeated
  --use-prefix         call the ECALLs NAME_function in the application
  --header-only        write no .c files
  --help, --version";

#[derive(Default)]
struct Arguments {
    inputs: Vec<PathBuf>,
    search_path: Vec<PathBuf>,
    sides: Vec<Side>,
    trusted_dir: PathBuf,
    untrusted_dir: PathBuf,
    options: Options,
}

enum Request {
    Generate(Arguments),
    Print(&'static str),
}

fn main() -> ExitCode {
    let outcome = match parse_arguments(env::args_os().skip(1)) {
        Ok(Request::Generate(arguments)) => run(&arguments).map_err(|error| error.to_string()),
        Ok(Request::Print(text)) => {
            println!("{text}");
            Ok(())
        }
        Err(cause) => Err(format!("sgx_edger8r: error: {cause}\n\n{USAGE}")),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("{message}");
            ExitCode::FAILURE
        }
    }
}

fn parse_arguments(mut words: impl Iterator<Item = OsString>) -> Result<Request, String> {
    let mut arguments = Arguments::default();
    while let Some(word) = words.next() {
        // Intel's tool ignores the case of options.
        let option = word.to_string_lossy().to_lowercase();
        let mut value = || words.next().ok_or(format!("{option} needs a folder"));
        match option.as_str() {
            "--trusted" => arguments.sides.push(Side::Trusted),
            "--untrusted" => arguments.sides.push(Side::Untrusted),
            "--trusted-dir" => arguments.trusted_dir = value()?.into(),
            "--untrusted-dir" => arguments.untrusted_dir = value()?.into(),
            // Later options take precedence over earlier ones.
            "--search-path" => drop(
                arguments
                    .search_path
                    .splice(..0, env::split_paths(&value()?)),
            ),
            "--use-prefix" => arguments.options.use_prefix = true,
            "--header-only" => arguments.options.header_only = true,
            "--help" | "-h" => return Ok(Request::Print(USAGE)),
            "--version" => {
                let version = concat!("sgx_edger8r (Motte) ", env!("CARGO_PKG_VERSION"));
                return Ok(Request::Print(version));
            }
            _ if option.starts_with('-') => {
                return Err(format!("unknown option {}", word.display()));
            }
            _ => arguments.inputs.push(word.into()),
        }
    }
    if arguments.inputs.is_empty() {
        return Err("no EDL file is named".into());
    }
    Ok(Request::Generate(arguments))
}

fn run(arguments: &Arguments) -> Result<(), Error> {
    let mut outputs: Vec<(PathBuf, String)> = Vec::new();
    for input in &arguments.inputs {
        let interface = Interface::load(input, &arguments.search_path)?;
        for (side, folder) in [
            (Side::Untrusted, &arguments.untrusted_dir),
            (Side::Trusted, &arguments.trusted_dir),
        ] {
            if !arguments.sides.is_empty() && !arguments.sides.contains(&side) {
                continue;
            }
            for file in generate(&interface, side, arguments.options)? {
                let path = folder.join(file.name);
                match outputs.iter().find(|(other, _)| *other == path) {
                    None => outputs.push((path, file.text)),
                    Some((_, text)) if *text == file.text => {}
                    Some(_) => {
                        let cause = format!("another input also generates {}", path.display());
                        return Err(Error::in_file(input, cause));
                    }
                }
            }
        }
        for warning in interface.warnings() {
            eprintln!("{warning}");
        }
    }
    write_all(&outputs)
}

/// Writes drafts and then renames them, so that a failure leaves the old files as they were.
fn write_all(outputs: &[(PathBuf, String)]) -> Result<(), Error> {
    let draft = |path: &Path| path.with_added_extension(format!("{}.tmp", process::id()));
    let each = |step: &dyn Fn(&Path, &str) -> io::Result<()>| {
        outputs.iter().try_for_each(|(path, text)| {
            step(path, text).map_err(|cause| Error::in_file(path, format!("cannot write: {cause}")))
        })
    };
    let outcome = each(&|path, text| {
        if path.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(draft(path), text)
    })
    .and_then(|()| each(&|path, _| fs::rename(draft(path), path)));
    if outcome.is_err() {
        for (path, _) in outputs {
            // Most drafts do not exist, and the first error is the one to report.
            let _ = fs::remove_file(draft(path));
        }
    }
    outcome
}
