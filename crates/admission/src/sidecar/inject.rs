//! Puts templates' parts into a pod. A second pass finds them by name and changes nothing.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::{
    json::Lenient,
    pod::{SIZED_LISTS, is_windows},
    v1alpha1::{OnConflict, SidecarStyle},
};

use super::{INJECTED, Parts, SKIPPED, Template, chosen, fit, params, revisions};
use crate::{Surroundings, Verdict, Violation, review::Place};

/// `moved` says where the policies will rewrite an image to.
pub(crate) fn inject(
    templates: &[Arc<Template>],
    pod: &mut Value,
    place: Place<'_>,
    around: &Surroundings<'_>,
    moved: &dyn Fn(&str) -> Option<String>,
) -> Verdict {
    let mut verdict = Verdict::default();
    let mut rendered = Vec::new();
    for template in chosen(templates, pod, place, &mut verdict.violations) {
        if is_windows(&pod["spec"]) {
            verdict.notes.push(format!(
                "the sidecar {:?} is not injected into a Windows pod",
                template.name
            ));
            continue;
        }
        if pod["metadata"]["annotations"][SKIPPED]
            .text()
            .split(',')
            .any(|name| name.trim() == &*template.name)
        {
            verdict.notes.push(format!(
                "the sidecar {:?} is injected, since it does not set allowOptOut",
                template.name
            ));
        }
        match params::render(template, pod, around.namespace) {
            Ok(parts) => rendered.push((template, parts)),
            Err(refusal) => verdict.violations.push(*refusal),
        }
    }
    if rendered.is_empty() {
        return verdict;
    }
    let stored = pod["metadata"]["annotations"][INJECTED].text().to_owned();
    let mut record = revisions(&stored);
    let sidecars = rendered
        .iter()
        .flat_map(|(_, parts)| parts.containers.iter().chain(&parts.init_containers));
    let sidecars: Vec<&Value> = sidecars.map(|container| &container["name"]).collect();
    let mut injection = Injection {
        spec: pod.slot("spec"),
        cursor: 0,
        claimed: Vec::new(),
        moved,
    };
    for (template, parts) in &rendered {
        let recorded = record.get(&*template.name).copied();
        let added = injection.add(template, parts, recorded);
        injection.change_app(template, parts, &sidecars);
        if !added.is_empty() || parts.containers.len() + parts.init_containers.len() == 0 {
            record.insert(&template.name, &template.revision);
        }
        for name in added {
            verdict
                .violations
                .extend(fit::settle(template, injection.spec, name.text(), around));
            let change = Violation::new(
                &template.name,
                "sidecars",
                "spec",
                format!("given the container {name}"),
            );
            verdict.violations.push(Violation {
                is_change: true,
                ..change
            });
        }
    }
    if !record.is_empty() {
        let entries: Vec<String> = record
            .iter()
            .map(|(name, revision)| format!("{name}={revision}"))
            .collect();
        *pod.slot("metadata").slot("annotations").slot(INJECTED) = entries.join(",").into();
    }
    verdict
}

struct Injection<'a> {
    spec: &'a mut Value,
    /// Where the next init container goes: after ours so far, before the pod's own.
    cursor: usize,
    /// The containers and volumes of earlier templates, which a later one never replaces.
    claimed: Vec<(&'static str, &'a Value)>,
    moved: &'a dyn Fn(&str) -> Option<String>,
}

