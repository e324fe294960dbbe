//! A MutatingAdmissionPolicy's spec as a mutation, with the stock meaning.

mod changes;
mod compile;
mod conform;
mod excerpt;
mod json_patch;
mod merge;
pub(crate) mod validity;

use serde::Deserialize;
use serde_json::Value;
use windlass_api::{field_path::FieldPath, json::Lenient, pod, stored::is_custom, v1alpha1::Mode};
use windlass_expr::Error;

use crate::{
    Cause, Facts, Need, Review, Verdict,
    cel::{Conditions, Expression, FailurePolicy, Head, reads::only_removes_finalizers},
    remark::Origin,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub(crate) enum Reinvocation {
    #[default]
    Never,
    IfNeeded,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum PatchType {
    ApplyConfiguration,
    #[serde(rename = "JSONPatch")]
    JsonPatch,
}

/// One entry of the spec's `mutations`.
#[derive(Debug)]
struct Patch {
    patch_type: PatchType,
    expression: Expression,
}

#[derive(Debug)]
pub(crate) struct Mutation {
    pub head: Head,
    pub reinvocation: Reinvocation,
    empties: conform::Empties,
    patches: Vec<Patch>,
}

/// What is wrong with a patch, or with its result.
#[derive(Debug)]
pub(crate) struct Flaw {
    pub field: FieldPath,
    pub problem: String,
}

impl Flaw {
    fn new(problem: impl Into<String>) -> Self {
        Self::at(FieldPath::default(), problem)
    }

    fn at(field: impl Into<FieldPath>, problem: impl Into<String>) -> Self {
        Self {
            field: field.into(),
            problem: problem.into(),
        }
    }

    fn under(self, parent: FieldPath) -> Self {
        Self::at(parent.join(self.field), self.problem)
    }

    fn under_field(self, name: &str) -> Self {
        self.under(FieldPath::default().field(name))
    }

    fn under_index(self, index: usize) -> Self {
        self.under(FieldPath::default().index(index))
    }
}

impl Mutation {
    /// Applies the patches to `object`, which stands in for the review's. The constraints must
    /// match. A patch that fails leaves no trace, and the next one runs.
    pub fn apply(
        &self,
        origin: Origin<'_>,
        review: &Review<'_>,
        object: &mut Value,
        facts: &Facts<'_>,
        verdict: &mut Verdict,
    ) {
        if self.ignores_update(review)
            || !self.meets_conditions(origin, review, object, facts, verdict)
        {
            return;
        }

        for patch in &self.patches {
            let result = match self.evaluate(patch, review, object, facts, verdict) {
                Ok(result) => result,
                Err(error) => {
                    verdict
                        .violations
                        .extend(self.head.failure(origin, &patch.expression, &error));
                    continue;
                }
            };

            let before = match patch.patch_type {
                PatchType::ApplyConfiguration => excerpt::for_configuration(object, &result),
                PatchType::JsonPatch => excerpt::for_operations(object, &result),
            };
            let patched = patch.apply(result, &before, self.empties, facts);
            // The cluster's schema may know better than ours, or than its own of a moment ago.
            if patched.is_err() || facts.schemas.added(object).is_none() {
                verdict.need(facts, Need::Schema(object["apiVersion"].text().to_owned()));
            }

            match patched {
                Ok(patched) if patched == before => {}
                Ok(patched) => {
                    let address = &self.head.address;
                    verdict
                        .changes
                        .extend(changes::between(origin, address, &before, &patched));
                    let changes_spec = patched["spec"] != before["spec"];
                    excerpt::write_back(object, &before, patched);
                    if changes_spec {
                        fill_pod_defaults(object, review, facts);
                    }
                }
                Err(flaw) => self.report(origin, flaw, verdict),
            }
        }
    }

    /// An old object that a mutation would make invalid must still be able to go.
    fn ignores_update(&self, review: &Review<'_>) -> bool {
        review.operation == "UPDATE"
            && !self.head.reads.names_finalizers()
            && only_removes_finalizers(review.old_object, review.object)
    }

    fn meets_conditions(
        &self,
        origin: Origin<'_>,
        review: &Review<'_>,
        object: &Value,
        facts: &Facts<'_>,
        verdict: &mut Verdict,
    ) -> bool {
        let inputs = self.head.inputs(&Review { object, ..*review }, facts);
        let conditions = self.head.conditions(origin, &mut inputs.activation());
        inputs.report_needs(verdict);

        match conditions {
            Conditions::Met => true,
            Conditions::Unmet => false,
            Conditions::Failed(violation) => {
                verdict.violations.extend(violation);
                false
            }
        }
    }

    fn evaluate(
        &self,
        patch: &Patch,
        review: &Review<'_>,
        object: &Value,
        facts: &Facts<'_>,
        verdict: &mut Verdict,
    ) -> Result<Value, Error> {
        let inputs = self.head.inputs(&Review { object, ..*review }, facts);
        let result = patch.expression.eval_to_json(&mut inputs.activation());
        inputs.report_needs(verdict);
        result
    }

    fn report(&self, origin: Origin<'_>, Flaw { field, problem }: Flaw, verdict: &mut Verdict) {
        let address = self.head.address.clone();
        let violation = origin.violation(Cause::InvalidResult, address, field, problem);

        match self.head.failure_policy {
            FailurePolicy::Fail => verdict.violations.push(violation),
            FailurePolicy::Ignore if origin.mode == Mode::Audit => {}
            FailurePolicy::Ignore => verdict
                .notes
                .push(format!("{violation} (the patch is skipped)")),
        }
    }
}

impl Patch {
    /// Returns a copy of `object` with `result`, the value of the expression, applied to it.
    fn apply(
        &self,
        result: Value,
        object: &Value,
        empties: conform::Empties,
        facts: &Facts<'_>,
    ) -> Result<Value, Flaw> {
        let schema = facts.schemas.type_of(object);
        let mut patched = object.clone();

        match (self.patch_type, schema) {
            (PatchType::JsonPatch, _) => {
                if json_patch::apply(&mut patched, result)? == json_patch::Outcome::TestFailed {
                    return Ok(object.clone());
                }
            }
            (PatchType::ApplyConfiguration, Some(schema)) => {
                merge::apply(&mut patched, result, schema)?
            }
            (PatchType::ApplyConfiguration, None) => {
                return Err(Flaw::new(format!(
                    "the list keys of {} {} are not known; give its definition, or use a JSONPatch",
                    object["apiVersion"].text(),
                    object["kind"].text()
                )));
            }
        }

        for key in ["apiVersion", "kind"] {
            if patched.get(key) != object.get(key) {
                return Err(Flaw::at(
                    key,
                    "cannot be changed; leave it out of the mutation",
                ));
            }
        }
        if let Some(schema) = schema {
            conform::check(object, &mut patched, schema, empties)?;
        }
        Ok(patched)
    }
}

/// As in Kubernetes, the next patch sees the defaults of what this one has added to a pod's spec.
fn fill_pod_defaults(object: &mut Value, review: &Review<'_>, facts: &Facts<'_>) {
    let template = match review.written_workload() {
        _ if !facts.has_api_defaults => return,
        Some(kind) if !is_custom(object["apiVersion"].text()) => kind.template_path,
        None if review.writes_pod() => "",
        _ => return,
    };

    if let Some(spec @ Value::Object(_)) = FieldPath::from(template).join("spec").get_mut(object) {
        pod::defaults::template(spec);
        if review.creates("pods") {
            pod::defaults::resources(spec, &Default::default(), facts.version);
        }
    }
}
