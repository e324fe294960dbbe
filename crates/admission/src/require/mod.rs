//! What a pod must meet.

mod findings;
pub(crate) mod pod_security;

use serde_json::Value;
use windlass_api::{
    decode::FieldError,
    image::{Image, Prefix},
    json::Lenient,
    pod::{Container, EPHEMERAL, amount, is_windows},
    quantity::Quantity,
    v1alpha1::{ImageRequirement, NonRoot, Require, ResourceRequirement},
    version::KubeVersion,
};

use self::findings::Findings;
use crate::{Review, Violation, applied::Applied, review::labels};

pub(crate) fn check(require: &Require) -> Result<(), FieldError> {
    let version = require
        .pod_security
        .as_ref()
        .and_then(|standard| standard.version.as_deref());
    match pod_security::minor_version(version) {
        Some(_) => Ok(()),
        None => Err(FieldError::new(
            "podSecurity.version",
            "is no version; give latest, or one such as v1.33",
        )),
    }
}

/// A securityContext field as it holds for one container.
struct Effective<'a> {
    key: &'static str,
    value: &'a Value,
    /// Whether the value comes from the pod's securityContext.
    is_inherited: bool,
}

impl<'a> Effective<'a> {
    fn of(key: &'static str, container: Container<'a>, spec: &'a Value) -> Self {
        let of_container = &container.security_context()[key];
        let of_pod = &spec["securityContext"][key];
        let is_inherited = of_container.is_null() && !of_pod.is_null();

        Self {
            key,
            value: if is_inherited { of_pod } else { of_container },
            is_inherited,
        }
    }

    /// The path at which the value is to be changed.
    fn field(&self, container: Container<'_>) -> String {
        if self.is_inherited {
            format!("spec.securityContext.{}", self.key)
        } else {
            container.path(&format!("securityContext.{}", self.key))
        }
    }
}

impl Findings<'_> {
    fn non_root(&mut self, rule: &NonRoot) {
        self.begin("require/nonRoot");
        let opt_out = if rule.allow_opt_out {
            ", or opt out with runAsNonRoot: false"
        } else {
            ""
        };

        for container in self.containers() {
            let non_root = Effective::of("runAsNonRoot", container, self.spec);
            let user = Effective::of("runAsUser", container, self.spec);

            let (field, problem) = match (non_root.value.as_bool(), user.value.as_i64()) {
                (Some(false), _) if rule.allow_opt_out => continue,
                (Some(true), Some(0)) => (
                    user.field(container),
                    "has runAsUser 0 with runAsNonRoot, and would never start; \
                     set a non-zero runAsUser",
                ),
                (_, Some(0)) => (
                    user.field(container),
                    "runs as root; set a non-zero runAsUser",
                ),
                (Some(false), _) => (
                    non_root.field(container),
                    "sets runAsNonRoot to false; set it to true",
                ),
                (None, id) if id.is_none() || is_windows(self.spec) => (
                    container.path("securityContext.runAsNonRoot"),
                    "may run as root; set runAsNonRoot: true",
                ),
                _ => continue,
            };

            let message = format!("container {:?} {problem}{opt_out}", container.name());
            self.add(&[container.image()], field, message);
        }
    }

    fn images(&mut self, rule: &ImageRequirement) {
        self.begin("require/images");
        let registries = &self.applied.policy.registries;

        for container in self.containers() {
            for problem in image_problems(container.image(), rule, registries) {
                self.of_container(container, "image", problem);
            }
        }

        for (index, volume) in self.spec["volumes"].items().iter().enumerate() {
            let Some(reference) = volume["image"]["reference"].as_str() else {
                continue;
            };
            for problem in image_problems(reference, rule, registries) {
                self.add(
                    &[reference],
                    format!("spec.volumes[{index}].image.reference"),
                    format!("volume {} {problem}", volume["name"]),
                );
            }
        }
    }

    fn labels(&mut self) {
        self.begin("require/labels");

        for rule in &self.applied.policy.spec.require.labels {
            let key = &rule.key;
            let allows = |value: &str| {
                rule.values.is_empty() || rule.values.iter().any(|allowed| allowed == value)
            };
            let fix = || format!("set it to one of {}", rule.values.join(", "));

            let message = match labels(self.pod)[key].as_str() {
                Some(value) if allows(value) => continue,
                Some(value) => format!("the label {key:?} is {value:?}; {}", fix()),
                None if rule.values.is_empty() => format!("the label {key:?} is missing; add it"),
                None => format!("the label {key:?} is missing; {}", fix()),
            };
            self.of_pod(format!("metadata.labels.{key}"), message);
        }
    }

    fn resources(&mut self, rule: &ResourceRequirement) {
        self.begin("require/resources");

        for resource in &rule.requests {
            self.demand_amount("requests", "request", resource);
        }
        for resource in &rule.limits {
            self.demand_amount("limits", "limit", resource);
        }
    }

    fn demand_amount(&mut self, side: &str, noun: &str, resource: &str) {
        if has_amount(self.spec, side, resource) {
            return;
        }

        for container in self.containers() {
            if container.list != EPHEMERAL && !has_amount(container.value, side, resource) {
                self.of_container(
                    container,
                    &format!("resources.{side}.{resource}"),
                    format_args!("has no {resource} {noun}; set one"),
                );
            }
        }
    }
}

