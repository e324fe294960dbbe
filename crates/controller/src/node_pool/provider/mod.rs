//! What a pool asks of whoever has the machines.

mod cluster_api;
mod http;

use serde::Deserialize;
use windlass_client::ApiError;

use self::{cluster_api::MachineDeployment, http::MachineApi};
use super::{Pool, Pools};

#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub machines: Vec<Listed>,
    /// The keys that have been counted, by a provider that only keeps a count of machines.
    pub accepted: Vec<String>,
    /// How many of the machines that such a provider counts do not exist yet.
    pub uncreated: usize,
    /// Why no machine can be removed safely now.
    pub frozen: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Listed {
    pub id: String,
    #[serde(default)]
    pub key: String,
    #[serde(default, rename = "providerID")]
    pub provider_id: String,
    pub state: State,
    #[serde(default)]
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum State {
    #[default]
    Pending,
    Running,
    Failed,
    Deleting,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// Nothing was done, for lack of quota or of capacity.
    Quota(String),
    /// Nothing was done.
    Refused(String),
    /// It may have been done.
    Unknown(String),
    /// Nothing was done, because something changed meanwhile. The next pass tries again.
    Stale,
}

impl From<ApiError> for Fault {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Conflict(_) => Self::Stale,
            _ if error.is_inconclusive() => Self::Unknown(error.to_string()),
            _ => Self::Refused(error.to_string()),
        }
    }
}

pub enum Provider {
    ClusterApi(MachineDeployment),
    Http(Box<MachineApi>),
}

impl Pools {
    pub(super) async fn open(&self, pool: &Pool) -> Result<Provider, Fault> {
        let provider = &pool.spec.provider;
        if let Some(spec) = &provider.cluster_api {
            let deployment =
                MachineDeployment::find(&self.context.client, &self.discovery, spec).await?;
            return Ok(Provider::ClusterApi(deployment));
        }
        if let Some(spec) = &provider.http {
            let api = MachineApi::open(&self.context, &self.home, pool, spec).await?;
            return Ok(Provider::Http(Box::new(api)));
        }
        Err(Fault::Refused(
            "spec.provider: set clusterApi or http".to_owned(),
        ))
    }
}

impl Provider {
    pub async fn list(&self) -> Result<Listing, Fault> {
        match self {
            Self::ClusterApi(deployment) => deployment.list().await,
            Self::Http(api) => api.list().await,
        }
    }

    /// Sees to it that there is one machine for each key. A fault comes with the keys that it
    /// concerns.
    pub async fn ensure<'k>(&self, keys: &'k [String]) -> Result<(), (Fault, &'k [String])> {
        match self {
            Self::ClusterApi(deployment) => {
                deployment.ensure(keys).await.map_err(|fault| (fault, keys))
            }
            Self::Http(api) => {
                for key in keys {
                    api.ensure(key)
                        .await
                        .map_err(|fault| (fault, std::slice::from_ref(key)))?;
                }
                Ok(())
            }
        }
    }

    /// A machine that is gone is no error.
    pub async fn delete(&self, id: &str) -> Result<(), Fault> {
        match self {
            Self::ClusterApi(deployment) => deployment.delete(id).await,
            Self::Http(api) => api.delete(id).await,
        }
    }
}
