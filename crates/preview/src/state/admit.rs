//! Runs one manifest through the admission engine.

use serde_json::{Value, json};
use windlass_admission::{Answers, Facts, MutatedWorkload, Need, PolicySet, Preview, Stake, patch};
use windlass_api::{v1alpha1::Mode, workload::Workload};

use crate::{Caller, Error, Identity, Namespaces, Place, form::fields, reapply};

/// An answer of the authorizer can lead an expression to its next question.
const MAX_ROUNDS: usize = 32;

#[derive(Clone)]
pub enum Operation {
    /// The manifest is created, or else merged into the stored object as by `kubectl apply`.
    Apply,
    /// The manifest takes the place of this object.
    Replace(Value),
    Delete,
}

/// A manifest with all that admission needs to know of the state, so that any thread can admit it.
pub struct Submission {
    pub place: Place,
    pub manifest: Value,
    pub operation: Operation,
    /// The object that the manifest would update.
    pub stored: Option<Value>,
    pub identity: Identity,
    pub resource: String,
    /// Whether the author wrote the namespace that the manifest has now.
    pub had_namespace: bool,
    pub is_exempt: bool,
}

pub struct Judgement {
    pub preview: Preview,
    /// Whether it is allowed as far as is known, although the authorizer or a registry could change
    /// that.
    pub is_undecided: bool,
}

/// A submission that has been through admission, whether it was allowed or not.
pub struct Reviewed {
    pub submission: Submission,
    pub judgement: Judgement,
}

impl Submission {
    pub fn judge(
        &self,
        policies: &PolicySet,
        namespaces: &Namespaces,
        caller: &Caller,
    ) -> Result<Judgement, Error> {
        let Identity {
            namespace, name, ..
        } = &self.identity;
        let mut notes = fields::check(&self.manifest).map_err(|error| self.place.fault(&error))?;

        let policies = if self.is_exempt {
            let exempt = if namespace.is_empty() {
                name
            } else {
                namespace
            };
            notes.push(format!("the namespace {exempt:?} is exempt from admission"));
            &PolicySet::default()
        } else {
            policies
        };
        let facts = Facts {
            caller: caller.user_info.as_ref(),
            ..namespaces.facts(namespace)
        };

        let mut preview = self.settle(policies, &facts, caller, |spec| caller.is_allowed(spec));
        let is_denied_if = |answer: bool| {
            let assumed = self.settle(policies, &facts, caller, |_| Some(answer));
            !assumed.verdict.allowed() || (assumed.pod.is_none() && preview.pod.is_some())
        };
        let needs = &preview.verdict.needs;
        let hangs_on_image = |need: &Need| matches!(need, Need::Image(_, Stake::Admission));
        let hangs_on_authorizer = needs.iter().any(|need| matches!(need, Need::Access(_)))
            && (is_denied_if(false) || is_denied_if(true));
        let is_undecided =
            preview.verdict.allowed() && (hangs_on_authorizer || needs.iter().any(hangs_on_image));

        preview.verdict.notes.extend(notes);
        Ok(Judgement {
            preview,
            is_undecided,
        })
    }

    /// Judges again for as long as `is_allowed` answers new questions to the authorizer.
    fn settle(
        &self,
        policies: &PolicySet,
        facts: &Facts<'_>,
        caller: &Caller,
        is_allowed: impl Fn(&Value) -> Option<bool>,
    ) -> Preview {
        let mut answers = Answers::default();
        for (need, answer) in &caller.answers {
            answers.insert(need.clone(), answer.clone());
        }
        if let Some(stored) = &self.stored
            && Workload::of(stored).is_some()
        {
            answers.insert(Need::Owner, stored.clone());
        }

        let mut preview = self.preview(policies, &facts.with_answers(&answers));
        for _ in 0..MAX_ROUNDS {
            let mut has_new_answer = false;
            for need in &preview.verdict.needs {
                if let Need::Access(spec) = need
                    && let Some(allowed) = is_allowed(spec)
                {
                    answers.insert(need.clone(), json!({"allowed": allowed}));
                    has_new_answer = true;
                }
            }

            if !has_new_answer {
                break;
            }
            preview = self.preview(policies, &facts.with_answers(&answers));
        }
        preview
    }

    fn preview(&self, policies: &PolicySet, facts: &Facts<'_>) -> Preview {
        match (&self.operation, &self.stored) {
            (Operation::Delete, _) => self.preview_delete(policies, facts),
            (Operation::Replace(_), Some(stored)) => {
                let updated = reapply::as_sent(self.manifest.clone());
                self.preview_update(Some(updated), stored, policies, facts)
            }
            (Operation::Apply, Some(stored)) => {
                let updated = reapply::applied(stored, &self.place.restore_nulls(&self.manifest));
                let mut preview = self.preview_update(updated, stored, policies, facts);

                let note = "it exists, and is judged as an update";
                preview.verdict.notes.push(note.to_owned());
                preview
            }
            (_, None) => policies.preview(&self.manifest, &self.resource, facts),
        }
    }

    fn preview_delete(&self, policies: &PolicySet, facts: &Facts<'_>) -> Preview {
        let stored = reapply::as_sent(self.manifest.clone());
        Preview {
            verdict: policies.preview_delete(&stored, &self.resource, facts),
            patch: Vec::new(),
            mutated: self.manifest.clone(),
            pod: None,
            workload: None,
        }
    }

    /// `updated` is what the API server gets, or `None` if nothing is sent.
    fn preview_update(
        &self,
        updated: Option<Value>,
        stored: &Value,
        policies: &PolicySet,
        facts: &Facts<'_>,
    ) -> Preview {
        let mut preview = policies.preview(&self.manifest, &self.resource, facts);
        let as_new = std::mem::take(&mut preview.verdict);

        let mut mutated = self.manifest.clone();
        if let Some(updated) = updated {
            let old = reapply::as_sent(stored.clone());
            let update = policies.preview_update(&updated, &old, &self.resource, facts);
            if let Some(changed) = &update.object {
                mutated = Preview::replay(&self.manifest, &updated, changed);
            }
            preview.verdict = update.verdict;
        }
        let patch = patch::diff(&self.manifest, &mutated);

        let Some(kind) = Workload::of(&self.manifest) else {
            return Preview {
                patch,
                mutated,
                ..preview
            };
        };

        // Even if the update passes, what a workload's next pods would meet is worth a warning.
        let next_pod = policies.preview_pod(kind, &mutated, facts);
        let mut verdict = preview.verdict;
        verdict.needs.extend(as_new.needs);
        if verdict.violations.is_empty() {
            for mut violation in as_new.violations {
                if violation.denies() {
                    violation.mode = Mode::Warn;
                }
                verdict.violations.push(violation);
            }
            verdict.changes.extend(next_pod.verdict.changes);
        }

        Preview {
            verdict,
            workload: (!patch.is_empty()).then_some(MutatedWorkload { patch, mutated }),
            ..next_pod
        }
    }

    /// The object that the cluster would have after this preview, if it changes anything.
    pub fn result(&self, preview: &Preview) -> Option<Value> {
        let admitted = match &preview.workload {
            Some(workload) => &workload.mutated,
            None if Workload::of(&self.manifest).is_some() => &self.manifest,
            None => &preview.mutated,
        };

        match (&self.operation, &self.stored) {
            _ if !preview.verdict.allowed() => None,
            (Operation::Delete, _) => None,
            (Operation::Apply, Some(stored)) => reapply::applied(stored, admitted),
            _ => Some(admitted.clone()),
        }
    }
}
