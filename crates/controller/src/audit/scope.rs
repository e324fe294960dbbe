//! The resources that a policy's audit reads.

use std::fmt;

use kube::Client;
use serde_json::Value;
use windlass_admission::Policy;
use windlass_api::{
    json::{Lenient, split_api_version},
    workload::WORKLOADS,
};
use windlass_service::rest::Url;

pub const FORBIDDEN: &str = "the controller may not list it; grant that in a ClusterRole labelled windlass.dev/aggregate-to-audit=true";

/// Beside pods and workloads, what a rule with a wildcard is audited on. The chart lets us list these.
const COMMON: [(&str, &str); 4] = [
    ("v1", "namespaces"),
    ("v1", "persistentvolumeclaims"),
    ("v1", "services"),
    ("networking.k8s.io/v1", "ingresses"),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub resource: String,
    pub api_version: String,
}

impl Target {
    fn new((api_version, resource): (&str, &str)) -> Self {
        Self { resource: resource.to_owned(), api_version: api_version.to_owned() }
    }

    pub fn url(&self) -> Url {
        Url::new(&self.api_version, &self.resource, "")
    }
}

/// As kubectl names it, whatever the version.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match split_api_version(&self.api_version).0 {
            "" => f.write_str(&self.resource),
            group => write!(f, "{}.{group}", self.resource),
        }
    }
}

pub struct Scope {
    pub targets: Vec<Target>,
    /// What is left out, each with the reason.
    pub gaps: Vec<String>,
}

/// Pods and workloads.
pub fn standing() -> Vec<Target> {
    let workloads = WORKLOADS.iter().map(|own| Target::new((&own.api_version(), own.resource)));
    workloads.chain([Target::new(("v1", "pods"))]).collect()
}

pub async fn of(policy: &Policy, client: &Client) -> kube::Result<Scope> {
    let mut scope = Scope { targets: standing(), gaps: policy.unauditable_parts() };
    for (group, version, resource) in policy.created_resources() {
        if group == "*" || resource.starts_with('*') {
            scope.targets.extend(COMMON.map(Target::new));
            scope.gaps.push("rules with a wildcard: only pods, workloads, Services, Ingresses, claims and Namespaces are read".to_owned());
        } else if !resource.contains('/') {
            let version = match (group, version) {
                ("", _) => "v1".to_owned(),
                (_, "*") => {
                    let Some(served) = Url::raw("/apis").join(group).get::<Value>(client).await? else {
                        continue;
                    };
                    served["preferredVersion"]["groupVersion"].text().to_owned()
                }
                _ => format!("{group}/{version}"),
            };
            scope.targets.push(Target::new((&version, resource)));
        }
    }
    Ok(scope)
}
