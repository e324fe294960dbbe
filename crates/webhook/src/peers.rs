//! The other replicas, which one that has lost the API server can still ask.
//!
//! Each writes its address into an annotation of the Lease, and remembers the others' from there.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use futures::future::join_all;
use kube::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use windlass_api::json::Lenient;
use windlass_client::{ApiResult, rest::Url};
use windlass_server::{
    health::REPLICA_PATH,
    outside::{Endpoint, Method},
};

const ADDRESSES_ANNOTATION: &str = "windlass.dev/replicas";
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// Replicas that cannot reach each other remove each other's address, and must not do so without
/// pause.
const MIN_JOIN_INTERVAL: Duration = Duration::from_secs(60);

/// The address of each replica's metrics port, by its identity.
type Addresses = BTreeMap<String, SocketAddr>;

/// What another replica says of itself.
struct Reply {
    identity: String,
    is_leader: bool,
}

pub struct Peers {
    client: Client,
    lease: Url,
    identity: String,
    /// This is `None` if no other replica can call this one.
    address: Option<SocketAddr>,
    known: Addresses,
    joined_at: Option<Instant>,
}

impl Peers {
    pub fn new(client: Client, lease: Url, identity: String, address: Option<SocketAddr>) -> Self {
        Self {
            client,
            lease,
            identity,
            address,
            known: Addresses::new(),
            joined_at: None,
        }
    }

    /// Reads the addresses, and adds ours. It succeeds if the API server has answered about the
    /// Lease.
    pub async fn refresh(&mut self) -> ApiResult<()> {
        let Some(lease) = self.lease.clone().get::<Value>(&self.client).await? else {
            return Ok(());
        };
        self.known = addresses_in(&lease);

        if let Some(address) = self.address
            && self.should_join()
            && let Err(error) = self.join(address).await
        {
            tracing::debug!(%error, "cannot join the roster of replicas yet");
        }
        Ok(())
    }

    pub async fn any_leads(&self) -> bool {
        let replies = self.ask_others().await;
        replies.iter().any(|reply| reply.is_leader)
    }

    fn should_join(&self) -> bool {
        let joined_lately = self
            .joined_at
            .is_some_and(|time| time.elapsed() < MIN_JOIN_INTERVAL);
        !self.known.contains_key(&self.identity) && !joined_lately
    }

    /// Adds our address to the Lease, and removes those that were asked and did not reply.
    async fn join(&mut self, address: SocketAddr) -> ApiResult<()> {
        let replies = self.ask_others().await;
        let mut lease: Value = self.lease.clone().require(&self.client).await?;

        let mut addresses = addresses_in(&lease);
        addresses.retain(|identity, _| {
            let was_asked = self.known.contains_key(identity);
            !was_asked || replies.iter().any(|reply| reply.identity == *identity)
        });
        addresses.insert(self.identity.clone(), address);

        let annotations = lease.slot("metadata").slot("annotations");
        *annotations.slot(ADDRESSES_ANNOTATION) = json!(addresses).to_string().into();
        self.lease.clone().put(&self.client, &lease).await?;

        self.joined_at = Some(Instant::now());
        Ok(())
    }

    async fn ask_others(&self) -> Vec<Reply> {
        let mut calls = Vec::new();
        for (identity, address) in &self.known {
            if *identity != self.identity {
                calls.push(ask(identity.clone(), *address));
            }
        }

        join_all(calls).await.into_iter().flatten().collect()
    }
}

fn addresses_in(lease: &Value) -> Addresses {
    let annotation = lease["metadata"]["annotations"][ADDRESSES_ANNOTATION].text();
    serde_json::from_str(annotation).unwrap_or_default()
}

async fn ask(identity: String, address: SocketAddr) -> Option<Reply> {
    let endpoint = Endpoint::new(&format!("http://{address}"), None, None);
    let call = endpoint.call(Method::GET, REPLICA_PATH, "application/json", Vec::new());
    let Ok(Ok((_, answer))) = timeout(CALL_TIMEOUT, call).await else {
        return None;
    };

    // The address may have gone to another pod since it was written.
    if answer["identity"] != identity {
        return None;
    }
    Some(Reply {
        identity,
        is_leader: answer["leads"] == true,
    })
}
