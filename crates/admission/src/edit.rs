//! An object that policies are changing, and the record of what they changed.

use serde_json::Value;
use windlass_api::{field_path::FieldPath, json::Lenient, pod::Container};
use windlass_signature::Question;

use crate::{Change, waivers::Authority};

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

    fn path(self) -> FieldPath {
        FieldPath::from("spec").join(self.list).index(self.index)
    }
}

/// The policy and the part of it that makes a change.
#[derive(Clone, Copy)]
pub(crate) struct Author<'a> {
    pub authority: &'a Authority<'a>,
    pub rule: &'static str,
}

impl<'a> Authority<'a> {
    pub fn part(&'a self, rule: &'static str) -> Author<'a> {
        Author {
            authority: self,
            rule,
        }
    }
}

pub(crate) struct Edit<'a> {
    pub object: &'a mut Value,
    /// It is null for a new object.
    pub old_object: &'a Value,
    /// The containers that may be changed.
    pub slots: Vec<Slot>,
    /// Only a pod that is being created may be changed outside those containers.
    pub is_new_pod: bool,
    pub changes: Vec<Change>,
    /// What a registry would have to say before more can be changed.
    pub questions: Vec<Question>,
}

impl Edit<'_> {
    pub fn spec(&self) -> &Value {
        &self.object["spec"]
    }

    pub fn container(&self, slot: Slot) -> &Value {
        &self.spec()[slot.list][slot.index]
    }

    /// Whether an exception keeps `author` away from one container, or from the pod as a whole.
    pub fn is_waived(&self, author: Author<'_>, slot: Option<Slot>) -> bool {
        let waivers = &author.authority.waivers;
        if waivers.is_empty() {
            return false;
        }

        match slot {
            Some(slot) => waivers.cover(author.rule, &[self.container(slot)["image"].text()]),
            None => waivers.cover_pod(author.rule, self.spec()),
        }
    }

    /// Sets the field at `path` below a container, or below the object's root.
    pub fn set(&mut self, author: Author<'_>, slot: Option<Slot>, path: &[&str], value: Value) {
        let start = slot.map_or_else(FieldPath::default, Slot::path);
        let field = path.iter().fold(start, |field, name| field.field(name));
        self.record(author, field, format!("set to {value}"));

        let root = match slot {
            Some(slot) => &mut self.object["spec"][slot.list][slot.index],
            None => &mut *self.object,
        };
        *path.iter().fold(root, |parent, key| parent.slot(key)) = value;
    }

    pub fn set_volume_image(&mut self, author: Author<'_>, index: usize, image: String) {
        let field = FieldPath::from("spec.volumes").index(index);
        self.record(
            author,
            field.join("image.reference"),
            format!("set to {image:?}"),
        );
        self.object["spec"]["volumes"][index]["image"]["reference"] = image.into();
    }

    /// Adds to a list of the pod's spec.
    pub fn append(&mut self, author: Author<'_>, list: &'static str, item: &Value) {
        let field = FieldPath::from("spec").join(list);
        self.record(author, field, format!("given {item}"));
        self.object
            .slot("spec")
            .slot(list)
            .list()
            .push(item.clone());
    }

    pub fn record(&mut self, author: Author<'_>, field: FieldPath, what: String) {
        let change = author.authority.origin.change(author.rule, field, what);
        self.changes.push(change);
    }
}
