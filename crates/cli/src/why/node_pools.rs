//! What NodePools say of a pod that waits.

use serde::Serialize;
use serde_json::Value;
use windlass_api::{
    json::{Lenient, controller_of},
    resources,
};
use windlass_client::{ApiError, rest::Url};
use windlass_placement::POD_GROUP_LABEL;

use crate::{session::Session, terminal};

#[derive(Serialize)]
pub struct Decline {
    /// The name of the NodePool.
    pub name: String,
    /// Why the NodePool adds no machine for the pod.
    pub message: String,
}

pub async fn read(session: &Session) -> anyhow::Result<Vec<Value>> {
    let pools = Url::all(resources::NODE_POOLS);
    match pools.list_as(&session.client).await {
        Err(ApiError::Forbidden(_)) => {
            terminal::warn("you may not list nodepools, so what they say of the pod is left out");
            Ok(Vec::new())
        }
        outcome => Ok(outcome?),
    }
}

pub fn declines(pools: &[Value], pod: &Value) -> Vec<Decline> {
    let metadata = &pod["metadata"];
    let owner = &controller_of(pod).unwrap_or(metadata)["uid"];
    let gang = metadata["labels"][POD_GROUP_LABEL]
        .as_str()
        .map(|name| format!("{}/{name}", metadata["namespace"].text()));
    let is_about_pod = |entry: &&Value| match entry["gang"].as_str() {
        Some(declined) => Some(declined) == gang.as_deref(),
        None => entry["owner"] == *owner,
    };

    let decline = |pool: &Value| {
        let entry = pool["status"]["declined"]
            .items()
            .iter()
            .find(is_about_pod)?;
        Some(Decline {
            name: pool["metadata"]["name"].text().to_owned(),
            message: entry["message"].text().to_owned(),
        })
    };
    pools.iter().filter_map(decline).collect()
}
