//! Takes manifests through admission and placement, each alone against the state.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use rayon::prelude::*;
use serde_json::Value;
use windlass_admission::{MutatedWorkload, Need, Preview};
use windlass_api::{
    decode::FieldError,
    field_path::{FieldPath, ThroughItem},
    json::Lenient,
    workload::Workload,
};

use super::{
    State,
    admit::{Judgement, Operation, Reviewed, Submission},
    fit::Fit,
    gangs,
};
use crate::{
    Admission, ChangedWorkload, Error, Found, Identity, Located, Outcome, Place, caller, form,
};

/// How many manifests are admitted at once.
const BATCH_SIZE: usize = 256;

/// A submission, with its judgement if that had to come before the others.
struct Queued {
    submission: Submission,
    judgement: Option<Judgement>,
}

impl State {
    /// Returns one outcome for each manifest. `on_progress` is told how many are done so far.
    pub fn judge(
        &mut self,
        manifests: Vec<Found>,
        on_progress: impl Fn(usize),
    ) -> Result<Vec<Outcome>, Error> {
        if !matches!(self.operation, Operation::Delete) {
            self.join(&manifests)?;
        }
        let mut judged_first = self.judge_looked_up(&manifests)?;
        let holder = self.hold_room(&manifests);

        let mut outcomes = Vec::with_capacity(manifests.len());
        let mut remaining = manifests.into_iter().enumerate();
        let mut reviewed = Vec::new();
        while remaining.len() > 0 || !reviewed.is_empty() {
            let mut batch = Vec::new();
            for (index, manifest) in remaining.by_ref().take(BATCH_SIZE) {
                batch.push(Queued {
                    submission: self.submit(manifest)?,
                    judgement: judged_first.remove(&index),
                });
            }
            reviewed = self.review_while_placing(batch, reviewed, &mut outcomes)?;
            on_progress(outcomes.len());
        }

        self.place_gangs(&mut outcomes);
        if let Some(holder) = holder {
            gangs::warn_of_held_room(&mut outcomes, &holder);
        }
        Ok(outcomes)
    }

    /// What the engine would ask a cluster about these manifests, which have joined the state.
    pub fn open_needs(&mut self, manifests: &[Found]) -> Result<Vec<Need>, Error> {
        let mut judged_first = self.judge_looked_up(manifests)?;
        let mut needs = Vec::new();

        for (index, manifest) in manifests.iter().enumerate() {
            let judgement = match judged_first.remove(&index) {
                Some(judgement) => judgement,
                None => self.submit(manifest.clone())?.judge(
                    &self.policies,
                    &self.namespaces,
                    &self.caller,
                )?,
            };
            for need in judgement.preview.verdict.needs {
                if !needs.contains(&need) {
                    needs.push(need);
                }
            }
        }
        Ok(needs)
    }

    /// The manifests that policies look up go first and in order, and lookups find each once it is
    /// admitted. So of two that clash, the second is denied. Returns their judgements by position.
    fn judge_looked_up(&mut self, manifests: &[Found]) -> Result<HashMap<usize, Judgement>, Error> {
        self.reset_lookups();
        let mut judgements = HashMap::new();

        for (index, manifest) in manifests.iter().enumerate() {
            if !self.is_looked_up(&manifest.object) {
                continue;
            }

            let submission = self.submit(manifest.clone())?;
            let judgement = submission.judge(&self.policies, &self.namespaces, &self.caller)?;
            if let Some(object) = submission.result(&judgement.preview) {
                self.show_to_lookups(&object);
            }
            judgements.insert(index, judgement);
        }
        Ok(judgements)
    }

    /// Has the next manifest judged as an update of `old`.
    pub fn replace(
        &mut self,
        Found {
            place,
            object: mut old,
            ..
        }: Found,
    ) -> Result<(), Error> {
        form::check(&old).map_err(|error| place.fault(&error))?;
        self.kinds.locate(&mut old, &self.namespace);
        self.operation = Operation::Replace(old);
        Ok(())
    }

