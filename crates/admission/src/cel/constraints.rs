//! The `matchConstraints` of a rule or a mutation.

use std::convert::identity;

use serde::Deserialize;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, typed},
    json::Lenient,
    scope::ClusterScoped,
    selector::LabelSelector,
};

use crate::{
    Review,
    review::{Place, labels},
};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Constraints {
    namespace_selector: LabelSelector,
    object_selector: LabelSelector,
    pub resource_rules: Vec<ResourceRule>,
    exclude_resource_rules: Vec<ResourceRule>,
    match_policy: MatchPolicy,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
enum MatchPolicy {
    #[default]
    Equivalent,
    Exact,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ResourceRule {
    pub api_groups: Vec<String>,
    pub api_versions: Vec<String>,
    pub operations: Vec<String>,
    pub resources: Vec<String>,
    resource_names: Vec<String>,
    pub scope: Option<String>,
}

fn lists(patterns: &[String], value: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| pattern == value || pattern == "*")
}

fn check_list(
    field: &str,
    values: &[String],
    is_valid: fn(&str) -> bool,
    fix: &str,
) -> Result<(), FieldError> {
    if values.is_empty() || !values.iter().all(|value| is_valid(value)) {
        return Err(FieldError::new(
            field,
            format!("is empty or has a bad entry; {fix}"),
        ));
    }
    Ok(())
}

impl ResourceRule {
    /// The API server must accept what we register from this, or no policy's rules get in.
    fn check(&self) -> Result<(), FieldError> {
        check_list(
            "operations",
            &self.operations,
            |text| ["*", "CREATE", "UPDATE", "DELETE", "CONNECT"].contains(&text),
            "list CREATE, UPDATE, DELETE or CONNECT",
        )?;
        check_list(
            "apiGroups",
            &self.api_groups,
            |_| true,
            r#"list groups; "" is the core group"#,
        )?;
        check_list(
            "apiVersions",
            &self.api_versions,
            |text| !text.is_empty(),
            "list versions, such as v1",
        )?;
        check_list(
            "resources",
            &self.resources,
            |text| !text.is_empty(),
            "list resources, such as pods",
        )?;

        match self.scope.as_deref() {
            None | Some("*" | "Cluster" | "Namespaced") => Ok(()),
            Some(_) => Err(FieldError::new(
                "scope",
                "is unknown; use Cluster, Namespaced or *",
            )),
        }
    }

    fn names_resource(&self, resource: &str, subresource: &str) -> bool {
        self.resources.iter().any(|pattern| {
            let (named, named_sub) = pattern.split_once('/').unwrap_or((pattern, ""));
            [resource, "*"].contains(&named) && [subresource, "*"].contains(&named_sub)
        })
    }

    pub fn covers_create(&self) -> bool {
        lists(&self.operations, "CREATE")
    }

    pub fn covers_new_pods(&self) -> bool {
        self.names_resource("pods", "") && lists(&self.api_groups, "") && self.covers_create()
    }

    /// For each resource, whether it lies in no namespace. A Namespace counts as lying in itself.
    fn cluster_scopes(&self, scoped: &ClusterScoped) -> impl Iterator<Item = bool> {
        let is_cluster_scoped = |pattern: &String| {
            let resource = pattern.split('/').next().unwrap_or_default();
            let is_known = self
                .api_groups
                .iter()
                .any(|group| scoped.contains(group, resource));
            !["namespaces", "*"].contains(&resource)
                && (is_known || self.scope.as_deref() == Some("Cluster"))
        };
        self.resources.iter().map(is_cluster_scoped)
    }

    fn matches(&self, review: &Review<'_>, group: &str, version: Option<&str>) -> bool {
        let other_scope = if review.namespace.is_empty() {
            "Namespaced"
        } else {
            "Cluster"
        };

        self.names_resource(review.resource, review.subresource)
            && lists(&self.operations, review.operation)
            && lists(&self.api_groups, group)
            && version.is_none_or(|version| lists(&self.api_versions, version))
            && self.scope.as_deref() != Some(other_scope)
            && (self.resource_names.is_empty()
                || self.resource_names.iter().any(|name| name == review.name))
    }
}

impl Constraints {
    pub fn is_cluster_scoped(&self, scoped: &ClusterScoped) -> bool {
        self.resource_rules
            .iter()
            .flat_map(|rule| rule.cluster_scopes(scoped))
            .all(identity)
    }

    pub fn names_cluster_scoped(&self, scoped: &ClusterScoped) -> bool {
        self.resource_rules
            .iter()
            .flat_map(|rule| rule.cluster_scopes(scoped))
            .any(identity)
    }

    /// Makes the constraints those of a mutation, for which `*` does not mean DELETE.
    pub fn leave_out_deletes(&mut self) -> Result<(), FieldError> {
        let mut outcome = Ok(());
        for (index, rule) in self.resource_rules.iter_mut().enumerate() {
            if rule
                .operations
                .iter()
                .any(|operation| operation == "DELETE")
            {
                outcome = Err(FieldError::new(
                    format!("spec.matchConstraints.resourceRules[{index}].operations"),
                    "lists DELETE, which has no object to mutate; remove it",
                ));
            }

            let kept = ["CREATE", "UPDATE", "CONNECT"]
                .into_iter()
                .filter(|operation| lists(&rule.operations, operation));
            rule.operations = kept.map(str::to_owned).collect();
        }

        self.resource_rules
            .retain(|rule| !rule.operations.is_empty());
        outcome
    }

    /// Whether some request about `resource`, or about a subresource of it, could match here.
    pub fn may_match(&self, resource: &str, place: Place<'_>) -> bool {
        let names = |pattern: &String| {
            let named = pattern.split('/').next().unwrap_or_default();
            named == resource || named == "*"
        };
        self.resource_rules
            .iter()
            .any(|rule| rule.resources.iter().any(names))
            && (place.is_cluster() || self.namespace_selector.matches(place.labels))
    }

    /// The parts that can be read, if they name any resource.
    pub fn salvage(written: &Value) -> Option<Self> {
        let sound = |list: &str| {
            let rules = written[list]
                .items()
                .iter()
                .filter_map(|rule| typed::<ResourceRule>(rule).ok());
            Vec::from_iter(rules.filter(|rule| rule.check().is_ok()))
        };
        let constraints = Self {
            namespace_selector: typed(&written["namespaceSelector"]).unwrap_or_default(),
            object_selector: typed(&written["objectSelector"]).unwrap_or_default(),
            resource_rules: sound("resourceRules"),
            exclude_resource_rules: sound("excludeResourceRules"),
            match_policy: typed(&written["matchPolicy"]).unwrap_or_default(),
        };
        (!constraints.resource_rules.is_empty()).then_some(constraints)
    }

    pub fn check(&self) -> Result<(), FieldError> {
        if self.resource_rules.is_empty() {
            return Err(FieldError::new(
                "resourceRules",
                "is empty; say which resources the rule is for",
            ));
        }

        for (list, rules) in [
            ("resourceRules", &self.resource_rules),
            ("excludeResourceRules", &self.exclude_resource_rules),
        ] {
            for (index, rule) in rules.iter().enumerate() {
                rule.check()
                    .map_err(|error| error.under(&format!("{list}[{index}]")))?;
            }
        }
        Ok(())
    }

    /// Whether a matching request has its object in the version that the rule is to see. That is
    /// the version that was written if the rule names it, and otherwise one that the rule names.
    pub fn wants_version(&self, review: &Review<'_>) -> bool {
        let names = |version: &str| {
            self.resource_rules
                .iter()
                .any(|rule| rule.matches(review, review.group, Some(version)))
        };
        match review.request["requestResource"]["version"].as_str() {
            Some(written) if names(written) => written == review.version,
            _ => names(review.version),
        }
    }

    /// As `wants_version`, but of several versions that the object could be converted to, only the
    /// most stable one counts.
    pub fn wants_version_once(&self, review: &Review<'_>) -> bool {
        let written = review.request["requestResource"]["version"].as_str();
        if written.is_none_or(|written| written == review.version) {
            return self.wants_version(review);
        }

        let matching = self
            .resource_rules
            .iter()
            .filter(|rule| rule.matches(review, review.group, None));
        let most_stable = matching
            .flat_map(|rule| &rule.api_versions)
            .max_by_key(|version| {
                (
                    !version.contains("alpha"),
                    !version.contains("beta"),
                    *version,
                )
            });
        self.wants_version(review) && most_stable.is_some_and(|version| version == review.version)
    }

    pub fn matches(&self, review: &Review<'_>, place: Place<'_>) -> bool {
        let (group, version) = match self.match_policy {
            MatchPolicy::Exact if let Some(asked) = review.request.get("requestResource") => {
                (asked["group"].text(), Some(asked["version"].text()))
            }
            MatchPolicy::Exact => (review.group, Some(review.version)),
            MatchPolicy::Equivalent => (review.group, None),
        };
        let any = |rules: &[ResourceRule]| {
            rules
                .iter()
                .any(|rule| rule.matches(review, group, version))
        };
        let selects = |object: &Value| {
            !object["metadata"].is_null() && self.object_selector.matches(labels(object))
        };

        any(&self.resource_rules)
            && !any(&self.exclude_resource_rules)
            && (place.is_cluster() || self.namespace_selector.matches(place.labels))
            && (self.object_selector.is_empty()
                || selects(review.object)
                || selects(review.old_object))
    }
}
