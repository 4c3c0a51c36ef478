//! Makes one request of a key service that a policy accepts. It needs no monitor.

#![forbid(unsafe_code)]

use std::io::{self, Read};
use std::net::TcpStream;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use key_interface::lines::{self, Result, text};
use key_interface::{MAX_SECRET, Management, policy_digest};
use motte_key_protocol::{IDENTITY, encode};
use motte_tls::{Stream, Time, Transport};

const USAGE: &str = "usage: key-client POLICY ADDRESS:PORT REQUEST
  create        makes the master key, and prints the administrator's token
  grant NAME    prints the token for that key; needs the administrator's token
  key NAME      prints the key; needs its token
  join SOURCE   copies the master key from the server at SOURCE; needs the administrator's token
These are for built applications, and need the administrator's token:
  identity                prints the service's identity, for their manifests
  allow APP POLICY        makes APP whichever enclave that policy accepts
  store APP POLICY NAME   gives it a secret, which comes from stdin
  share APP POLICY NAME   gives it the key of that name as a secret
  remove APP NAME         takes a secret away
  show APP                prints the names of its secrets, and its pins
  revision APP            prints a number that changes with each of these changes
  reset APP PATH          forgets the pin of its volume at PATH
The token is in the variable KEY_TOKEN.";

fn open(address: &str) -> Result<TcpStream> {
    let socket = TcpStream::connect(address).map_err(|error| format!("{address}: {error}"))?;
    socket
        .set_read_timeout(Some(Duration::from_secs(120)))
        .map_err(text)?;
    Ok(socket)
}

fn token() -> Result<String> {
    let token = env::var("KEY_TOKEN").or(Err("set KEY_TOKEN"))?;
    let bytes = hex::decode(token.trim()).or(Err("KEY_TOKEN is no token"))?;
    Ok(hex::encode(bytes))
}

fn read(path: &str) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| format!("{path}: {error}"))
}

fn secret() -> Result<Vec<u8>> {
    let (mut value, mut input) = (Vec::new(), io::stdin().take(MAX_SECRET as u64 + 1));
    input.read_to_end(&mut value).map_err(text)?;
    match value.len() {
        1..=MAX_SECRET => Ok(value),
        _ => Err("a secret must have from 1 byte to 64 KiB".into()),
    }
}

fn management(verb: &str, words: &[&str]) -> Result<Management> {
    Ok(match (verb, words) {
        ("revision", []) => Management::Revision,
        ("allow", &[file]) => Management::Allow {
            policy: read(file)?,
        },
        ("store", &[file, name]) => Management::Store {
            policy: policy_digest(&read(file)?),
            name: name.into(),
            value: secret()?,
        },
        ("share", &[file, name]) => Management::Share {
            policy: policy_digest(&read(file)?),
            name: name.into(),
        },
        ("remove", &[name]) => Management::Remove { name: name.into() },
        ("reset", &[path]) => Management::Reset { path: path.into() },
        ("show", []) => Management::Show,
        _ => return Err(USAGE.into()),
    })
}

/// Carries the records between two enclaves, until the new one answers.
fn relay(server: &mut impl Transport, source: &mut impl Transport) -> Result<String> {
    loop {
        let line = lines::read(server)?;
        match line.split_once(' ') {
            Some(("send", bytes)) => source
                .send(&hex::decode(bytes).map_err(text)?)
                .map_err(text)?,
            Some(("receive", most)) => {
                let mut bytes = vec![0; most.parse::<u16>().map_err(text)?.into()];
                let count = source.receive(&mut bytes).map_err(text)?;
                lines::write(server, &hex::encode(&bytes[..count]))?;
            }
            _ => return Ok(line),
        }
    }
}

fn run(arguments: &[&str]) -> Result<String> {
    let [policy_file, address, words @ ..] = arguments else {
        return Err(USAGE.into());
    };
    let policy = read(policy_file)?;
    let request = match words {
        ["create"] => "create".into(),
        [verb @ ("grant" | "key"), name] => format!("{verb} {} {name}", token()?),
        ["join", _] => format!("join {} {}", token()?, hex::encode(&policy)),
        ["identity"] => format!("{IDENTITY} {}", token()?),
        [verb, application, rest @ ..] => {
            let request = management(verb, rest)?;
            let revision = match request.is_change() {
                true => run(&[policy_file, address, "revision", application])?,
                false => String::new(),
            };
            let change = encode(&(application, revision, request));
            format!("manage {} {change}", token()?)
        }
        _ => return Err(USAGE.into()),
    };
    if request.contains('\n') || request.len() + "export".len() > lines::LONGEST {
        return Err("a name must be one line, and a name or a policy smaller than 127 KiB".into());
    }
    let policy = key_interface::parse_policy(&policy)?;
    let (mut server, _) =
        Stream::connect(open(address)?, &policy, Time::now(), None).map_err(text)?;
    lines::write(&mut server, &request)?;
    let answer = match words {
        ["join", source] => relay(&mut server, &mut open(source)?)?,
        _ => lines::read(&mut server)?,
    };
    let value = lines::outcome(&answer)?;
    match request.starts_with("manage ") {
        true => String::from_utf8(hex::decode(value).map_err(text)?).map_err(text),
        false => Ok(value),
    }
}

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match run(&Vec::from_iter(arguments.iter().map(String::as_str))) {
        Ok(value) => println!("{value}"),
        Err(cause) => {
            eprintln!("key-client: {cause}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