/// Whether a container or a pod's spec has a request or a limit. A limit alone stands for the
/// request too, but to a kubelet a limit of 0 is none.
fn has_amount(holder: &Value, side: &str, resource: &str) -> bool {
    let has_limit = amount(holder, "limits", resource).is_some_and(|limit| limit > Quantity::ZERO);
    has_limit || (side == "requests" && !holder["resources"][side][resource].is_null())
}

fn image_problems(reference: &str, rule: &ImageRequirement, registries: &[Prefix]) -> Vec<String> {
    let image = Image::parse(reference);
    let mut problems = Vec::new();
    let mut add = |problem: &str| problems.push(format!("uses the image {reference:?}, {problem}"));

    let is_in = |registry: &Prefix| registry.strip(&image).is_some();
    if !registries.is_empty() && !registries.iter().any(is_in) {
        let allowed = rule.registries.join(", ");
        add(&format!(
            "from a registry that is not allowed; use one of {allowed}"
        ));
    }
    if rule.forbid_latest && image.is_latest() {
        add("whose tag is latest; give another tag, or a digest");
    }
    if rule.digest && image.digest.is_none() {
        add("with no digest; add @sha256:...");
    }
    problems
}

/// The requirements that `pod` breaks.
pub(crate) fn pod<'a>(
    applied: &'a Applied<'a>,
    pod: &'a Value,
    cluster: KubeVersion,
) -> Vec<Violation> {
    let require = &applied.policy.spec.require;
    let mut findings = Findings::new(applied, pod);

    if let Some(rule) = &require.non_root {
        findings.non_root(rule);
    }
    if let Some(standard) = &require.pod_security {
        pod_security::check(standard, cluster, &mut findings);
    }
    if let Some(rule) = &require.images {
        findings.images(rule);
    }
    findings.labels();
    if let Some(rule) = &require.resources {
        findings.resources(rule);
    }

    findings.found
}

pub(crate) fn exec(
    applied: &Applied<'_>,
    review: &Review<'_>,
    images: &[&str],
) -> Option<Violation> {
    const RULE: &str = "require/exec";
    let policy = applied.policy;
    let groups = &policy.spec.require.exec.as_ref()?.allowed_groups;
    if groups.iter().any(|group| review.user_is_in(group)) || applied.waivers.cover(RULE, images) {
        return None;
    }

    let fix = if groups.is_empty() {
        "nobody may here".to_owned()
    } else {
        format!("ask someone in {}", groups.join(", "))
    };
    let message = format!(
        "{:?} may not use pods/{}; {fix}",
        review.user(),
        review.subresource
    );
    Some(Violation {
        mode: policy.spec.mode,
        ..Violation::new(&policy.name, RULE, "userInfo.groups", message)
    })
}
