//! Merges templates' containers, volumes and pull secrets into a pod's lists, by name.

use serde_json::Value;
use windlass_api::{
    json::Lenient,
    pod::SIZED_LISTS,
    quantity::Quantity,
    v1alpha1::{OnConflict, SidecarStyle},
};

use super::{Parts, Template};
use crate::edit::Slot;

const INIT: &str = "initContainers";
const MAIN: &str = "containers";

/// A name that a template has used. All containers of a pod share one kind of name.
#[derive(PartialEq)]
struct Claim<'a> {
    kind: &'static str,
    name: &'a Value,
}

/// Whether the first image is the second, or what the policies make of the second.
pub(crate) type IsSameImage<'a> = &'a dyn Fn(&str, &str) -> bool;

pub(super) struct Merger<'a> {
    pub spec: &'a mut Value,
    /// The next init container goes here, after ours so far and before the pod's own.
    next_init: usize,
    /// A later template never replaces the containers and volumes of an earlier one.
    claims: Vec<Claim<'a>>,
    is_same_image: IsSameImage<'a>,
}

impl<'a> Merger<'a> {
    pub fn new(spec: &'a mut Value, is_same_image: IsSameImage<'a>) -> Self {
        Self {
            spec,
            next_init: 0,
            claims: Vec::new(),
            is_same_image,
        }
    }

    /// Returns the names of the containers that it added or replaced. `recorded` is the revision
    /// of the template that the pod says it has.
    pub fn add(
        &mut self,
        template: &Template,
        parts: &'a Parts,
        recorded: Option<&str>,
    ) -> Vec<&'a Value> {
        let mut added = Vec::new();
        for container in &parts.init_containers {
            let name = &container["name"];
            if self.claim("container", name)
                && self.add_container(template, recorded, INIT, container.clone())
            {
                added.push(name);
            }
        }

        // A classic sidecar would keep a pod from finishing.
        let is_meant_to_finish =
            ["Never", "OnFailure"].contains(&self.spec["restartPolicy"].text());
        let is_native = template.spec.style == SidecarStyle::Native || is_meant_to_finish;
        let list = if is_native { INIT } else { MAIN };
        for container in &parts.containers {
            let name = &container["name"];
            if !self.claim("container", name) {
                continue;
            }

            let mut sidecar = container.clone();
            if is_native {
                *sidecar.slot("restartPolicy") = "Always".into();
            }
            if self.add_container(template, recorded, list, sidecar) {
                added.push(name);
            }
        }

        self.add_items(template, "volumes", &parts.volumes);
        self.add_items(template, "imagePullSecrets", &parts.image_pull_secrets);
        added
    }

    /// Returns false if the pod keeps the container of that name that it already has.
    fn add_container(
        &mut self,
        template: &Template,
        recorded: Option<&str>,
        list: &'static str,
        wanted: Value,
    ) -> bool {
        let existing = self.find_container(&wanted["name"]);

        if let Some(slot) = existing {
            let is_ours = recorded == Some(&template.revision)
                && slot.list == list
                && self.is_copy(&self.spec[slot.list][slot.index], &wanted);
            if is_ours || template.spec.on_conflict != OnConflict::Replace {
                if slot.list == INIT && recorded.is_some() {
                    self.next_init = self.next_init.max(slot.index + 1);
                }
                return false;
            }
            self.remove_container(slot);
        }

        let containers = self.spec.slot(list).list();
        if list == INIT {
            containers.insert(self.next_init, wanted);
            self.next_init += 1;
        } else if let Some(replaced) = existing
            && replaced.list == MAIN
        {
            containers.insert(replaced.index, wanted);
        } else {
            containers.push(wanted);
        }
        true
    }

    fn find_container(&self, name: &Value) -> Option<Slot> {
        SIZED_LISTS.into_iter().find_map(|list| {
            let index = position(&self.spec[list], name)?;
            Some(Slot { list, index })
        })
    }

    fn remove_container(&mut self, slot: Slot) {
        self.spec[slot.list].list().remove(slot.index);
        if slot.list == INIT && slot.index < self.next_init {
            self.next_init -= 1;
        }
    }

    fn add_items(&mut self, template: &Template, list: &'static str, items: &'a [Value]) {
        for item in items {
            let is_first = self.claim(list, &item["name"]);
            let Some(index) = position(&self.spec[list], &item["name"]) else {
                self.spec.slot(list).list().push(item.clone());
                continue;
            };

            let may_replace = is_first && template.spec.on_conflict == OnConflict::Replace;
            if may_replace && !includes(&self.spec[list][index], item) {
                self.spec[list][index] = item.clone();
            }
        }
    }

    /// Returns false if the name has been claimed before.
    fn claim(&mut self, kind: &'static str, name: &'a Value) -> bool {
        let claim = Claim { kind, name };
        if self.claims.contains(&claim) {
            return false;
        }
        self.claims.push(claim);
        true
    }

    /// Whether `found` is `wanted` after defaults and other webhooks. The record alone cannot say,
    /// since anyone can write it.
    fn is_copy(&self, found: &Value, wanted: &Value) -> bool {
        (self.is_same_image)(found["image"].text(), wanted["image"].text())
            && found["command"].items() == wanted["command"].items()
            && found["args"].items() == wanted["args"].items()
            && wanted
                .entries()
                .all(|(key, value)| key == "image" || includes(&found[key], value))
    }
}

fn position(list: &Value, name: &Value) -> Option<usize> {
    list.items().iter().position(|item| item["name"] == *name)
}

/// Whether `stored` still has all that `written` does, though the API server drops zero values and
/// respells quantities.
fn includes(stored: &Value, written: &Value) -> bool {
    match written {
        Value::Null => true,
        Value::Object(map) => {
            stored.is_object() && map.iter().all(|(key, value)| includes(&stored[key], value))
        }
        Value::Array(items) => items.iter().all(|item| {
            let mut candidates = stored.items().iter();
            candidates.any(|candidate| includes(candidate, item))
        }),
        scalar if stored.is_null() => scalar == false || scalar == 0 || scalar == "",
        scalar => {
            stored == scalar
                || Quantity::from_json(scalar)
                    .is_some_and(|amount| Quantity::from_json(stored) == Some(amount))
        }
    }
}
