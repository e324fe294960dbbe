//! Collects one policy's violations for one pod, leaving out those that are waived.
//!
//! A small pod can break a rule a million times, so their number and their length are bounded.

use std::{cell::OnceCell, fmt::Display};

use rustc_hash::FxHashMap;
use serde_json::Value;
use windlass_api::{
    field_path::FieldPath,
    json::Lenient,
    pod::{Container, containers},
    v1alpha1::Mode,
};

use crate::{Cause, Violation, waivers::Authority};

const MAX_FOUND: usize = 1000;
const MAX_TEXT_BYTES: usize = 2048;

pub(crate) struct Findings<'a> {
    authority: &'a Authority<'a>,
    pub pod: &'a Value,
    pub spec: &'a Value,
    /// The address of the rule that is being checked.
    rule: &'static str,
    pub found: Vec<Violation>,
    /// Whether that rule is waived for the pod as a whole, once that has been worked out.
    is_waived_for_pod: Option<bool>,
    /// For each volume's name, the images of the containers that mount it.
    images_by_volume: OnceCell<FxHashMap<&'a str, Vec<&'a str>>>,
}

fn clipped(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text.shrink_to_fit();
    text
}

impl<'a> Findings<'a> {
    pub fn new(authority: &'a Authority<'a>, pod: &'a Value) -> Self {
        Self {
            authority,
            pod,
            spec: &pod["spec"],
            rule: "",
            found: Vec::new(),
            is_waived_for_pod: None,
            images_by_volume: OnceCell::new(),
        }
    }

    /// What is found from now on breaks the rule at this address.
    pub fn begin(&mut self, rule: &'static str) {
        self.rule = rule;
        self.is_waived_for_pod = None;
    }

    pub fn containers(&self) -> impl Iterator<Item = Container<'a>> + use<'a> {
        containers(self.spec)
    }

    pub fn mode(&self) -> Mode {
        self.authority.origin.mode
    }

    /// Returns the violation, unless it is past the limit.
    fn push(&mut self, field: FieldPath, message: impl Display) -> Option<&mut Violation> {
        let origin = self.authority.origin;
        if self.found.len() < MAX_FOUND {
            let message = clipped(message.to_string());
            let violation = origin.violation(Cause::Requirement, self.rule, field, message);
            return Some(self.found.push_mut(violation));
        }

        if self.found.len() == MAX_FOUND {
            let message = format!(
                "there are more than {MAX_FOUND} violations; mend those that are listed first"
            );
            let rest = origin.violation(Cause::TooMany, self.rule, FieldPath::default(), message);
            self.found.push(rest);
        }
        None
    }

    /// Returns the violation, unless it is waived or past the limit.
    pub fn add(
        &mut self,
        images: &[&str],
        field: FieldPath,
        message: impl Display,
    ) -> Option<&mut Violation> {
        if self.authority.waivers.cover(self.rule, images) {
            return None;
        }
        self.push(field, message)
    }

    pub fn of_pod(&mut self, field: impl Into<FieldPath>, message: impl Display) {
        let is_waived = *self
            .is_waived_for_pod
            .get_or_insert_with(|| self.authority.waivers.cover_pod(self.rule, self.spec));
        if !is_waived {
            self.push(field.into(), message);
        }
    }

    pub fn of_container(
        &mut self,
        container: Container<'_>,
        field: impl Into<FieldPath>,
        message: impl Display,
    ) {
        self.add(
            &[container.image()],
            container.path(field),
            format_args!("container {:?} {message}", container.name()),
        );
    }

    /// An exception for images covers a volume if it lists every container that mounts it.
    pub fn of_volume(&mut self, index: usize, field: &str, message: impl Display) {
        let name = &self.spec["volumes"][index]["name"];
        let field = FieldPath::from("spec.volumes").index(index).field(field);
        let message = format_args!("volume {name} {message}");

        let mounted = self
            .images_by_volume
            .get_or_init(|| images_by_volume(self.spec));
        let Some(images) = mounted.get(name.text()) else {
            self.of_pod(field, message);
            return;
        };
        if !self.authority.waivers.cover(self.rule, images) {
            self.push(field, message);
        }
    }
}

fn images_by_volume(spec: &Value) -> FxHashMap<&str, Vec<&str>> {
    let mut images = FxHashMap::<_, Vec<_>>::default();
    for container in containers(spec) {
        for mount in container.value["volumeMounts"].items() {
            images
                .entry(mount["name"].text())
                .or_default()
                .push(container.image());
        }
    }
    images
}
