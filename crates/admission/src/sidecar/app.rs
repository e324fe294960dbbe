//! Gives the pod's own containers the variables and mounts that a template has for them.

use serde_json::Value;
use windlass_api::{json::Lenient, pod::SIZED_LISTS};

use super::{Parts, Template};

/// `sidecars` names the containers of every template that the pod gets. They are left alone.
pub(super) fn change(spec: &mut Value, template: &Template, parts: &Parts, sidecars: &[&Value]) {
    let named = &template.spec.app.containers;

    for list in SIZED_LISTS {
        for container in spec.items_mut(list) {
            let name = &container["name"];
            let is_app = if list == "initContainers" && template.spec.app.init_containers {
                true
            } else if named.is_empty() {
                list == "containers"
            } else {
                named.iter().any(|app| name == app)
            };

            if is_app && !sidecars.contains(&name) {
                add_variables(container, &parts.env);
                add_mounts(container, &parts.volume_mounts);
            }
        }
    }
}

/// `$(NAME)` is expanded only from earlier variables. So each variable goes before its first use,
/// and otherwise last, where it can use the container's own. The variables keep their order.
fn add_variables(container: &mut Value, variables: &[Value]) {
    let mut insert_at = container["env"].items().len();

    for variable in variables.iter().rev() {
        let written = container["env"].items();
        if written
            .iter()
            .any(|other| other["name"] == variable["name"])
        {
            continue;
        }

        let reference = format!("$({})", variable["name"].text());
        let env = container.slot("env").list();
        let first_use = env[..insert_at]
            .iter()
            .position(|other| other["value"].text().contains(&reference));
        insert_at = first_use.unwrap_or(insert_at);
        env.insert(insert_at, variable.clone());
    }
}

fn add_mounts(container: &mut Value, mounts: &[Value]) {
    for mount in mounts {
        let written = container["volumeMounts"].items();
        if written
            .iter()
            .all(|other| other["mountPath"] != mount["mountPath"])
        {
            container.slot("volumeMounts").list().push(mount.clone());
        }
    }
}
