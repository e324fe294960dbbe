//! Which workload is restarted next, and what the template's status says of it. Pure.
//!
//! A workload is named in the status before it is touched, so a crash cannot lead to two at once.

use jiff::Timestamp;
use windlass_admission::Template;
use windlass_api::{
    condition::whole_seconds,
    v1alpha1::{SidecarRestart, SidecarTemplateStatus, SidecarUpdate},
};

use super::{
    pods::{Census, Owner},
    troubles::{self, Troubles},
    workload::{DEADLINE, Health},
};

pub struct Observed<'a> {
    pub template: &'a Template,
    pub status: &'a SidecarTemplateStatus,
    pub census: &'a Census,
    /// The health of each workload that [`followed`] names, in its order.
    pub lagging: Vec<Health>,
    /// What came of the restart that [`due`] names.
    pub attempt: Option<Attempt>,
    pub now: Timestamp,
}

/// How a workload stands after an attempt to restart it.
pub enum Attempt {
    Made(Health),
    /// The API server does not let us change the workload, for this reason.
    Refused(String),
}

pub struct Plan<'a> {
    /// The workloads that have not become healthy since their restart.
    pub lagging: Vec<SidecarRestart>,
    pub next: Next<'a>,
}

pub enum Next<'a> {
    Report(Progress),
    Search(Search<'a>),
}

/// Another workload may have its turn. Only the API server can say whether one may be restarted.
pub struct Search<'a> {
    /// The owners of stale pods, in the order in which to try them.
    pub owners: Vec<&'a Owner>,
    troubles: Troubles,
}

/// What a search has found.
pub enum Found {
    Restartable(SidecarRestart),
    /// Every workload must be skipped, and this says why of the first.
    Skipped(String),
    NoWorkload,
}

/// What the template's status should say of its restarts.
pub struct Progress {
    pub restarting: Option<SidecarRestart>,
    pub reason: Reason,
    pub message: String,
}

/// The reason of the `Updated` condition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    AllCurrent,
    Manual,
    NotInEffect,
    Restarting,
    Skipped,
    Halted,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::AllCurrent => "AllCurrent",
            Self::Manual => "Manual",
            Self::NotInEffect => "NotInEffect",
            Self::Restarting => "Restarting",
            Self::Skipped => "Skipped",
            Self::Halted => "Halted",
        }
    }
}

impl Progress {
    fn waiting(restart: SidecarRestart) -> Self {
        Self {
            message: format!("waiting for {restart}"),
            restarting: Some(restart),
            reason: Reason::Restarting,
        }
    }

    fn idle(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            restarting: None,
            reason,
            message: message.into(),
        }
    }
}

fn may_restart(template: &Template) -> bool {
    template.spec.update == SidecarUpdate::Restart
}

/// The lagging workloads whose health a plan needs.
pub fn followed<'a>(
    template: &Template,
    status: &'a SidecarTemplateStatus,
) -> &'a [SidecarRestart] {
    if may_restart(template) {
        &status.lagging
    } else {
        &[]
    }
}

/// The restart that an earlier plan has stored, if it is still to be carried out.
pub fn due<'a>(
    template: &Template,
    status: &'a SidecarTemplateStatus,
) -> Option<&'a SidecarRestart> {
    let restart = status.restarting.as_ref()?;
    (may_restart(template) && restart.revision == template.revision).then_some(restart)
}

pub fn plan<'a>(observed: &Observed<'a>) -> Plan<'a> {
    let mut lagging: Vec<_> = followed(observed.template, observed.status)
        .iter()
        .zip(&observed.lagging)
        .filter(|(_, health)| **health != Health::Healthy)
        .map(|(restart, _)| restart.clone())
        .collect();

    let progress = observed
        .follow_restart(&mut lagging)
        .or_else(|| observed.retry_lagging(&mut lagging))
        .or_else(|| observed.reason_to_rest(&lagging));
    let next = match progress {
        Some(progress) => Next::Report(progress),
        None => Next::Search(observed.search(&lagging)),
    };
    Plan { lagging, next }
}

impl<'a> Observed<'a> {
    /// Whether the webhook injects the template's present revision.
    fn is_in_effect(&self) -> bool {
        self.status.revision == self.template.revision
    }

