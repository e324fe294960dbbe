//! Takes manifests through admission and placement, each alone against the state.

use std::sync::Arc;

use rayon::prelude::*;
use serde_json::Value;
use windlass_admission::Preview;
use windlass_api::{
    decode::FieldError,
    field_path::{FieldPath, ThroughItem},
    json::Lenient,
    workload::Workload,
};

use super::{
    State,
    admit::{Reviewed, Submission},
    fit::Fit,
    gangs,
};
use crate::{Admission, Error, Found, Identity, Located, Outcome, Place, form};

/// How many manifests are admitted at once.
const BATCH_SIZE: usize = 256;

impl State {
    /// Returns one outcome for each manifest. `on_progress` is told how many are done so far.
    pub fn judge(
        &mut self,
        manifests: Vec<Found>,
        on_progress: impl Fn(usize),
    ) -> Result<Vec<Outcome>, Error> {
        self.join(&manifests)?;
        let holder = self.hold_room(&manifests);

        let mut outcomes = Vec::with_capacity(manifests.len());
        let mut remaining = manifests.into_iter();
        let mut reviewed = Vec::new();
        while remaining.len() > 0 || !reviewed.is_empty() {
            let batch = remaining
                .by_ref()
                .take(BATCH_SIZE)
                .map(|manifest| self.submit(manifest))
                .collect::<Result<_, _>>()?;
            reviewed = self.review_while_placing(batch, reviewed, &mut outcomes)?;
            on_progress(outcomes.len());
        }

        self.place_gangs(&mut outcomes);
        if let Some(holder) = holder {
            gangs::warn_of_held_room(&mut outcomes, &holder);
        }
        Ok(outcomes)
    }

    fn submit(&mut self, found: Found) -> Result<Submission, Error> {
        let Found {
            place,
            object: mut manifest,
        } = found;
        form::check(&manifest).map_err(|error| place.fault(&error))?;

        let had_namespace = manifest["metadata"].get("namespace").is_some();
        let resource = self.kinds.locate(&mut manifest, &self.namespace);
        let identity = Identity::of(&manifest);
        self.ensure_namespace(&identity.namespace)
            .map_err(Error::Namespace)?;

        Ok(Submission {
            stored: self.stored.get(&identity).cloned(),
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
        batch: Vec<Submission>,
        previous: Vec<Result<Reviewed, Error>>,
        outcomes: &mut Vec<Outcome>,
    ) -> Result<Vec<Result<Reviewed, Error>>, Error> {
        let policies = Arc::clone(&self.policies);
        let namespaces = Arc::clone(&self.namespaces);
        let caller = self.caller.clone();
        let review =
            |submission: Submission| submission.review(&policies, &namespaces, caller.as_ref());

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
            mut preview,
        } = reviewed;
        let are_pods_denied = Workload::of(&submission.manifest).is_some() && preview.pod.is_none();
        let fit = self
            .fit_pod(&submission, &mut preview)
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
            admission: admission(preview, manifest, &place, had_namespace),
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
        preview: &mut Preview,
    ) -> Result<Option<Fit>, FieldError> {
        let Some(mut pod) = preview.pod.take() else {
            return Ok(None);
        };
        let is_allowed = preview.verdict.allowed();
        let notes = &mut preview.verdict.notes;
        notes.extend(self.classes.apply(pod.slot("spec")));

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
    preview: Preview,
    mut manifest: Value,
    place: &Place,
    had_namespace: bool,
) -> Admission {
    let Preview {
        verdict,
        patch,
        mut mutated,
        ..
    } = preview;
    let allowed = verdict.allowed();
    let warnings = verdict.warnings();

    // A change that is made shows in the patch instead.
    let mut violations = Vec::new();
    for remark in verdict.remarks() {
        let field = remark.view().field;
        let renumbered = renumber(field, &manifest, &mutated);
        let location = place.locate(&renumbered.as_ref().unwrap_or(field).to_string());
        violations.push(Located { remark, location });
    }

    let original = match Workload::of(&manifest) {
        Some(workload) => workload.pod(&manifest, manifest["metadata"]["namespace"].text()),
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
        warnings,
        violations,
        refusal: None,
        original,
        notes: verdict.notes,
    }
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
