//! A file of tests, and what each expects.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::Deserialize;
use serde_json::{Value, json};
use windlass_api::{
    API_VERSION,
    decode::{FieldError, known_fields, typed},
    json::Lenient,
};
use windlass_preview::{Outcome, Permission};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Suite {
    api_version: String,
    kind: String,
    pub metadata: Metadata,
    /// Policies, namespaces, nodes and so on. Each is an object, or else a path that starts from
    /// the test file's folder.
    pub state: Vec<Value>,
    pub scheduler_config: Option<PathBuf>,
    pub kube_version: Option<String>,
    /// The namespace of inputs that name none.
    pub namespace: Option<String>,
    /// With false, policies see new objects without what the API server would fill in.
    pub api_defaults: Option<bool>,
    pub cases: Vec<Case>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Metadata {
    pub name: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Case {
    pub name: String,
    /// Each object in this file must meet `expect`.
    pub file: Option<PathBuf>,
    pub object: Option<Value>,
    /// The default is UPDATE if there is an old object, and CREATE otherwise.
    operation: Option<Operation>,
    pub old_object: Option<Value>,
    pub user: Option<User>,
    /// All that the `authorizer` allows.
    pub permissions: Option<Vec<Permission>>,
    /// The images that count as signed, which may be globs. No other image does.
    pub signed_images: Option<Vec<String>>,
    pub expect: Expectation,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
}

#[derive(Deserialize, JsonSchema)]
pub struct User {
    pub username: String,
    #[serde(default)]
    pub groups: Vec<String>,
    pub uid: Option<String>,
    #[serde(default)]
    pub extra: BTreeMap<String, Vec<String>>,
}

impl Case {
    pub fn operation(&self) -> Operation {
        match self.operation {
            Some(operation) => operation,
            None if self.old_object.is_some() => Operation::Update,
            None => Operation::Create,
        }
    }

    fn check(&self) -> Result<(), FieldError> {
        if self.expect == Expectation::default() {
            return Err(FieldError::new(
                "expect",
                "expects nothing; set allowed, at the least",
            ));
        }
        if let Some(index) = self
            .permissions
            .iter()
            .flatten()
            .position(Permission::is_void)
        {
            return Err(FieldError::new(
                format!("permissions[{index}]"),
                "allows nothing; give verbs, with apiGroups and resources or with nonResourceURLs",
            ));
        }

        let has_glob_and_tag = |image: &String| {
            let name = image.rsplit('/').next().unwrap_or_default();
            image.contains(['*', '?']) && name.contains(':')
        };
        if let Some(index) = self
            .signed_images
            .iter()
            .flatten()
            .position(has_glob_and_tag)
        {
            return Err(FieldError::new(
                format!("signedImages[{index}]"),
                "a glob stands for all tags; remove the tag, or write the image in full",
            ));
        }

        let has_input = self.object.is_some() || self.file.is_some();
        let advice = match (self.operation(), &self.old_object) {
            (Operation::Create, Some(_)) => "a CREATE has no old object; remove oldObject",
            (Operation::Update, None) => "an UPDATE needs the old object; set oldObject",
            (Operation::Delete, Some(_)) if has_input => {
                "a DELETE has one object; give only oldObject"
            }
            _ => return Ok(()),
        };
        Err(FieldError::new("operation", advice))
    }
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Expectation {
    allowed: Option<bool>,
    /// Exactly these rules must be broken, in any mode. Each is written as `policy/rule`.
    violations: Option<BTreeSet<String>>,
    /// Each of these addresses, or one below it, must be broken. Others may be too.
    broken: Option<Vec<String>>,
    /// Neither these addresses nor any below them may be broken.
    kept: Option<Vec<String>>,
    /// Text that a violation or a warning holds.
    message: Option<String>,
    /// Fields that the mutated object has.
    mutated: Option<Value>,
    /// Fields that a workload itself has, whereas `mutated` is about its pod.
    mutated_workload: Option<Value>,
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

        let mut settings = SchemaSettings::openapi3();
        settings.inline_subschemas = true;
        let schema = settings.into_generator().into_root_schema_for::<Self>();
        known_fields(object, &json!(schema))?;

        let suite: Self = typed(object)?;
        if suite.api_version != API_VERSION {
            return Err(FieldError::new(
                "apiVersion",
                format!("use {API_VERSION} for a {}", suite.kind),
            ));
        }

        for (index, case) in suite.cases.iter().enumerate() {
            case.check()
                .map_err(|error| error.under(&format!("cases[{index}]")))?;
        }
        Ok(suite)
    }
}

/// Describes the first field of `wanted` that `actual` lacks or has otherwise. A list may have more
/// items, unless none is wanted.
fn difference(actual: &Value, wanted: &Value, path: &str) -> Option<String> {
    match wanted {
        Value::Object(_) => wanted
            .entries()
            .find_map(|(key, child)| difference(&actual[key], child, &format!("{path}.{key}"))),
        Value::Array(items) if !items.is_empty() => {
            let absent = items.iter().find(|item| !has_item_like(actual, item))?;
            Some(format!(
                "{path}: expected an item like {absent}, got {actual}"
            ))
        }
        Value::Array(_) if actual.is_null() => None,
        _ if actual == wanted => None,
        _ => Some(format!("{path}: expected {wanted}, got {actual}")),
    }
}

fn with_defaults(object: &Value) -> Value {
    let mut object = object.clone();
    windlass_api::defaults::fill(&mut object);
    if object["kind"] == "Pod" {
        windlass_api::pod::defaults::template(object.slot("spec"));
    }
    object
}

fn has_item_like(list: &Value, wanted: &Value) -> bool {
    list.items()
        .iter()
        .any(|item| difference(item, wanted, "").is_none())
}

impl Expectation {
    /// If any expectation fails, all that the engines said follows, to help find the cause.
    pub fn failures(&self, outcome: &Outcome) -> Vec<String> {
        let admission = &outcome.admission;
        let mut messages: Vec<String> = admission
            .violations
            .iter()
            .map(|located| located.remark.view().to_string())
            .collect();
        messages.extend(admission.notes.iter().cloned());
        messages.extend(
            admission
                .not_checked
                .iter()
                .map(|what| format!("not checked: {what}")),
        );

        let mut failures = self.unequal_values(outcome);
        failures.extend(self.wrong_rules(outcome));
        if let Some(text) = &self.message
            && !messages.iter().any(|message| message.contains(text))
        {
            failures.push(format!("message: nothing says {text:?}"));
        }
        if let Some(wanted) = &self.mutated {
            // A mutation that sets a field to its default changes nothing, and the field is there.
            if difference(&with_defaults(&admission.mutated), wanted, "").is_some() {
                failures.extend(difference(&admission.mutated, wanted, "mutated"));
            }
        }
        if let Some(wanted) = &self.mutated_workload {
            let changed = admission.workload.as_ref().map(|changed| &changed.mutated);
            match changed.or(admission.written_workload.as_ref()) {
                Some(workload) => failures.extend(difference(workload, wanted, "mutatedWorkload")),
                None => failures.push("mutatedWorkload: it is no workload; use mutated".to_owned()),
            }
        }
        if admission.is_undecided {
            let why = "the verdict depends on the authorizer or on a registry; \
                set permissions or signedImages";
            failures.push(why.to_owned());
        }

        if !failures.is_empty() {
            failures.extend(messages);
            if let Some(placement) = &outcome.placement {
                failures.extend(placement.message.clone());
            }
        }
        failures
    }

    fn wrong_rules(&self, outcome: &Outcome) -> Vec<String> {
        let is_broken = |address: &&String| {
            outcome.admission.violations.iter().any(|located| {
                let remark = located.remark.view();
                format!("{}/{}/", remark.policy, remark.rule).starts_with(&format!("{address}/"))
            })
        };

        let not_broken = self
            .broken
            .iter()
            .flatten()
            .filter(|address| !is_broken(address));
        let not_kept = self.kept.iter().flatten().filter(is_broken);
        not_broken
            .map(|address| format!("broken: {address} is not broken"))
            .chain(not_kept.map(|address| format!("kept: {address} is broken")))
            .collect()
    }

    /// A misspelt one would never be broken, so the caller checks that they exist.
    pub fn kept_addresses(&self) -> impl Iterator<Item = &str> {
        self.kept.iter().flatten().map(String::as_str)
    }

    fn unequal_values(&self, outcome: &Outcome) -> Vec<String> {
        let admission = &outcome.admission;
        let allowed = admission.allowed && !outcome.are_pods_denied;
        let broken_rules: BTreeSet<String> = admission
            .violations
            .iter()
            .map(|located| located.remark.view())
            .map(|remark| format!("{}/{}", remark.policy, remark.rule))
            .collect();
        let changed = !admission.patch.is_empty() || admission.workload.is_some();
        let was_tried = outcome.placement.is_some() || outcome.gang.is_some();
        let fits = if was_tried {
            Some(outcome.fits())
        } else {
            None
        };
        let node = outcome.placement.as_ref().map(|placement| &placement.node);

        let mut failures = Vec::new();
        let mut compare = |name: &str, wanted: Value, actual: Value| {
            if !wanted.is_null() && wanted != actual {
                failures.push(format!("{name}: expected {wanted}, got {actual}"));
            }
        };
        compare("allowed", json!(self.allowed), json!(allowed));
        compare("violations", json!(self.violations), json!(broken_rules));
        compare("changed", json!(self.changed), json!(changed));
        compare("fits", json!(self.fits), json!(fits));
        compare("node", json!(self.node), json!(node));
        failures
    }
}
