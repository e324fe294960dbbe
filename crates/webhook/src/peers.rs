//! The other replicas, which one that has lost the API server can still ask.
//!
//! Each writes its address into an annotation of the Lease, and remembers the others' from there.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use futures::future::join_all;
use kube::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use windlass_api::json::Lenient;
use windlass_service::{
    health::REPLICA_PATH,
    outside::{Endpoint, Method},
    rest::Url,
};

const ROSTER: &str = "windlass.dev/replicas";
const CALL_LIMIT: Duration = Duration::from_secs(1);
/// Replicas that cannot reach each other strike each other off, and must not do so without pause.
const ENLIST_PAUSE: Duration = Duration::from_secs(60);

/// The address of each replica's metrics port, by its identity.
type Roster = BTreeMap<String, SocketAddr>;

pub struct Peers {
    client: Client,
    lease: Url,
    identity: String,
    /// `None` if no other replica can call this one.
    address: Option<SocketAddr>,
    roster: Roster,
    enlisted_at: Option<Instant>,
}

impl Peers {
    pub fn new(client: Client, lease: Url, identity: String, address: Option<SocketAddr>) -> Self {
        Self {
            client,
            lease,
            identity,
            address,
            roster: Roster::new(),
            enlisted_at: None,
        }
    }

    /// Reads the roster, and joins it. It succeeds if the API server has answered about the Lease.
    pub async fn refresh(&mut self) -> kube::Result<()> {
        let Some(lease) = self.lease.clone().get::<Value>(&self.client).await? else {
            return Ok(());
        };
        self.roster = roster_of(&lease);

        if let Some(address) = self.address
            && !self.roster.contains_key(&self.identity)
            && self
                .enlisted_at
                .is_none_or(|time| time.elapsed() >= ENLIST_PAUSE)
            && let Err(error) = self.enlist(address).await
        {
            tracing::debug!(%error, "cannot join the roster of replicas yet");
        }
        Ok(())
    }

    pub async fn any_leads(&self) -> bool {
        self.roll_call()
            .await
            .values()
            .any(|answer| answer["leads"] == true)
    }

    async fn enlist(&mut self, address: SocketAddr) -> kube::Result<()> {
        let answers = self.roll_call().await;
        let mut lease: Value = self.lease.clone().require(&self.client).await?;

        let mut roster = roster_of(&lease);
        roster.retain(|identity, _| {
            answers.contains_key(identity) || !self.roster.contains_key(identity)
        });
        roster.insert(self.identity.clone(), address);
        *lease.slot("metadata").slot("annotations").slot(ROSTER) = json!(roster).to_string().into();

        self.lease.clone().put(&self.client, &lease).await?;
        self.enlisted_at = Some(Instant::now());
        Ok(())
    }

    /// What the others say of themselves, by identity. An address may have gone to another pod since.
    async fn roll_call(&self) -> BTreeMap<String, Value> {
        let others = self
            .roster
            .iter()
            .filter(|(identity, _)| **identity != self.identity);
        let calls = others.map(|(identity, address)| ask(identity.clone(), *address));
        join_all(Vec::from_iter(calls))
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}

fn roster_of(lease: &Value) -> Roster {
    serde_json::from_str(lease["metadata"]["annotations"][ROSTER].text()).unwrap_or_default()
}

async fn ask(identity: String, address: SocketAddr) -> Option<(String, Value)> {
    let endpoint = Endpoint::new(&format!("http://{address}"), None, None);
    let call = endpoint.call(Method::GET, REPLICA_PATH, "application/json", Vec::new());
    let (_, answer) = timeout(CALL_LIMIT, call).await.ok()?.ok()?;
    (answer["identity"] == identity).then_some((identity, answer))
}
