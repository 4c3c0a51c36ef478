//! An enclave that keeps a master key, serves keys that follow from it, and copies it to its peers.
//! It also keeps secrets and pins for built applications.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod applications;
mod master;
mod records;
mod transports;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use hex::FromHex;
use key_interface::Service;
use key_interface::lines::{self, Result, text};
use motte_key_protocol::{IDENTITY, VERB, decode, encode};
use motte_tls::certificate::Contents;
use motte_tls::{Identity, Policy, Stream, Time};
use spin::Once;

use master::{Master, Purpose};
use transports::{Relay, Socket};

/// The host could turn its clock back, so a peer's enrollment must be one that does not expire.
const NOW: Time = Time::Unknown;

struct Keys(Once<Identity>);

static KEYS: Keys = Keys(Once::new());

motte_enclave::export!(KEYS);

impl Service for Keys {
    fn start(&self, sealed: Option<Vec<u8>>) -> Result<Vec<u8>> {
        if let Some(sealed) = sealed {
            Master::restore(&sealed)
                .map_err(|cause| format!("cannot open the master key: {cause}"))?;
        }
        let identity = self
            .0
            .try_call_once(|| Identity::generate(motte_enclave::quote));
        let contents = identity.and_then(|identity| Contents::parse(identity.certificate()));
        Ok(contents.map_err(text)?.quote.into())
    }

    /// The host reads the error, so what a request says goes only into the answer.
    fn serve_connection(&self) -> Result<()> {
        let identity = self.0.get().ok_or("the service has not started")?;
        let mut client = Stream::accept_anyone(Socket, identity).map_err(text)?;
        let mut request = lines::read(&mut client)?;
        loop {
            let answer = lines::answer(carry_out(&request, &mut client, identity));
            lines::write(&mut client, &answer)?;
            // An agent asks whom it has reached, and only then makes its one request.
            match (request == IDENTITY).then(|| lines::read(&mut client)) {
                Some(Ok(next)) => request = next,
                Some(Err(_)) => return Ok(()),
                None => break,
            }
        }
        client.close().map_err(text)
    }
}

fn carry_out(request: &str, client: &mut Stream<Socket>, identity: &Identity) -> Result<String> {
    let as_admin = |token| Master::get()?.check(Purpose::AdminToken, token);
    match request.splitn(3, ' ').collect::<Vec<_>>()[..] {
        ["create"] => {
            let mut master = Master([0; 32]);
            motte_enclave::random(&mut master.0).map_err(text)?;
            Ok(master.store()?.derive(Purpose::AdminToken))
        }
        ["grant", token, name] => Ok(as_admin(token)?.derive(Purpose::Token(name))),
        ["key", token, name] => {
            let master = Master::get()?.check(Purpose::Token(name), token)?;
            Ok(master.derive(Purpose::Key(name)))
        }
        // Whoever chooses the policy can get the master key, so that is the administrator and not the host.
        ["export", token, policy] => {
            let master = as_admin(token)?;
            let verdict = client.verify_peer(&parse(policy)?, NOW);
            verdict.map_err(|cause| format!("the new server is refused: {cause}"))?;
            Ok(hex::encode(master.0))
        }
        ["join", token, policy] => {
            Master::require_none()?;
            let connection = Stream::connect(Relay(client), &parse(policy)?, NOW, Some(identity));
            let (mut source, _) =
                connection.map_err(|cause| format!("the source is refused: {cause}"))?;
            lines::write(&mut source, &format!("export {token} {policy}"))?;
            let master = lines::outcome(&lines::read(&mut source)?)?;
            let master = Master(FromHex::from_hex(master).map_err(text)?);
            master.check(Purpose::AdminToken, token)?;
            master.store().map(|_| "joined".into())
        }
        [IDENTITY] => Ok(Master::get()?.derive(Purpose::Identity)),
        // The host chooses which service a connection reaches, and only the true one knows the token.
        [IDENTITY, token] => Ok(as_admin(token)?.derive(Purpose::Identity)),
        ["manage", token, change] => {
            as_admin(token)?;
            let (application, revision, change): (String, String, _) = decode(change)?;
            applications::manage(&application, &revision, change).map(hex::encode)
        }
        [VERB, message] => {
            let certificate = client.peer_certificate().map_err(text)?;
            Ok(encode(&applications::serve(decode(message)?, certificate)?))
        }
        _ => Err("there is no such request".into()),
    }
}

fn parse(policy: &str) -> Result<Policy> {
    key_interface::parse_policy(&hex::decode(policy).map_err(text)?)
}
