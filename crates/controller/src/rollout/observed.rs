//! What we read of a Rollout and of its ReplicaSets.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Value, json, value::RawValue};
use windlass_api::{
    GROUP, fingerprint,
    json::{Lenient, controller_of, split_api_version},
    v1alpha1::{
        ABORTED, CLAIMS, Claims, PROMOTION, REPLACING, RolloutSpec, RolloutStatus, RouteClaim,
        UPDATE, Update,
    },
    view,
};

use super::template;
pub use crate::metadata::Metadata;
pub use windlass_api::v1alpha1::SOURCE;

// A Deployment's own annotations, so that kubectl and a Deployment can read our ReplicaSets.
pub use windlass_api::workload::REVISION;
pub const DESIRED: &str = "deployment.kubernetes.io/desired-replicas";
pub const MAX: &str = "deployment.kubernetes.io/max-replicas";
pub const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";

#[derive(Clone, Debug, Deserialize)]
pub struct Rollout {
    pub metadata: Metadata,
    pub spec: RolloutSpec,
    #[serde(default)]
    pub status: RolloutStatus,
}

/// All that one decision rests on.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub rollout: &'a Rollout,
    /// The oldest first.
    pub revisions: &'a [Revision],
    pub routing: &'a Routing,
}

/// Where traffic goes. Positions are those of revisions.
#[derive(Clone, Debug, Default)]
pub struct Routing {
    /// The Service that users reach, and the one of the new revision.
    pub services: [Selection; 2],
    /// `None` without routes, or while one is unusable.
    pub weight: Option<Weights>,
    /// Services that have left the spec, and still select one revision.
    pub former_services: Vec<FormerService>,
    /// Routes that have left the spec, and still have weights of ours.
    pub former_routes: Vec<RouteClaim>,
    /// Routes that have left the spec and have their weights back, which a gateway has yet to
    /// accept.
    pub fading_routes: Vec<FadingRoute>,
    /// What is wrong, if a Service or a route is missing or unusable.
    pub problem: Option<String>,
    /// Whether a HorizontalPodAutoscaler scales the Rollout. It is asked only during a routed
    /// canary or a hold.
    pub has_hpa: bool,
}

#[derive(Clone, Debug)]
pub struct FormerService {
    pub name: String,
    pub revision: usize,
}

#[derive(Clone, Debug)]
pub struct FadingRoute {
    pub claim: RouteClaim,
    pub refusal: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Selection {
    /// The Rollout names no such Service, or it does not exist.
    #[default]
    Absent,
    /// Its selector is not one that we write.
    Other,
    Revision(usize),
}

#[derive(Clone, Debug)]
pub struct Weights {
    /// The highest percentage that any rule gives the canary Service.
    pub most: i64,
    /// Whether every rule has exactly the weights that we would write for it.
    pub is_exact: bool,
    /// Why the gateway may not be following these weights.
    pub refusal: Option<String>,
}

impl Routing {
    /// What the Service that users reach selects.
    pub fn active(&self) -> Selection {
        let [active, _] = self.services;
        active
    }
}

impl Weights {
    /// Whether every rule gives the canary Service exactly this percentage.
    pub fn are_at(&self, percent: i64) -> bool {
        self.most == percent && self.is_exact
    }
}

impl Selection {
    pub fn revision(self) -> Option<usize> {
        if let Self::Revision(index) = self {
            Some(index)
        } else {
            None
        }
    }
}

pub fn position(revisions: &[Revision], name: &str) -> Option<usize> {
    revisions
        .iter()
        .position(|revision| revision.metadata.name == name)
}

impl Rollout {
    /// Canary and BlueGreen, and any update that still has a gate from its time as one.
    pub fn has_steps(&self) -> bool {
        self.spec.canary().is_some()
            || self.spec.blue_green().is_some()
            || self
                .update()
                .is_some_and(|update| update.present_step().is_some())
    }

    /// The update under way, unless it has been aborted.
    pub fn update(&self) -> Option<&Update> {
        self.status
            .update
            .as_ref()
            .filter(|update| update.aborted.is_none())
    }

    pub fn desired(&self) -> i64 {
        self.spec.replicas.into()
    }

    pub fn source(&self) -> String {
        fingerprint::label(self.spec.template.fingerprint())
    }

    /// Whether someone has deleted the stable ReplicaSet of a Rollout that has gates to keep.
    pub fn has_lost_stable(&self, revisions: &[Revision]) -> bool {
        let stable = &self.status.stable_replica_set;
        self.has_steps() && !stable.is_empty() && position(revisions, stable).is_none()
    }

    pub fn has_stable_template(&self) -> bool {
        self.status.stable_template_hash == self.source()
    }