    pub(super) fn submit(&mut self, found: Found) -> Result<Submission, Error> {
        let Found {
            place,
            object: mut manifest,
            ..
        } = found;
        form::check(&manifest).map_err(|error| place.fault(&error))?;

        let had_namespace = manifest["metadata"].get("namespace").is_some();
        let resource = self.kinds.locate(&mut manifest, &self.namespace);
        let identity = Identity::of(&manifest);
        self.ensure_namespace(&identity.namespace)
            .map_err(Error::Namespace)?;

        let stored = match &self.operation {
            Operation::Replace(old) => Some(old),
            _ => self.stored.get(&identity),
        };
        Ok(Submission {
            operation: self.operation.clone(),
            stored: stored.cloned(),
            is_exempt: self.is_exempt(&manifest, &resource),
            place,
            manifest,
            identity,
            resource,
            had_namespace,
        })
    }

    /// Admission changes nothing in the state, so `batch` is reviewed on every core while this
    /// thread places the `previous` batch. Returns the reviews of `batch`.
    fn review_while_placing(
        &mut self,
        batch: Vec<Queued>,
        previous: Vec<Result<Reviewed, Error>>,
        outcomes: &mut Vec<Outcome>,
    ) -> Result<Vec<Result<Reviewed, Error>>, Error> {
        let policies = Arc::clone(&self.policies);
        let namespaces = Arc::clone(&self.namespaces);
        let caller = self.caller.clone();
        let review = |Queued {
                          submission,
                          judgement,
                      }| {
            let judgement = match judgement {
                Some(judgement) => judgement,
                None => submission.judge(&policies, &namespaces, &caller)?,
            };
            Ok(Reviewed {
                submission,
                judgement,
            })
        };

        let mut reviews = Vec::new();
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| reviews.par_extend(batch.into_par_iter().map(review)));
            for reviewed in previous {
                outcomes.push(self.place(reviewed?)?);
            }
            Ok::<_, Error>(())
        })?;
        Ok(reviews)
    }

    fn place(&mut self, reviewed: Reviewed) -> Result<Outcome, Error> {
        let Reviewed {
            submission,
            mut judgement,
        } = reviewed;
        let are_pods_denied = Workload::of(&submission.manifest).is_some()
            && judgement.preview.pod.is_none()
            && !matches!(submission.operation, Operation::Delete);
        let fit = self
            .fit_pod(&submission, &mut judgement)
            .map_err(|error| submission.place.fault(&error))?;

        let Submission {
            place,
            manifest,
            identity,
            had_namespace,
            ..
        } = submission;
        let mut outcome = Outcome {
            object: identity,
            source: place.locate(""),
            admission: admission(judgement, manifest, &place, had_namespace),
            placement: None,
            replicas: None,
            gang: None,
            are_pods_denied,
            members: Vec::new(),
        };
        if let Some(fit) = fit {
            outcome.placement = Some(fit.explanation);
            outcome.replicas = fit.replicas;
            outcome.members = fit.members;
        }
        Ok(outcome)
    }

    /// Takes the pod out of the preview, places it, and adds the warnings to the preview's notes.
    /// Returns `None` if there is no pod, the manifest is denied, or the state has no node.
    fn fit_pod(
        &mut self,
        submission: &Submission,
        judgement: &mut Judgement,
    ) -> Result<Option<Fit>, FieldError> {
        let preview = &mut judgement.preview;
        let Some(mut pod) = preview.pod.take() else {
            return Ok(None);
        };
        let is_allowed = preview.verdict.allowed() && !judgement.is_undecided;
        let notes = &mut preview.verdict.notes;
        if !self.hidden.placement {
            notes.extend(self.classes.apply(pod.slot("spec")));
        }

        // The pod of a denied manifest is tried too, since a malformed one is bad input.
        let manifest = &submission.manifest;
        let fit = self
            .fit(manifest, pod)
            .map_err(|error| match Workload::of(manifest) {
                Some(workload) => error.under(workload.template_path),
                None => error,
            })?;
        if !is_allowed || fit.explanation.nodes.is_empty() {
            return Ok(None);
        }

        notes.extend(fit.explanation.warnings.iter().map(ToString::to_string));
        // The pods of a workload that exists are in the quota already.
        if submission.stored.is_none()
            && let Some(quota) = &fit.quota
        {
            notes.push(quota.message.clone());
        }
        Ok(Some(fit))
    }
}