    /// The same workload's restart, begun anew for the present revision.
    fn retry(&self, restart: &SidecarRestart) -> SidecarRestart {
        SidecarRestart {
            revision: self.template.revision.clone(),
            since: whole_seconds(self.now),
            retry: true,
            ..restart.clone()
        }
    }

    /// Returns `None` if no restart is under way any more. One that did not end well joins
    /// `lagging`.
    fn follow_restart(&self, lagging: &mut Vec<SidecarRestart>) -> Option<Progress> {
        if !may_restart(self.template) {
            return None;
        }
        let restart = self.status.restarting.as_ref()?;
        let has_time = self.now.duration_since(restart.since) < DEADLINE;

        match &self.attempt {
            // The template has changed meanwhile, perhaps to mend this very workload, which
            // therefore goes first.
            None if self.is_in_effect() => Some(Progress::waiting(self.retry(restart))),
            None => Some(Progress::waiting(restart.clone())),
            Some(Attempt::Refused(why)) => Some(Progress::idle(Reason::Skipped, why)),
            Some(Attempt::Made(Health::Healthy)) => None,
            Some(Attempt::Made(Health::Rolling)) if has_time => {
                Some(Progress::waiting(restart.clone()))
            }
            Some(Attempt::Made(Health::Rolling | Health::Stuck)) => {
                lagging.push(restart.clone());
                None
            }
        }
    }

    /// A workload that lags from an earlier revision gets the present one before any other does.
    fn retry_lagging(&self, lagging: &mut Vec<SidecarRestart>) -> Option<Progress> {
        if !self.is_in_effect() {
            return None;
        }

        let index = lagging
            .iter()
            .position(|restart| restart.revision != self.template.revision)?;
        Some(Progress::waiting(self.retry(&lagging.remove(index))))
    }

    fn reason_to_rest(&self, lagging: &[SidecarRestart]) -> Option<Progress> {
        if self.census.counts.stale == 0 && lagging.is_empty() {
            return Some(Progress::idle(Reason::AllCurrent, ""));
        }
        if !may_restart(self.template) {
            let message = "stale pods keep their sidecar until they are replaced; see spec.update";
            return Some(Progress::idle(Reason::Manual, message));
        }
        if !self.is_in_effect() {
            let message = "the webhook does not inject this revision yet";
            return Some(Progress::idle(Reason::NotInEffect, message));
        }
        None
    }

    fn search(&self, lagging: &[SidecarRestart]) -> Search<'a> {
        let revision = &self.template.revision;
        let witnesses =
            troubles::witnesses(self.status.witnesses.as_ref(), revision, None).unwrap_or_default();
        let troubles = Troubles::of(self.census, lagging, &witnesses.namespaces);
        let mut owners: Vec<&Owner> = self
            .census
            .stale_owners
            .iter()
            .filter(|owner| !troubles.holds(&owner.namespace))
            .collect();

        // Namespaces take turns, so that one which always has another workload keeps nobody
        // waiting.
        let last_restart = self.status.restarting.as_ref();
        let last_rank = last_restart.map(|restart| troubles::rank(&restart.namespace, revision));
        owners.sort_by_cached_key(|owner| {
            let rank = troubles::rank(&owner.namespace, revision);
            let has_had_turn = Some(rank) <= last_rank;
            (has_had_turn, rank)
        });
        Search { owners, troubles }
    }
}

