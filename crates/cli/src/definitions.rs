//! `add-definitions`: other projects' kinds that Windlass uses, for a cluster that lacks them.

use kube::Api;
use serde_json::Value;
use windlass_api::{json::Lenient, manifest, resources};
use windlass_client::{ApiError, rest::Url};

use crate::{
    conditions,
    session::{Session, watch_until, within_timeout},
    terminal,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl windlass add-definitions gangs reports

Install Kyverno or scheduler-plugins first, if you plan to: their charts bring these definitions.")]
pub struct Args {
    #[arg(value_enum, required = true)]
    features: Vec<Feature>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Feature {
    /// PodGroup, of scheduler-plugins
    Gangs,
    /// PolicyReport and ClusterPolicyReport, of the Policy Working Group
    Reports,
}

impl Feature {
    pub fn definitions(self) -> Vec<Value> {
        let text = match self {
            Self::Gangs => include_str!("../../../manifests/shared/pod-groups.yaml"),
            Self::Reports => include_str!("../../../manifests/shared/policy-reports.yaml"),
        };
        manifest::read(text.as_bytes())
            .into_iter()
            .flatten()
            .map(|document| document.object)
            .collect()
    }
}

pub fn collection() -> Url {
    Url::all(resources::DEFINITIONS)
}

pub fn is_established(definition: &Value) -> bool {
    conditions::is_true(definition, "Established")
}

pub async fn run(args: &Args, session: &Session) -> anyhow::Result<bool> {
    let features = args.features.iter();
    for definition in features.flat_map(|feature| feature.definitions()) {
        let name = definition["metadata"]["name"].text();
        let outcome = match collection()
            .post::<Value>(&session.client, &definition)
            .await
        {
            Ok(_) => "created",
            Err(ApiError::Conflict(_)) => "exists, and is left as it is",
            Err(error) => return Err(error.into()),
        };

        let definitions = Api::all_with(session.client.clone(), &resources::DEFINITIONS.into());
        within_timeout(name, watch_until(definitions, name, is_established)).await?;
        terminal::print(&format!("{name} {outcome}\n"))?;
    }

    terminal::note(
        "a chart that brings these later needs `helm install --take-ownership`, \
         and with Helm 4 `--force-conflicts` too",
    );
    Ok(true)
}
