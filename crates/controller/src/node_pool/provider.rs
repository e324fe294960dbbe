//! What a pool asks of whoever has the machines.

use serde::Deserialize;
use windlass_service::client::{describe, refusal};

use super::{Pool, Pools, cluster_api::MachineDeployment, http::MachineApi};

#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub machines: Vec<Listed>,
    /// For a provider that counts machines and knows no keys: the keys that it has counted,
    pub accepted: Vec<String>,
    /// and how many of its machines do not exist yet.
    pub unborn: usize,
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

impl From<kube::Error> for Fault {
    fn from(error: kube::Error) -> Self {
        match refusal(&error) {
            Some(409) => Self::Stale,
            Some(400..500) => Self::Refused(describe(&error)),
            _ => Self::Unknown(describe(&error)),
        }
    }
}

pub enum Provider {
    ClusterApi(MachineDeployment),
    Http(Box<MachineApi>),
}

impl Pools {
    pub(super) async fn open(&self, pool: &Pool) -> Result<Provider, Fault> {
        let (client, provider) = (&self.context.client, &pool.spec.provider);
        match (&provider.cluster_api, &provider.http) {
            (Some(own), _) => MachineDeployment::find(client, &self.discovery, own)
                .await
                .map(Provider::ClusterApi),
            (_, Some(own)) => Ok(Provider::Http(Box::new(
                MachineApi::open(&self.context, &self.home, pool, own).await?,
            ))),
            _ => Err(Fault::Refused(
                "spec.provider: set clusterApi or http".to_owned(),
            )),
        }
    }
}

impl Provider {
    pub async fn list(&self) -> Result<Listing, Fault> {
        match self {
            Self::ClusterApi(own) => own.list().await,
            Self::Http(own) => own.list().await,
        }
    }

    /// Sees to it that there is one machine for each key. A fault comes with the keys that it concerns.
    pub async fn ensure<'k>(&self, keys: &'k [String]) -> Result<(), (Fault, &'k [String])> {
        match self {
            Self::ClusterApi(own) => own.ensure(keys).await.map_err(|fault| (fault, keys)),
            Self::Http(own) => {
                for (index, key) in keys.iter().enumerate() {
                    own.ensure(key)
                        .await
                        .map_err(|fault| (fault, &keys[index..=index]))?;
                }
                Ok(())
            }
        }
    }

    /// A machine that is gone is no error.
    pub async fn delete(&self, id: &str) -> Result<(), Fault> {
        match self {
            Self::ClusterApi(own) => own.delete(id).await,
            Self::Http(own) => own.delete(id).await,
        }
    }
}
