//! What a pod must meet.

mod findings;
pub(crate) mod pod_security;

use serde_json::Value;
use windlass_api::{
    decode::FieldError,
    image::Image,
    json::Lenient,
    pod::{EPHEMERAL, amount, is_windows},
    quantity::Quantity,
    v1alpha1::{ImageRequirement, NonRoot, Require, ResourceRequirement},
    version::KubeVersion,
};

use self::findings::Findings;
use crate::{Review, Violation, review::labels, set::Applied};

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

impl Findings<'_> {
    fn non_root(&mut self, rule: &NonRoot) {
        self.rule = "require/nonRoot";
        let shared = &self.spec["securityContext"];
        for container in self.containers() {
            // The value in effect, and the field to change.
            let effective = |key: &str| match (&container.security_context()[key], &shared[key]) {
                (Value::Null, inherited) if !inherited.is_null() => {
                    (inherited, Some(format!("spec.securityContext.{key}")))
                }
                (own, _) => (own, None),
            };
            let (non_root, user) = (effective("runAsNonRoot"), effective("runAsUser"));
            let opt_out = if rule.allow_opt_out {
                ", or opt out with runAsNonRoot: false"
            } else {
                ""
            };
            let (key, inherited, problem) = match (non_root.0.as_bool(), user.0.as_i64()) {
                (Some(false), _) if rule.allow_opt_out => continue,
                (Some(true), Some(0)) => (
                    "runAsUser",
                    user.1,
                    "has runAsUser 0 with runAsNonRoot, and would never start; set a non-zero runAsUser",
                ),
                (_, Some(0)) => (
                    "runAsUser",
                    user.1,
                    "runs as root; set a non-zero runAsUser",
                ),
                (Some(false), _) => (
                    "runAsNonRoot",
                    non_root.1,
                    "sets runAsNonRoot to false; set it to true",
                ),
                (None, user) if user.is_none() || is_windows(self.spec) => (
                    "runAsNonRoot",
                    None,
                    "may run as root; set runAsNonRoot: true",
                ),
                _ => continue,
            };
            let field =
                inherited.unwrap_or_else(|| container.path(&format!("securityContext.{key}")));
            self.add(
                &[container.image()],
                field,
                format!("container {:?} {problem}{opt_out}", container.name()),
            );
        }
    }

    fn images(&mut self, rule: &ImageRequirement) {
        self.rule = "require/images";
        let registries = &self.applied.policy.registries;
        let problems = |reference: &str| {
            let image = Image::parse(reference);
            let foreign = !registries.is_empty()
                && registries
                    .iter()
                    .all(|registry| registry.strip(&image).is_none());
            let fixes = [
                foreign.then(|| {
                    format!(
                        "from a registry that is not allowed; use one of {}",
                        rule.registries.join(", ")
                    )
                }),
                (rule.forbid_latest && image.is_latest())
                    .then(|| "whose tag is latest; give another tag, or a digest".to_owned()),
                (rule.digest && image.digest.is_none())
                    .then(|| "with no digest; add @sha256:...".to_owned()),
            ];
            fixes
                .into_iter()
                .flatten()
                .map(|fix| format!("uses the image {reference:?}, {fix}"))
                .collect::<Vec<_>>()
        };
        for container in self.containers() {
            problems(container.image())
                .iter()
                .for_each(|problem| self.of_container(container, "image", problem));
        }
        for (index, volume) in self.spec["volumes"].items().iter().enumerate() {
            let Some(reference) = volume["image"]["reference"].as_str() else {
                continue;
            };
            for problem in problems(reference) {
                self.add(
                    &[reference],
                    format!("spec.volumes[{index}].image.reference"),
                    format!("volume {} {problem}", volume["name"]),
                );
            }
        }
    }

    fn labels(&mut self) {
        self.rule = "require/labels";
        for rule in &self.applied.policy.spec.require.labels {
            let (key, choices) = (&rule.key, || rule.values.join(", "));
            let message = match labels(self.pod)[key].as_str() {
                None if rule.values.is_empty() => format!("the label {key:?} is missing; add it"),
                None => format!(
                    "the label {key:?} is missing; set it to one of {}",
                    choices()
                ),
                Some(value)
                    if rule.values.is_empty() || rule.values.iter().any(|own| own == value) =>
                {
                    continue;
                }
                Some(value) => format!(
                    "the label {key:?} is {value:?}; set it to one of {}",
                    choices()
                ),
            };
            self.of_pod(format!("metadata.labels.{key}"), message);
        }
    }

    fn resources(&mut self, rule: &ResourceRequirement) {
        self.rule = "require/resources";
        for (side, noun, resources) in [
            ("requests", "request", &rule.requests),
            ("limits", "limit", &rule.limits),
        ] {
            for resource in resources {
                // A limit alone stands for the request too.
                let states = |holder: &Value| {
                    // To a kubelet, a limit of 0 is none.
                    amount(holder, "limits", resource).is_some_and(|own| own > Quantity::ZERO)
                        || side == "requests" && !holder["resources"][side][resource].is_null()
                };
                let lacking = self.containers().filter(|own| {
                    own.list != EPHEMERAL && !states(own.value) && !states(self.spec)
                });
                for container in lacking.collect::<Vec<_>>() {
                    self.of_container(
                        container,
                        &format!("resources.{side}.{resource}"),
                        format_args!("has no {resource} {noun}; set one"),
                    );
                }
            }
        }
    }
}

pub(crate) fn pod<'a>(
    applied: &'a Applied<'a>,
    pod: &'a Value,
    cluster: KubeVersion,
) -> Vec<Violation> {
    let require = &applied.policy.spec.require;
    let mut findings = Findings::new(applied, pod);
    require
        .non_root
        .iter()
        .for_each(|rule| findings.non_root(rule));
    require
        .pod_security
        .iter()
        .for_each(|standard| pod_security::check(standard, cluster, &mut findings));
    require.images.iter().for_each(|rule| findings.images(rule));
    findings.labels();
    require
        .resources
        .iter()
        .for_each(|rule| findings.resources(rule));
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
