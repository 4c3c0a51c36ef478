//! The node's labels, and its EPC as an extended resource.

use std::time::Duration;

use motte_abi::attestation::Protection;
use motte_abi::settings::Mode;
use motte_abi::weakness::Weakness;
use motte_common::size::{MIB, Size};
use serde_json::{Map, Value, json};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::api::Api;
use crate::module::Launch;
use crate::problem::Problem;
use crate::{DOMAIN, TICK, offers_enclaves};

/// Covers the frames that the module keeps back for paging, so that every limit can be reached.
const PAGING_RESERVE: u64 = MIB;
/// A kubelet may zero the resource as it starts, and a deleted node comes back bare. A patch that
/// changes nothing writes nothing.
const REPEAT: Duration = Duration::from_secs(30);

pub fn epc_resource() -> String {
    format!("{DOMAIN}/epc")
}

pub async fn publish(api: &Api, reserved: Size, mut launch: watch::Receiver<Option<Launch>>) {
    let mut problem = Problem::default();
    loop {
        let patch = patch(&launch.borrow_and_update(), reserved);
        let pause = match problem.note(api.patch_node(&patch).await) {
            Some(()) => REPEAT,
            None => 3 * TICK,
        };
        // Either is a reason to go on.
        let _ = timeout(pause, launch.changed()).await;
    }
}

/// A JSON merge patch, in which null removes a label.
fn patch(launch: &Option<Launch>, Size(reserved): Size) -> Value {
    let mut labels = Map::new();
    let mut label = |name: String, value: Option<bool>| {
        let value = value.map(|value| value.to_string());
        labels.insert(format!("{DOMAIN}/{name}"), value.into());
    };
    label("enclaves".into(), Some(offers_enclaves(launch)));
    let launch = launch.as_ref();
    label("development".into(), launch.map(|it| it.is_development));
    for one in Protection::ALL {
        let value = launch.map(|it| it.protections & one.bit() != 0);
        label(format!("protection.{one}"), value);
    }
    for &one in Weakness::ALL {
        let value = launch.and_then(|it| Some(it.weaknesses?.contains(one)));
        label(format!("weakness.{one}"), value);
    }
    for one in Mode::ALL {
        let value = launch.map(|it| it.modes & one.bit() != 0);
        label(format!("mode.{}", one.text()), value);
    }

    let bytes = launch.map_or(0, |it| it.epc_bytes);
    let offered = bytes
        .saturating_sub(PAGING_RESERVE)
        .saturating_sub(reserved);
    let epc = json!({ epc_resource(): format!("{}Ki", offered >> 10) });
    json!({
        "metadata": { "labels": labels },
        "status": { "capacity": epc, "allocatable": epc },
    })
}