/// Puts the preview in the terms of the manifest as its author wrote it.
fn admission(
    Judgement {
        preview,
        is_undecided,
    }: Judgement,
    mut manifest: Value,
    place: &Place,
    had_namespace: bool,
) -> Admission {
    let Preview {
        verdict,
        patch,
        mut mutated,
        workload,
        ..
    } = preview;
    let allowed = verdict.allowed() && !is_undecided;
    let warnings = verdict.warnings();

    // A change that is made shows in the patch instead.
    let mut violations = Vec::new();
    for remark in verdict.remarks() {
        let field = remark.view().field;
        let renumbered = renumber(field, &manifest, &mutated);
        let location = place.locate(&renumbered.as_ref().unwrap_or(field).to_string());
        violations.push(Located { remark, location });
    }

    let mut workload =
        workload.map(|MutatedWorkload { patch, mutated }| ChangedWorkload { patch, mutated });
    let mut written_workload = None;
    let original = match Workload::of(&manifest) {
        Some(kind) => {
            let admitted = workload
                .as_ref()
                .map_or(&manifest, |changed| &changed.mutated);
            let pod = kind.pod(admitted, manifest["metadata"]["namespace"].text());

            if !had_namespace {
                manifest["metadata"].unset("namespace");
                if let Some(changed) = &mut workload {
                    changed.mutated["metadata"].unset("namespace");
                }
            }
            written_workload = Some(manifest);
            pod
        }
        None if had_namespace => manifest,
        None => {
            manifest["metadata"].unset("namespace");
            mutated["metadata"].unset("namespace");
            manifest
        }
    };

    Admission {
        allowed,
        patch,
        mutated,
        workload,
        warnings,
        violations,
        refusal: None,
        not_checked: open_questions(&verdict.needs),
        is_undecided,
        written_workload,
        original,
        notes: verdict.notes,
    }
}

fn open_questions(needs: &[Need]) -> Vec<String> {
    let mut questions = BTreeSet::new();
    for need in needs {
        if let Need::Access(spec) = need {
            questions.insert(format!(
                "whether {}, which only a cluster's authorizer or a test's permissions can say",
                caller::question(spec)
            ));
        } else if let Need::Image(question, _) = need {
            questions.insert(format!(
                "the signature of {}; its registry must answer with the settings of \
                --registry-config, or a test must give signedImages",
                question.image
            ));
        }
    }
    questions.into_iter().collect()
}

/// Sidecars shift the author's entries in a list, so this turns a path in the mutated pod into the
/// path in the manifest. Returns `None` if the path leads to no named item of a list.
fn renumber(path: &FieldPath, manifest: &Value, pod: &Value) -> Option<FieldPath> {
    let ThroughItem { list, index, rest } = path.through_item()?;
    let list_in_pod = match Workload::of(manifest) {
        Some(workload) => list.strip_prefix(&workload.template_path.into())?,
        None => list.clone(),
    };
    let name = list_in_pod.get(pod)?[index].get("name")?;

    let written = list.get(manifest).unwrap_or(&Value::Null).items();
    match written.iter().position(|item| item["name"] == *name) {
        Some(index) => Some(list.index(index).join(rest)),
        None => Some(list),
    }
}