impl<'a> Injection<'a> {
    /// Returns the names of the containers that it added or replaced.
    fn add(
        &mut self,
        template: &Template,
        parts: &'a Parts,
        recorded: Option<&str>,
    ) -> Vec<&'a Value> {
        let replace = template.spec.on_conflict == OnConflict::Replace;
        let finishes = ["Never", "OnFailure"].contains(&self.spec["restartPolicy"].text());
        let native = template.spec.style == SidecarStyle::Native || finishes;
        let mut added = Vec::new();
        let setup = parts
            .init_containers
            .iter()
            .map(|container| (container, false));
        for (source, is_sidecar) in
            setup.chain(parts.containers.iter().map(|container| (container, true)))
        {
            if !self.claim("container", &source["name"]) {
                continue;
            }
            let list = if is_sidecar && !native {
                "containers"
            } else {
                "initContainers"
            };
            let mut wanted = source.clone();
            if is_sidecar && native {
                *wanted.slot("restartPolicy") = "Always".into();
            }
            let found = SIZED_LISTS
                .into_iter()
                .find_map(|list| Some((list, position(&self.spec[list], &source["name"])?)));
            let mut at = if list == "containers" {
                self.spec[list].items().len()
            } else {
                self.cursor
            };
            if let Some((its_list, index)) = found {
                let ours = recorded == Some(&template.revision)
                    && its_list == list
                    && self.is_copy(&self.spec[list][index], &wanted);
                if ours || !replace {
                    if its_list == "initContainers" && recorded.is_some() {
                        self.cursor = self.cursor.max(index + 1);
                    }
                    continue;
                }
                self.spec[its_list].list().remove(index);
                self.cursor -= usize::from(its_list == "initContainers" && index < self.cursor);
                at = match (list, its_list) {
                    ("containers", "containers") => index,
                    ("containers", _) => at,
                    _ => self.cursor,
                };
            }
            self.spec.slot(list).list().insert(at, wanted);
            self.cursor += usize::from(list == "initContainers");
            added.push(&source["name"]);
        }
        for (list, items) in [
            ("volumes", &parts.volumes),
            ("imagePullSecrets", &parts.image_pull_secrets),
        ] {
            for item in items {
                let may_replace = self.claim(list, &item["name"]) && replace;
                match position(&self.spec[list], &item["name"]) {
                    None => self.spec.slot(list).list().push(item.clone()),
                    Some(index) if may_replace && !says(&self.spec[list][index], item) => {
                        self.spec[list][index] = item.clone()
                    }
                    Some(_) => {}
                }
            }
        }
        added
    }

    fn claim(&mut self, kind: &'static str, name: &'a Value) -> bool {
        let free = !self.claimed.contains(&(kind, name));
        self.claimed.push((kind, name));
        free
    }

    /// Whether `found` is `wanted` after defaults and other webhooks. The record alone cannot say,
    /// since anyone can write it.
    fn is_copy(&self, found: &Value, wanted: &Value) -> bool {
        let image = wanted["image"].text();
        (found["image"] == image
            || (self.moved)(image).is_some_and(|moved| found["image"] == moved))
            && ["command", "args"]
                .iter()
                .all(|key| found[key].items() == wanted[key].items())
            && wanted
                .entries()
                .all(|(key, value)| key == "image" || says(&found[key], value))
    }

    fn change_app(&mut self, template: &Template, parts: &Parts, sidecars: &[&Value]) {
        let named = &template.spec.app.containers;
        for list in SIZED_LISTS {
            for container in self.spec.items_mut(list) {
                let name = &container["name"];
                let picked = if named.is_empty() {
                    list == "containers"
                } else {
                    named.iter().any(|own| name == own)
                };
                if !picked || sidecars.contains(&name) {
                    continue;
                }
                add_variables(container, &parts.env);
                for mount in &parts.volume_mounts {
                    if container["volumeMounts"]
                        .items()
                        .iter()
                        .all(|other| other["mountPath"] != mount["mountPath"])
                    {
                        container.slot("volumeMounts").list().push(mount.clone());
                    }
                }
            }
        }
    }
}

/// `$(NAME)` is expanded only from earlier variables. So each goes before its first use, and otherwise
/// last, where it can use the container's own. They keep their order.
fn add_variables(container: &mut Value, variables: &[Value]) {
    let mut limit = container["env"].items().len();
    for variable in variables.iter().rev() {
        if position(&container["env"], &variable["name"]).is_some() {
            continue;
        }
        let reference = format!("$({})", variable["name"].text());
        let env = container.slot("env").list();
        limit = env[..limit]
            .iter()
            .position(|other| other["value"].text().contains(&reference))
            .unwrap_or(limit);
        env.insert(limit, variable.clone());
    }
}

fn position(list: &Value, name: &Value) -> Option<usize> {
    list.items().iter().position(|item| item["name"] == *name)
}

/// Whether `stored` still says what `written` does, though the API server drops zero values and
/// respells quantities.
fn says(stored: &Value, written: &Value) -> bool {
    use windlass_api::quantity::Quantity;
    match written {
        Value::Null => true,
        Value::Object(map) => {
            stored.is_object() && map.iter().all(|(key, value)| says(&stored[key], value))
        }
        Value::Array(items) => items
            .iter()
            .all(|item| stored.items().iter().any(|own| says(own, item))),
        scalar if stored.is_null() => scalar == false || scalar == 0 || scalar == "",
        scalar => {
            stored == scalar
                || Quantity::from_json(scalar)
                    .is_some_and(|amount| Quantity::from_json(stored) == Some(amount))
        }
    }
}
