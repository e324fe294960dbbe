//! Whoever would apply the manifests, and what the `authorizer` of a policy would say of them.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use windlass_admission::Need;
use windlass_api::json::Lenient;

#[derive(Clone, Default)]
pub struct Caller {
    pub user_info: Option<Value>,
    /// If these are stated, all else is forbidden. Otherwise only `answers` are known.
    pub permissions: Option<Vec<Permission>>,
    /// What the cluster has said to the engine's needs.
    pub answers: Vec<(Need, Value)>,
}

/// A rule of a Role, with where and for whom it holds.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Permission {
    /// Without a name, it is the caller's.
    user: Option<String>,
    /// Without a namespace, it holds in the whole cluster.
    namespace: Option<String>,
    verbs: Vec<String>,
    #[serde(default)]
    api_groups: Vec<String>,
    #[serde(default)]
    resources: Vec<String>,
    #[serde(default)]
    resource_names: Vec<String>,
    #[serde(default, rename = "nonResourceURLs")]
    non_resource_urls: Vec<String>,
}

impl Caller {
    pub fn named(user_info: Option<Value>) -> Self {
        Self {
            user_info,
            ..Self::default()
        }
    }

    /// Answers the spec of a SubjectAccessReview, if the permissions are stated.
    pub(crate) fn is_allowed(&self, spec: &Value) -> Option<bool> {
        let caller = self.user_info.as_ref().unwrap_or(&Value::Null)["username"].text();
        let allows = |permission: &Permission| {
            permission.user.as_deref().unwrap_or(caller) == spec["user"].text()
                && permission.covers(spec)
        };
        Some(self.permissions.as_ref()?.iter().any(allows))
    }
}

fn has(list: &[String], wanted: &str) -> bool {
    list.iter().any(|entry| entry == "*" || entry == wanted)
}

impl Permission {
    /// Whether it names nothing, and so could never allow anything.
    pub fn is_void(&self) -> bool {
        let names_resources = !self.api_groups.is_empty() && !self.resources.is_empty();
        self.verbs.is_empty() || (!names_resources && self.non_resource_urls.is_empty())
    }

    fn covers(&self, spec: &Value) -> bool {
        match spec.get("resourceAttributes") {
            Some(asked) => self.covers_resource(asked),
            None => self.covers_path(&spec["nonResourceAttributes"]),
        }
    }

    fn covers_resource(&self, asked: &Value) -> bool {
        let resource = asked["resource"].text();
        let has_resource = match asked["subresource"].text() {
            "" => has(&self.resources, resource),
            part => {
                has(&self.resources, &format!("{resource}/{part}"))
                    || has(&self.resources, &format!("*/{part}"))
            }
        };
        let names = &self.resource_names;
        let has_name = names.is_empty() || names.iter().any(|name| asked["name"] == *name);
        let namespace = self.namespace.as_deref();

        has_resource
            && has_name
            && has(&self.verbs, asked["verb"].text())
            && has(&self.api_groups, asked["group"].text())
            && namespace.is_none_or(|namespace| asked["namespace"] == namespace)
    }

    fn covers_path(&self, asked: &Value) -> bool {
        let path = asked["path"].text();
        let matches = |url: &String| match url.strip_suffix('*') {
            Some(prefix) => path.starts_with(prefix),
            None => url == path,
        };
        has(&self.verbs, asked["verb"].text()) && self.non_resource_urls.iter().any(matches)
    }
}

/// Puts the spec of a SubjectAccessReview into words that follow "whether".
pub(crate) fn question(spec: &Value) -> String {
    let who = match spec["user"].text() {
        "" => "the caller",
        name => name,
    };
    let (asked, what) = match spec.get("resourceAttributes") {
        Some(asked) => (asked, "resource"),
        None => (&spec["nonResourceAttributes"], "path"),
    };
    format!("{who} may {} {}", asked["verb"].text(), asked[what].text())
}
