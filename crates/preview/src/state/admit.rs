//! Runs one manifest through the admission engine.

use serde_json::Value;
use windlass_admission::{Answers, Facts, Need, PolicySet, Preview};
use windlass_api::{v1alpha1::Mode, workload::Workload};

use crate::{Error, Identity, Namespaces, Place, form::fields, reapply};

/// A manifest with all that admission needs to know of the state, so that any thread can admit it.
pub struct Submission {
    pub place: Place,
    pub manifest: Value,
    /// The object that the manifest would update.
    pub stored: Option<Value>,
    pub identity: Identity,
    pub resource: String,
    /// Whether the author wrote the namespace that the manifest has now.
    pub had_namespace: bool,
    pub is_exempt: bool,
}

/// A submission that has been through admission, whether it was allowed or not.
pub struct Reviewed {
    pub submission: Submission,
    pub preview: Preview,
}

impl Submission {
    pub fn review(
        self,
        policies: &PolicySet,
        namespaces: &Namespaces,
        caller: Option<&Value>,
    ) -> Result<Reviewed, Error> {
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
        let mut answers = Answers::default();
        if let Some(stored) = &self.stored
            && Workload::of(stored).is_some()
        {
            answers.insert(Need::Owner, stored.clone());
        }
        let facts = Facts {
            caller,
            ..namespaces.facts(namespace).with_answers(&answers)
        };

        let mut preview = policies.preview(&self.manifest, &self.resource, &facts);
        if let Some(stored) = &self.stored {
            self.review_as_update(&mut preview, stored, policies, &facts);
            notes.push("it exists, and is judged as an update".to_owned());
        }
        preview.verdict.notes.extend(notes);
        Ok(Reviewed {
            submission: self,
            preview,
        })
    }

    /// Replaces the preview's verdict, which is on a new object, by that on an update of `stored`.
    fn review_as_update(
        &self,
        preview: &mut Preview,
        stored: &Value,
        policies: &PolicySet,
        facts: &Facts<'_>,
    ) {
        let as_new = std::mem::take(&mut preview.verdict);
        let manifest = self.place.restore_nulls(&self.manifest);
        if let Some(updated) = reapply::applied(stored, &manifest) {
            let old = reapply::as_sent(stored.clone());
            preview.verdict = policies
                .preview_update(&updated, &old, &self.resource, facts)
                .verdict;
        }

        // Even if the update passes, what a workload's next pods would meet is worth a warning.
        if Workload::of(&self.manifest).is_some() && preview.verdict.violations.is_empty() {
            for mut violation in as_new.violations {
                if violation.denies() {
                    violation.mode = Mode::Warn;
                }
                preview.verdict.violations.push(violation);
            }
            preview.verdict.changes.extend(as_new.changes);
        }
    }
}