impl Search<'_> {
    pub fn conclude(&self, found: Found) -> Progress {
        match (found, self.troubles.message()) {
            (Found::Restartable(restart), _) => Progress::waiting(restart),
            (_, Some(trouble)) => Progress::idle(Reason::Halted, trouble),
            (Found::Skipped(why), None) => Progress::idle(Reason::Skipped, why),
            (Found::NoWorkload, None) => {
                let message = "the stale pods belong to no workload that can be restarted";
                Progress::idle(Reason::Skipped, message)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use serde_json::json;

    use super::*;

    /// A template whose revision is in effect, with a stale pod in each of the namespaces a and b.
    struct Scene {
        template: Template,
        status: SidecarTemplateStatus,
        census: Census,
        now: Timestamp,
    }

    impl Scene {
        fn new(update: SidecarUpdate) -> Self {
            let spec = json!({"containers": [{"name": "proxy", "image": "proxy:1"}]});
            let mut template = Template::compile(&json!({"spec": spec})).unwrap();
            template.spec.update = update;

            let mut census = Census::default();
            for namespace in ["a", "b"] {
                census.counts.stale += 1;
                census.stale_owners.insert(Owner {
                    namespace: namespace.to_owned(),
                    reference: Default::default(),
                });
            }

            let status = SidecarTemplateStatus {
                revision: template.revision.clone(),
                ..SidecarTemplateStatus::default()
            };
            Self {
                template,
                status,
                census,
                now: Timestamp::UNIX_EPOCH,
            }
        }

        fn restarting_in(namespace: &str) -> Self {
            let mut scene = Self::new(SidecarUpdate::Restart);
            scene.status.restarting = Some(SidecarRestart {
                kind: "Deployment".to_owned(),
                namespace: namespace.to_owned(),
                name: "web".to_owned(),
                revision: scene.template.revision.clone(),
                since: scene.now,
                retry: false,
            });
            scene
        }

        /// Plans while every workload that the status names has this health.
        fn plan(&self, health: Health) -> Plan<'_> {
            plan(&Observed {
                template: &self.template,
                status: &self.status,
                census: &self.census,
                lagging: vec![health; followed(&self.template, &self.status).len()],
                attempt: due(&self.template, &self.status).map(|_| Attempt::Made(health)),
                now: self.now,
            })
        }
    }

    fn report(plan: Plan<'_>) -> Progress {
        match plan.next {
            Next::Report(progress) => progress,
            Next::Search(search) => search.conclude(Found::NoWorkload),
        }
    }

    fn searched_namespaces<'a>(plan: &Plan<'a>) -> Vec<&'a str> {
        match &plan.next {
            Next::Report(_) => Vec::new(),
            Next::Search(search) => search
                .owners
                .iter()
                .map(|owner| &*owner.namespace)
                .collect(),
        }
    }

    #[test]
    fn nothing_is_restarted_unless_the_template_asks_for_it() {
        let mut scene = Scene::restarting_in("a");
        scene.template.spec.update = SidecarUpdate::default();

        assert_eq!(due(&scene.template, &scene.status), None);
        assert_eq!(report(scene.plan(Health::Healthy)).reason, Reason::Manual);
    }

    #[test]
    fn no_restart_begins_before_the_webhook_injects_the_revision() {
        let mut scene = Scene::new(SidecarUpdate::Restart);
        scene.status.revision = "earlier".to_owned();

        assert_eq!(
            report(scene.plan(Health::Healthy)).reason,
            Reason::NotInEffect
        );
    }

    #[test]
    fn a_rolling_workload_holds_all_until_the_deadline_and_then_its_own_namespace() {
        let mut scene = Scene::restarting_in("a");
        scene.now += DEADLINE - SignedDuration::from_secs(1);
        assert_eq!(
            report(scene.plan(Health::Rolling)).restarting,
            scene.status.restarting
        );

        scene.now += SignedDuration::from_secs(1);
        let plan = scene.plan(Health::Rolling);
        assert_eq!(plan.lagging, scene.status.restarting.as_slice());
        assert_eq!(searched_namespaces(&plan), ["b"]);
        assert_eq!(report(plan).reason, Reason::Halted);
    }

    #[test]
    fn namespaces_take_turns() {
        for (last, order) in [("a", ["b", "a"]), ("b", ["a", "b"])] {
            let scene = Scene::restarting_in(last);
            assert_eq!(searched_namespaces(&scene.plan(Health::Healthy)), order);
        }
    }

    #[test]
    fn a_lagging_workload_gets_a_new_revision_first_unless_it_has_recovered() {
        let mut scene = Scene::restarting_in("a");
        let mut restart = scene.status.restarting.take().unwrap();
        restart.revision = "earlier".to_owned();
        scene.status.lagging.push(restart);

        let retry = report(scene.plan(Health::Stuck)).restarting.unwrap();
        assert!(retry.retry);
        assert_eq!(retry.revision, scene.template.revision);

        let recovered = scene.plan(Health::Healthy);
        assert!(recovered.lagging.is_empty());
        assert_eq!(searched_namespaces(&recovered).len(), 2);
    }
}
