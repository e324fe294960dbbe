//! A pod that policies are changing, and the record of what they changed.

use serde_json::Value;
use windlass_api::{json::Lenient, pod::Container, v1alpha1::Mode};

use crate::{Violation, applied::Applied};

/// Where a container is in its pod.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub list: &'static str,
    pub index: usize,
}

impl Slot {
    pub fn of(container: Container<'_>) -> Self {
        Self {
            list: container.list,
            index: container.index,
        }
    }
}

/// The policy and the part of it that makes a change.
#[derive(Clone, Copy)]
pub(crate) struct Author<'a> {
    pub applied: &'a Applied<'a>,
    pub rule: &'static str,
}

impl<'a> Applied<'a> {
    pub fn part(&'a self, rule: &'static str) -> Author<'a> {
        Author {
            applied: self,
            rule,
        }
    }
}

pub(crate) struct Edit<'a> {
    pub pod: &'a mut Value,
    /// The containers that may be changed.
    pub slots: Vec<Slot>,
    /// Only a pod that is being created may be changed outside those containers.
    pub is_new_pod: bool,
    pub changes: Vec<Violation>,
}

impl Edit<'_> {
    pub fn spec(&self) -> &Value {
        &self.pod["spec"]
    }

    pub fn container(&self, slot: Slot) -> &Value {
        &self.spec()[slot.list][slot.index]
    }

    /// Whether an exception keeps `author` away from one container, or from the pod as a whole.
    pub fn is_waived(&self, author: Author<'_>, slot: Option<Slot>) -> bool {
        let waivers = &author.applied.waivers;
        if waivers.is_empty() {
            return false;
        }

        match slot {
            Some(slot) => waivers.cover(author.rule, &[self.container(slot)["image"].text()]),
            None => waivers.cover_pod(author.rule, self.spec()),
        }
    }

    /// Sets the field at `path` below a container, or below the pod's root.
    pub fn set(&mut self, author: Author<'_>, slot: Option<Slot>, path: &[&str], value: Value) {
        self.record(author, slot, &path.join("."), format!("set to {value}"));

        let root = match slot {
            Some(slot) => &mut self.pod["spec"][slot.list][slot.index],
            None => &mut *self.pod,
        };
        *path.iter().fold(root, |parent, key| parent.slot(key)) = value;
    }

    /// Adds to a list of the pod's spec.
    pub fn append(&mut self, author: Author<'_>, list: &str, item: &Value) {
        self.record(
            author,
            None,
            &format!("spec.{list}"),
            format!("given {item}"),
        );
        self.pod.slot("spec").slot(list).list().push(item.clone());
    }

    pub fn record(&mut self, author: Author<'_>, slot: Option<Slot>, field: &str, what: String) {
        let field = match slot {
            Some(Slot { list, index }) => format!("spec.{list}[{index}].{field}"),
            None => field.to_owned(),
        };
        self.changes.push(author.change(field, what));
    }
}

impl Author<'_> {
    pub fn change(self, field: String, what: String) -> Violation {
        let policy = self.applied.policy;
        let mode = policy.spec.mode;
        let message = if mode == Mode::Enforce {
            what
        } else {
            format!("would be {what}")
        };

        Violation {
            mode,
            is_change: true,
            ..Violation::new(&policy.name, self.rule, field, message)
        }
    }
}
