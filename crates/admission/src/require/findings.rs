//! Collects one policy's violations for one pod, leaving out those that are waived.
//!
//! A small pod can break a rule a million times, so their number and their length are bounded.

use std::{cell::OnceCell, fmt::Display};

use rustc_hash::FxHashMap;
use serde_json::Value;
use windlass_api::{
    json::Lenient,
    pod::{Container, containers},
};

use crate::{Violation, edit::images, set::Applied, verdict::OVERFLOW};

const MAX_FOUND: usize = 1000;
const MAX_TEXT_BYTES: usize = 2048;

pub(super) struct Findings<'a> {
    pub applied: &'a Applied<'a>,
    pub pod: &'a Value,
    pub spec: &'a Value,
    /// The one that is being checked.
    pub rule: &'static str,
    pub found: Vec<Violation>,
    /// The last rule that was asked about for the whole pod, and whether it is waived.
    pod_waiver: Option<(&'static str, bool)>,
    /// By volume, the images of the containers that mount it.
    users: OnceCell<FxHashMap<&'a str, Vec<&'a str>>>,
}

fn clipped(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text.shrink_to_fit();
    text
}

impl<'a> Findings<'a> {
    pub fn new(applied: &'a Applied<'a>, pod: &'a Value) -> Self {
        Self {
            applied,
            pod,
            spec: &pod["spec"],
            rule: "",
            found: Vec::new(),
            pod_waiver: None,
            users: OnceCell::new(),
        }
    }

    pub fn containers(&self) -> impl Iterator<Item = Container<'a>> + use<'a> {
        containers(self.spec)
    }

    fn push(&mut self, field: String, message: impl Display) {
        let (field, message) = match self.found.len() {
            ..MAX_FOUND => (clipped(field), clipped(message.to_string())),
            MAX_FOUND => (
                OVERFLOW.to_owned(),
                format!(
                    "there are more than {MAX_FOUND} violations; mend those that are listed first"
                ),
            ),
            _ => return,
        };
        let policy = self.applied.policy;
        self.found.push(Violation {
            mode: policy.spec.mode,
            ..Violation::new(&policy.name, self.rule, field, message)
        });
    }

    pub fn add(&mut self, images: &[&str], field: String, message: impl Display) {
        if !self.applied.waivers.cover(self.rule, images) {
            self.push(field, message);
        }
    }

    pub fn of_pod(&mut self, field: impl Into<String>, message: impl Display) {
        let waivers = &self.applied.waivers;
        let is_waived = match self.pod_waiver {
            Some((rule, is_waived)) if rule == self.rule => is_waived,
            _ => !waivers.0.is_empty() && waivers.cover(self.rule, &images(self.spec)),
        };
        self.pod_waiver = Some((self.rule, is_waived));
        if !is_waived {
            self.push(field.into(), message);
        }
    }

    pub fn of_container(&mut self, container: Container<'_>, field: &str, message: impl Display) {
        self.add(
            &[container.image()],
            container.path(field),
            format_args!("container {:?} {message}", container.name()),
        );
    }

    /// An exception for images covers a volume if it lists every container that mounts it.
    pub fn of_volume(&mut self, index: usize, field: &str, message: impl Display) {
        let users = self.users.get_or_init(|| {
            let mut users = FxHashMap::<_, Vec<_>>::default();
            for container in containers(self.spec) {
                for mount in container.value["volumeMounts"].items() {
                    users
                        .entry(mount["name"].text())
                        .or_default()
                        .push(container.image());
                }
            }
            users
        });
        let name = &self.spec["volumes"][index]["name"];
        let (field, message) = (
            format!("spec.volumes[{index}].{field}"),
            format_args!("volume {name} {message}"),
        );
        match users
            .get(name.text())
            .map(|images| self.applied.waivers.cover(self.rule, images))
        {
            None => self.of_pod(field, message),
            Some(false) => self.push(field, message),
            Some(true) => {}
        }
    }
}