    /// The position of the oldest revision that has the present template.
    pub fn current(&self, revisions: &[Revision]) -> Option<usize> {
        let source = self.source();
        if let Some(index) = revisions
            .iter()
            .position(|revision| revision.source == source)
        {
            return Some(index);
        }

        let meaning = template::meaning(&self.spec.template.to_value());
        revisions
            .iter()
            .position(|revision| revision.meaning == meaning)
    }
}

/// A ReplicaSet that a Rollout controls.
#[derive(Clone, Debug, Default)]
pub struct Revision {
    pub metadata: Metadata,
    pub rollout_name: String,
    pub rollout_uid: String,
    pub number: i64,
    /// The labels that its selector requires, its pod-template-hash among them.
    pub labels: BTreeMap<String, String>,
    pub source: String,
    pub meaning: u64,
    /// The Rollout's replicas, and those with the surge, when this was last sized.
    pub sized_for: Option<(i64, i64)>,
    pub replicas: i64,
    pub min_ready_seconds: i64,
    /// Whether its status describes its present spec.
    pub is_observed: bool,
    pub pods: i64,
    pub ready: i64,
    pub available: i64,
    pub failure: Option<ReplicaFailure>,
    pub record: Record,
    /// A NodePool wants a second pod before it evicts the only one.
    pub is_replacing: bool,
}

/// Why a ReplicaSet cannot make or remove pods.
#[derive(Clone, Debug)]
pub struct ReplicaFailure {
    pub reason: String,
    pub message: String,
}

/// What a ReplicaSet's annotations keep of the Rollout's status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// Set once it has been stable, and higher for each later revision.
    pub promotion: Option<u32>,
    pub aborted: Option<String>,
    pub update: Option<Update>,
    pub claims: Claims,
}

impl Record {
    fn read(annotations: &Value) -> Self {
        Self {
            promotion: annotations[PROMOTION].text().parse().ok(),
            aborted: annotations[ABORTED].as_str().map(str::to_owned),
            update: serde_json::from_str(annotations[UPDATE].text()).ok(),
            claims: serde_json::from_str(annotations[CLAIMS].text()).unwrap_or_default(),
        }
    }

    /// As a merge patch.
    pub fn annotations(&self) -> Value {
        let has_claims = self.claims != Claims::default();
        json!({
            PROMOTION: self.promotion.map(|number| number.to_string()),
            ABORTED: self.aborted,
            UPDATE: self.update.as_ref().map(|update| json!(update).to_string()),
            CLAIMS: has_claims.then(|| json!(self.claims).to_string()),
        })
    }
}

impl Revision {
    /// Its available pods that are not about to be removed.
    pub fn serving(&self) -> i64 {
        self.available.min(self.replicas)
    }

    /// Its pods that a Service would send requests to, and that are not about to be removed.
    pub fn answering(&self) -> i64 {
        self.ready.min(self.replicas)
    }

    /// Whether it has no pods, and is not about to get any.
    pub fn is_empty(&self) -> bool {
        self.replicas == 0 && self.pods == 0 && self.is_observed
    }

    pub fn hash(&self) -> &str {
        self.labels
            .get(template::TEMPLATE_HASH)
            .map_or("", String::as_str)
    }

    pub fn read(object: &Value) -> Option<Self> {
        let owner = controller_of(object).filter(|owner| is_rollout(owner))?;
        let spec = &object["spec"];
        let status = &object["status"];
        let annotation = |key: &str| object["metadata"]["annotations"][key].text();
        let count = |value: &Value| value.as_i64().unwrap_or(0);
        let metadata = Metadata::deserialize(&object["metadata"]).ok()?;
        let failure = status["conditions"].items().iter().find(|condition| {
            condition["type"] == "ReplicaFailure" && condition["status"] == "True"
        });
        let size = |key: &str| annotation(key).parse::<u32>().ok().map(i64::from);

        Some(Self {
            rollout_name: owner["name"].text().to_owned(),
            rollout_uid: owner["uid"].text().to_owned(),
            number: annotation(REVISION).parse::<u32>().unwrap_or(0).into(),
            labels: BTreeMap::deserialize(&spec["selector"]["matchLabels"]).unwrap_or_default(),
            source: annotation(SOURCE).to_owned(),
            meaning: template::meaning(&spec["template"]),
            sized_for: size(DESIRED).zip(size(MAX)),
            replicas: count(&spec["replicas"]),
            min_ready_seconds: count(&spec["minReadySeconds"]),
            is_observed: count(&status["observedGeneration"]) >= metadata.generation,
            pods: count(&status["replicas"]),
            ready: count(&status["readyReplicas"]),
            available: count(&status["availableReplicas"]),
            failure: failure.map(|condition| ReplicaFailure {
                reason: condition["reason"].text().to_owned(),
                message: condition["message"].text().to_owned(),
            }),
            record: Record::read(&object["metadata"]["annotations"]),
            is_replacing: !annotation(REPLACING).is_empty(),
            metadata,
        })
    }
}

fn is_rollout(owner: &Value) -> bool {
    owner["kind"] == "Rollout" && split_api_version(owner["apiVersion"].text()).0 == GROUP
}

/// A watched ReplicaSet. Finding out that it is someone else's costs little.
#[derive(Clone)]
pub enum Watched {
    Ours(Box<Revision>),
    /// A revision of a workload that has gone.
    Orphan,
    Foreign,
}

impl<'de> Deserialize<'de> for Watched {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: view::Metadata,
        }

        let raw = <&RawValue>::deserialize(deserializer)?.get();
        let head: Head = serde_json::from_str(raw).map_err(D::Error::custom)?;
        if head
            .metadata
            .controller()
            .is_some_and(|owner| owner.kind != "Rollout")
        {
            return Ok(Self::Foreign);
        }

        let object = serde_json::from_str(raw).map_err(D::Error::custom)?;
        Ok(match Revision::read(&object) {
            Some(revision) => Self::Ours(Box::new(revision)),
            None if is_orphan(&object) => Self::Orphan,
            None => Self::Foreign,
        })
    }
}

pub fn is_orphan(replica_set: &Value) -> bool {
    let metadata = &replica_set["metadata"];
    controller_of(replica_set).is_none()
        && metadata["deletionTimestamp"].is_null()
        && metadata["annotations"][REVISION].is_string()
}
