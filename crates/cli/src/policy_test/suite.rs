//! A file of tests, and what each expects.

use std::{collections::BTreeSet, path::PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use windlass_api::{
    API_VERSION,
    decode::{FieldError, known_fields, typed},
    json::Lenient,
};

use crate::state::Outcome;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Suite {
    api_version: String,
    kind: String,
    pub metadata: Metadata,
    /// Policies, namespaces, nodes and so on, from the test file's folder.
    pub state: Vec<PathBuf>,
    pub scheduler_config: Option<PathBuf>,
    pub kube_version: Option<String>,
    /// For inputs that name none.
    pub namespace: Option<String>,
    pub cases: Vec<Case>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Metadata {
    pub name: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Case {
    pub name: String,
    /// Each object in it must meet `expect`.
    pub file: Option<PathBuf>,
    pub object: Option<Value>,
    pub expect: Expectation,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
pub struct Expectation {
    allowed: Option<bool>,
    /// Exactly these, each as `policy/rule`, in any mode.
    violations: Option<BTreeSet<String>>,
    /// Text that a violation or a warning holds.
    message: Option<String>,
    /// Fields that the mutated object has.
    mutated: Option<Value>,
    changed: Option<bool>,
    fits: Option<bool>,
    node: Option<String>,
}

impl Suite {
    pub fn read(object: &Value) -> Result<Self, FieldError> {
        if object["kind"] != "PolicyTest" {
            return Err(FieldError::new(
                "kind",
                "a test file holds only PolicyTests; move this object to another file",
            ));
        }
        let settings =
            schemars::generate::SchemaSettings::openapi3().with(|own| own.inline_subschemas = true);
        known_fields(
            object,
            &json!(settings.into_generator().into_root_schema_for::<Self>()),
        )?;
        let suite: Self = typed(object)?;
        if suite.api_version != API_VERSION {
            return Err(FieldError::new(
                "apiVersion",
                format!("use {API_VERSION} for a {}", suite.kind),
            ));
        }
        match suite
            .cases
            .iter()
            .position(|own| own.expect == Expectation::default())
        {
            Some(index) => Err(FieldError::new(
                format!("cases[{index}].expect"),
                "expects nothing; set allowed, at the least",
            )),
            None => Ok(suite),
        }
    }
}

/// The first field of `wanted` that `actual` does not have so. A list may have more items, unless none is wanted.
fn difference(actual: &Value, wanted: &Value, path: &str) -> Option<String> {
    match wanted {
        Value::Object(_) => wanted
            .entries()
            .find_map(|(key, own)| difference(&actual[key], own, &format!("{path}.{key}"))),
        Value::Array(items) if !items.is_empty() => {
            let is_absent = |item: &&Value| {
                actual
                    .items()
                    .iter()
                    .all(|own| difference(own, item, "").is_some())
            };
            items
                .iter()
                .find(is_absent)
                .map(|item| format!("{path}: expected an item like {item}, got {actual}"))
        }
        Value::Array(_) if actual.is_null() => None,
        _ => (actual != wanted).then(|| format!("{path}: expected {wanted}, got {actual}")),
    }
}

impl Expectation {
    pub fn failures(&self, outcome: &Outcome) -> Vec<String> {
        let (admission, mut failures) = (&outcome.admission, Vec::new());
        let found = Vec::from_iter(admission.violations.iter().map(|own| &own.violation));
        let addresses = BTreeSet::from_iter(
            found
                .iter()
                .map(|own| format!("{}/{}", own.policy, own.rule)),
        );
        let is_placed =
            (outcome.placement.is_some() || outcome.gang.is_some()).then(|| outcome.fits());
        for (name, wanted, actual) in [
            (
                "allowed",
                json!(self.allowed),
                json!(admission.allowed && !outcome.is_barren),
            ),
            ("violations", json!(self.violations), json!(addresses)),
            (
                "changed",
                json!(self.changed),
                json!(!admission.patch.is_empty()),
            ),
            ("fits", json!(self.fits), json!(is_placed)),
            (
                "node",
                json!(self.node),
                json!(outcome.placement.as_ref().map(|own| &own.node)),
            ),
        ] {
            failures.extend(
                (!wanted.is_null() && wanted != actual)
                    .then(|| format!("{name}: expected {wanted}, got {actual}")),
            );
        }
        let said = Vec::from_iter(
            found
                .iter()
                .map(ToString::to_string)
                .chain(admission.notes.iter().cloned()),
        );
        let unsaid = self
            .message
            .iter()
            .filter(|text| !said.iter().any(|own| own.contains(*text)));
        failures.extend(unsaid.map(|text| format!("message: nothing says {text:?}")));
        failures.extend(
            self.mutated
                .as_ref()
                .and_then(|wanted| difference(&admission.mutated, wanted, "mutated")),
        );
        if !failures.is_empty() {
            failures.extend(
                said.into_iter().chain(
                    outcome
                        .placement
                        .as_ref()
                        .and_then(|own| own.message.clone()),
                ),
            );
        }
        failures
    }
}
