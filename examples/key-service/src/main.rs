//! Runs the enclave, and gives it sockets and files.

#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::time::{Duration, Instant};
use std::{env, thread};

use key_interface::lines::text;
use key_interface::{ServiceClient, System};
use motte_host::{Enclave, Launch, include_enclave};
use tempfile::NamedTempFile;

const ENCLAVE: &[u8] = include_enclave!("key-enclave");
const USAGE: &str = "usage: key-service ADDRESS:PORT SEALED-FILE
       key-service --new ADDRESS:PORT SEALED-FILE    lets the first client give it a master key
       key-service enclave >FILE                     prints the signed enclave, for `motte policy`";
const WORKERS: usize = 8;
/// For a whole connection, so that a slow client cannot keep a worker.
const TIME_LIMIT: Duration = Duration::from_secs(60);

thread_local! {
    static CONNECTION: RefCell<Option<(TcpStream, Instant)>> = const { RefCell::new(None) };
}

fn with_socket<T>(work: impl FnOnce(&mut TcpStream) -> io::Result<T>) -> Result<T, String> {
    CONNECTION.with_borrow_mut(|connection| {
        let (socket, start) = connection.as_mut().ok_or("there is no connection")?;
        let left = TIME_LIMIT
            .checked_sub(start.elapsed())
            .ok_or("the client is too slow")?;
        socket.set_read_timeout(Some(left)).map_err(text)?;
        socket.set_write_timeout(Some(left)).map_err(text)?;
        work(socket).map_err(text)
    })
}

struct Linux {
    sealed_file: PathBuf,
    /// The folder with a file for each built application.
    records: PathBuf,
    started_at: Instant,
}

impl Linux {
    /// After a crash the file is whole or absent, and it is never replaced.
    fn create_sealed_file(&self, sealed: &[u8]) -> io::Result<()> {
        let folder = self.sealed_file.parent().ok_or(ErrorKind::InvalidInput)?;
        durable_file(folder, sealed)?.persist_noclobber(&self.sealed_file)?;
        File::open(folder)?.sync_all()
    }

    fn write_record(&self, name: &str, encrypted: &[u8]) -> io::Result<()> {
        if !self.records.exists() {
            fs::create_dir_all(&self.records)?;
            File::open(self.records.join(".."))?.sync_all()?;
        }
        durable_file(&self.records, encrypted)?.persist(self.records.join(name))?;
        File::open(&self.records)?.sync_all()
    }
}

fn durable_file(folder: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

impl System for Linux {
    fn receive(&self, most: u32) -> Result<Vec<u8>, String> {
        let mut bytes = vec![0; most as usize];
        let count = with_socket(|socket| socket.read(&mut bytes))?;
        bytes.truncate(count);
        Ok(bytes)
    }

    fn send(&self, bytes: Vec<u8>) -> Result<(), String> {
        with_socket(|socket| socket.write_all(&bytes))
    }

    fn store(&self, sealed: Vec<u8>) -> Result<(), String> {
        let outcome = self.create_sealed_file(&sealed);
        outcome.map_err(|error| format!("cannot store the master key: {error}"))
    }

    fn read_record(&self, name: String) -> Result<Option<Vec<u8>>, String> {
        match fs::read(self.records.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read
                .map(Some)
                .map_err(|error| format!("cannot read the application's record: {error}")),
        }
    }

    fn replace_record(&self, name: String, encrypted: Vec<u8>) -> Result<(), String> {
        let outcome = self.write_record(&name, &encrypted);
        outcome.map_err(|error| format!("cannot store the application's record: {error}"))
    }

    fn uptime(&self) -> u64 {
        self.started_at.elapsed().as_millis() as u64
    }
}

fn serve(address: &str, sealed_file: &str, may_be_new: bool) -> Result<(), Box<dyn Error>> {
    let sealed = match fs::read(sealed_file) {
        Err(error) if error.kind() == ErrorKind::NotFound && may_be_new => None,
        read => Some(read.map_err(|error| format!("{sealed_file}: {error}"))?),
    };
    let linux = Linux {
        sealed_file: std::path::absolute(sealed_file)?,
        records: std::path::absolute(format!("{sealed_file}.applications"))?,
        started_at: Instant::now(),
    };
    let enclave = Enclave::load(ENCLAVE, Launch::Production)?;
    let service = ServiceClient(enclave.serving(move |request| linux.serve(request)));
    let (quote, quote_file) = (service.start(sealed)??, format!("{sealed_file}.quote"));
    fs::write(&quote_file, quote).map_err(|error| format!("{quote_file}: {error}"))?;
    let listener = TcpListener::bind(address).map_err(|error| format!("{address}: {error}"))?;
    println!("listening on {address}");
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| work(&listener, &service));
        }
    });
    Ok(())
}

fn work(listener: &TcpListener, service: &ServiceClient<Enclave>) {
    for socket in listener.incoming().flatten() {
        let _ = socket.set_nodelay(true);
        CONNECTION.set(Some((socket, Instant::now())));
        match service.serve_connection() {
            Ok(Ok(())) => {}
            Ok(Err(cause)) => eprintln!("key-service: {cause}"),
            Err(status) => {
                eprintln!("key-service: {status}");
                process::exit(1);
            }
        }
        CONNECTION.set(None);
    }
}

fn main() -> ExitCode {
    let outcome = match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [word] if word == "enclave" => io::stdout().write_all(ENCLAVE).map_err(Into::into),
        [flag, address, sealed_file] if flag == "--new" => serve(address, sealed_file, true),
        [address, sealed_file] => serve(address, sealed_file, false),
        _ => Err(USAGE.into()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("key-service: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
