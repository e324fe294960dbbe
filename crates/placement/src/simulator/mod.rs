//! The profiles, the index and the cycle: all that it takes to say where a pod would go.

pub(crate) mod explain;
pub(crate) mod remedy;
pub(crate) mod trial;

use std::sync::Arc;

use serde_json::Value;
use windlass_api::{decode::FieldError, version::KubeVersion};

use crate::{
    cluster::{Cluster, Kind, Object},
    config::Config,
    cycle::Cycle,
    gang::{Gang, Means, Plan, Planner, SEARCH_EFFORT},
    model::{Key, excerpt::excerpt, json::Json, node::Node, pod::Pod, pod_view::PodView},
    plugin::{Approver, GangSettings},
    profile::Provided,
};

/// It answers questions about a cluster, and has no queue and no reservations.
pub struct Simulator {
    pub(crate) config: Config,
    pub(crate) cluster: Cluster,
    pub(crate) cycle: Cycle,
}

/// A pod as if it had just been created with no node.
pub(crate) struct NewPod {
    pub pod: Pod,
    /// The `spec.nodeName` that it had.
    pub named_node: Option<String>,
}

impl Simulator {
    /// `seed` decides among equal nodes.
    pub fn new(config: Config, seed: u64) -> Self {
        Self {
            config,
            cluster: Cluster::default(),
            cycle: Cycle::new(seed),
        }
    }

    /// Stores an object from a watch, or without `json` removes it. One that cannot be read changes
    /// nothing.
    pub fn apply(&mut self, kind: Kind, key: &Key, json: Option<&str>) -> Result<(), FieldError> {
        self.store(key, self.read(kind, json.map(Json::Text))?);
        Ok(())
    }

    /// As `apply`, for an object that has been parsed already.
    pub fn apply_value(&mut self, kind: Kind, key: &Key, object: &Value) -> Result<(), FieldError> {
        self.store(key, self.read(kind, Some(Json::Value(object)))?);
        Ok(())
    }

    fn store(&mut self, key: &Key, object: Object) {
        self.cluster.forget_unused_selectors(std::iter::empty());
        self.cluster.store(key, object);
    }

    pub fn version(&self) -> KubeVersion {
        self.cluster.kube_version
    }

    /// The version is the newest until this is called. Pods that are being resized keep their
    /// count until they change.
    pub fn set_version(&mut self, version: KubeVersion) {
        if std::mem::replace(&mut self.cluster.kube_version, version) != version {
            self.cluster.touch_all();
        }
    }

    /// Sets the time, in Unix seconds, by which a pod's age is measured against `minRuntime`.
    pub fn set_time(&mut self, unix_time: i64) {
        self.cluster.shares.now = unix_time;
    }

    /// The pod as it would be if it were created now, with no node. Nothing is stored.
    pub fn draft<'a>(
        &mut self,
        key: &Key,
        json: impl Into<Json<'a>>,
    ) -> Result<Arc<Pod>, FieldError> {
        let mut pod = self.read_as_new(key, json.into())?.pod;
        // A NodePool keeps a draft beside every placed pod.
        if let Some((placed, _)) = self.cluster.placed(key)
            && placed.uid == pod.uid
        {
            pod.uid = Arc::clone(&placed.uid);
        }
        Ok(Arc::new(pod))
    }

    /// Whether a filter that only the real scheduler has may refuse this pod a node.
    pub fn has_unknown_filter(&self, pod: &Pod) -> bool {
        let profile = self.config.profile(pod.scheduler());
        profile.is_some_and(|index| self.config.profiles[index].has_unknown_filter())
    }

    /// The object's view, with what the profiles read of it beside that.
    pub(crate) fn read(&self, kind: Kind, json: Option<Json<'_>>) -> Result<Object, FieldError> {
        match (kind, json) {
            (Kind::Pod, Some(json)) => {
                let mut view = json.view()?;
                self.complete_view(&mut view, json)?;
                Ok(Object::Pod(Some(view)))
            }
            (Kind::Node, Some(json)) => Ok(Object::Node(Some(self.read_node(json)?))),
            (Kind::Queue, _) if !self.config.reads(kind) => Ok(Object::Queue(None)),
            _ => Object::read(kind, json),
        }
    }

    fn complete_view(&self, view: &mut PodView, json: Json<'_>) -> Result<(), FieldError> {
        view.keep_excerpt(json, &self.config.reach.pod);
        if self.config.reads(Kind::Approval) {
            view.keep_spec_hash(json)?;
        }
        Ok(())
    }

    fn read_node(&self, json: Json<'_>) -> Result<Node, FieldError> {
        let mut node: Node = json.view()?;
        node.excerpt = excerpt(json, &self.config.reach.node);
        Ok(node)
    }

    pub(crate) fn read_as_new(&mut self, key: &Key, json: Json<'_>) -> Result<NewPod, FieldError> {
        let mut view: PodView = json.view()?;
        let named_node = view.renew();
        self.complete_view(&mut view, json)?;

        let (pod, _) = Pod::read(key.clone(), view, self.version(), &mut self.cluster.pools);
        Ok(NewPod { pod, named_node })
    }

    /// A pod that names no profile of ours gets the first.
    fn profile_of(&self, pod: &Pod) -> usize {
        self.config.profile(pod.scheduler()).unwrap_or(0)
    }

    /// The plugin that has this pod wait for approval, if one does.
    pub(crate) fn approver(&self, pod: &Pod) -> Option<Provided<&dyn Approver>> {
        let approver = self.config.profiles[self.profile_of(pod)].approver()?;
        approver
            .value
            .selects(pod, &self.cluster)
            .then_some(approver)
    }

    /// Whether the pod lacks a needed approval of its present spec. Nothing is evicted for it then.
    pub(crate) fn awaits_approval(&self, pod: &Pod) -> bool {
        self.approver(pod).is_some() && !self.cluster.approvals.allows(pod)
    }

    /// The pod's PodGroup, if its profile places gangs.
    pub(crate) fn gang_of(&self, pod: &Pod) -> Option<(Key, Provided<GangSettings>)> {
        let key = pod.group()?;
        Some((key, self.config.profiles[self.profile_of(pod)].gangs()?))
    }

    pub(crate) fn planner(&mut self, profile: usize) -> Planner<'_> {
        Planner {
            profile: &self.config.profiles[profile],
            cycle: &mut self.cycle,
            cluster: &mut self.cluster,
            effort: SEARCH_EFFORT,
        }
    }

    /// The members that are approved go alone, if they are enough.
    pub(crate) fn plan_evictions(&mut self, gang: &Gang, profile: usize) -> Option<Plan> {
        let mut approved = gang.clone();
        approved
            .members
            .retain(|member| !self.awaits_approval(member));
        if approved.members.len() < gang.members.len()
            && let Ok(plan) = self.planner(profile).plan(&approved, Means::Eviction)
        {
            return Some(plan);
        }

        self.planner(profile).plan(gang, Means::Eviction).ok()
    }
}
