//! `snapshot`: the cluster as a `--state` file that is safe to pass on.

use serde_json::{Value, json};
use windlass_api::{json::Lenient, version::KubeVersion};
use windlass_preview::{Found, version};

use crate::{
    session::Session,
    source::live,
    terminal::{self, Format},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl windlass snapshot > cluster.yaml
  kubectl windlass explain -f deployment.yaml --state cluster.yaml")]
pub struct Args {
    /// The form of the file
    #[arg(long, short, default_value = "yaml", value_parser = ["yaml", "json"])]
    output: String,
}

/// Neither engine reads these, and people put credentials into them.
const FREE_TEXT: [&str; 14] = [
    "args",
    "command",
    "lifecycle",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
    "state",
    "lastState",
    "volumeAttributes",
    "parameters",
    "options",
    "mountOptions",
    "clientConfig",
    "attachmentMetadata",
];

/// Below these fields, keys are the user's own words.
const OPAQUE: [&str; 7] = [
    "labels",
    "matchLabels",
    "selector",
    "nodeSelector",
    "annotations",
    "rules",
    "allocatable",
];

/// The annotations that the engines read.
const ANNOTATIONS: [&str; 6] = [
    "windlass.dev/",
    "storageclass.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/",
    "pv.kubernetes.io/",
    "storage.alpha.kubernetes.io/",
];

pub async fn run(
    args: &Args,
    session: &Session,
    asked: Option<KubeVersion>,
) -> anyhow::Result<bool> {
    let mut found = live::read(&session.client, live::Part::All).await?;
    if let Some(asked) = asked {
        found.retain(|found| !version::is_record(&found.object));
        found.push(Found::live(version::record(asked)));
    }

    let items: Vec<Value> = found
        .into_iter()
        .filter_map(|found| redacted(found.object))
        .collect();
    if args.output == "json" {
        Format::Json.print(
            &json!({"apiVersion": "v1", "kind": "List", "items": items}),
            |_| {},
        )?;
    } else {
        terminal::print(&serde_saphyr::to_string_multiple(&items)?)?;
    }
    Ok(true)
}

/// Returns `None` for a ConfigMap that holds no scheduler configuration.
fn redacted(mut object: Value) -> Option<Value> {
    match object["kind"].text() {
        _ if version::is_record(&object) => {}
        "ConfigMap" => object["data"] = json!({"config.yaml": object["data"].get("config.yaml")?}),
        "ReplicaSet" | "StatefulSet" | "ReplicationController" => {
            if let Some(template) = object.pointer_mut("/spec/template") {
                scrub_annotations(template);
            }
        }
        _ => {}
    }
    scrub_annotations(&mut object);
    scrub(&mut object);
    Some(object)
}

/// Keeps only the annotations that the engines read, which on a Namespace include parameters.
fn scrub_annotations(object: &mut Value) {
    let keeps_params = object["kind"] == "Namespace";

    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| {
            let is_read = ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix));
            is_read || (keeps_params && key.starts_with("params.windlass.dev/"))
        });
    }
}

fn scrub(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(scrub),
        Value::Object(fields) => {
            fields.retain(|key, _| !FREE_TEXT.contains(&key.as_str()));
            for (key, child) in fields {
                if OPAQUE.contains(&key.as_str()) {
                    continue;
                }
                if key == "env" {
                    for variable in child.list() {
                        variable.unset("value");
                    }
                }
                scrub(child);
            }
        }
        _ => {}
    }
}
