//! The secrets and pins of built applications.
//!
//! An application's file is read once, and after that only written. So the host can bring back an older
//! state only by starting the service anew. The pins share that file with the policy, so a host that
//! withholds it has a service that refuses the application, and not one that has merely no pins.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use key_interface::lines::{Result, text};
use key_interface::{MAX_SECRET, Management, SystemClient, parse_policy, policy_digest};
use motte_enclave::Host;
use motte_key_protocol::{Answer, Message, Request, pins, verify_agent};
use spin::mutex::SpinMutex;

use crate::master::{Master, Purpose};
use crate::{NOW, records};

/// The whole record is written with each new pin.
const MAX_RECORD: usize = 1 << 20;

#[derive(Clone, Default, BorshSerialize, BorshDeserialize)]
struct Application {
    revision: [u8; 16],
    policy: Vec<u8>,
    secrets: BTreeMap<String, Vec<u8>>,
    pins: pins::Record,
}

type Shared = Arc<SpinMutex<Application>>;

static APPLICATIONS: SpinMutex<BTreeMap<String, Shared>> = SpinMutex::new(BTreeMap::new());

/// Of two threads that have read the file, the first one's copy counts.
fn remember(name: &str, application: Application) -> Shared {
    let shared = Arc::new(SpinMutex::new(application));
    (APPLICATIONS.lock().entry(name.into()).or_insert(shared)).clone()
}

fn find(name: &str) -> Result<Option<Shared>> {
    if let Some(known) = APPLICATIONS.lock().get(name) {
        return Ok(Some(known.clone()));
    }
    let stored = records::read(name)?.map(|record| borsh::from_slice(&record).map_err(text));
    Ok(stored.transpose()?.map(|stored| remember(name, stored)))
}

fn unknown(name: &str) -> String {
    format!("the administrator has allowed no application named {name}")
}

impl Application {
    /// Nobody hears of a change before it is stored.
    fn change<T>(&mut self, name: &str, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut changed = self.clone();
        let outcome = work(&mut changed)?;
        let record = borsh::to_vec(&changed).map_err(text)?;
        if record.len() > MAX_RECORD {
            return Err("an application's policy, secrets and pins may take 1 MiB".into());
        }
        if record != borsh::to_vec(self).map_err(text)? {
            records::replace(name, record)?;
        }
        *self = changed;
        Ok(outcome)
    }

    fn manage(&mut self, revision: &str, request: Management) -> Result<String> {
        if request.is_change() && revision != hex::encode(self.revision) {
            return Err("the application has changed meanwhile; try again".into());
        }
        match request {
            Management::Allow { policy } => self.policy = policy,
            Management::Store { policy, .. } | Management::Share { policy, .. }
                if policy != policy_digest(&self.policy) =>
            {
                return Err(
                    "the service has another policy for this application; allow this one first"
                        .into(),
                );
            }
            Management::Store { value, .. } if value.len() > MAX_SECRET => {
                return Err("a secret may take 64 KiB".into());
            }
            Management::Store { name, value, .. } => _ = self.secrets.insert(name, value),
            Management::Share { name, .. } => {
                let key = Master::get()?.derive(Purpose::Key(&name));
                self.secrets.insert(name, key.into());
            }
            Management::Remove { name } => {
                self.secrets.remove(&name).ok_or("it has no such secret")?;
            }
            Management::Reset { path } => {
                (self.pins.reset(&path).then_some(())).ok_or("it has no such pin")?;
            }
            Management::Show => {
                let secrets = self.secrets.keys().map(|name| format!("secret {name}"));
                let pins = self.pins.pins().values().map(|pin| format!("pin {pin}"));
                return Ok(Vec::from_iter(secrets.chain(pins)).join("\n"));
            }
            Management::Revision => return Ok(hex::encode(self.revision)),
        }
        motte_enclave::random(&mut self.revision).map_err(text)?;
        Ok("done".into())
    }
}

/// For the administrator alone.
pub fn manage(name: &str, revision: &str, request: Management) -> Result<String> {
    let application = match &request {
        Management::Revision => find(name)?.unwrap_or_default(),
        Management::Allow { policy } => {
            parse_policy(policy)?;
            find(name)?.unwrap_or_else(|| remember(name, Application::default()))
        }
        _ => find(name)?.ok_or_else(|| unknown(name))?,
    };
    (application.lock()).change(name, |application| application.manage(revision, request))
}

/// `certificate` is that of whoever has sent the message.
pub fn serve(
    Message {
        application: name,
        request,
    }: Message,
    certificate: &[u8],
) -> Result<Answer> {
    let Some(application) = find(&name)? else {
        return Ok(Answer::Refused(unknown(&name)));
    };
    let mut application = application.lock();
    if let Err(cause) = verify_agent(certificate, &parse_policy(&application.policy)?, NOW) {
        return Ok(Answer::Refused(format!(
            "this enclave is not {name}: {cause}"
        )));
    }
    Ok(match request {
        Request::Secret(secret) => match application.secrets.get(&secret) {
            Some(value) => Answer::Secret(value.clone()),
            None => Answer::Refused(format!("it has no such secret for {name}")),
        },
        Request::Pins => Answer::Pins(application.pins.pins().clone()),
        Request::Update(update) => {
            let now = Duration::from_millis(SystemClient(Host).uptime().map_err(text)?);
            application.change(&name, |application| {
                Ok(application.pins.update(update, now))
            })?
        }
    })
}
