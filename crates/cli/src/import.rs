//! `import`: other projects' objects, as Windlass's.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::ensure;
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{Value, json};
use windlass_api::manifest;
use windlass_import::{Input, Outcome};
use windlass_preview::Found;

use crate::{files, terminal};

/// People look for these first, in this order. Other keys follow by the alphabet.
const LEADING_KEYS: &str = "apiVersion kind name metadata mode match workloads params matchConstraints \
    matchConditions variables expression patchType state object oldObject";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Every policy and exception below a folder
  kubectl windlass import -f kyverno/ > policies.yaml

  # A Kyverno test, to be run against those policies
  kubectl windlass import -f kyverno/.kyverno-test/kyverno-test.yaml --state policies.yaml > policies.test.yaml

  # From a cluster
  kubectl get hpa -o yaml | kubectl windlass import -f -")]
pub struct Args {
    /// Files, folders, or - for standard input
    #[arg(long, short, value_name = "PATH", required = true, num_args = 1.., value_delimiter = ',')]
    filename: Vec<PathBuf>,
    /// The form of the objects; in JSON they are one List
    #[arg(long, short, default_value = "yaml", value_parser = ["yaml", "json"])]
    output: String,
    /// Have PolicyTests read their policies from these files [default: each holds a copy]
    #[arg(long, value_name = "PATH", num_args = 1..)]
    state: Vec<String>,
}

/// Returns whether everything was converted.
pub fn run(args: &Args) -> anyhow::Result<bool> {
    let found = files::read(&args.filename)?;
    ensure!(
        !found.is_empty(),
        "no object was found; give -f a file that holds a manifest"
    );

    let inputs = Vec::from_iter(found.iter().map(input_of));
    let mut all = Vec::new();
    let mut refused = 0;
    for (Found { place, .. }, outcome) in found
        .iter()
        .zip(windlass_import::convert(&inputs, &read_file))
    {
        match outcome {
            Outcome::Converted { objects, notes } => {
                notes
                    .iter()
                    .for_each(|note| terminal::note(&format!("{place}: {note}")));
                all.extend(objects);
            }
            Outcome::Refused(why) => {
                terminal::fail(&place.fault(&why).to_string());
                refused += 1;
            }
        }
    }

    if !args.state.is_empty() {
        all.iter_mut()
            .for_each(|object| refer_to_files(object, &args.state));
    }
    print(&all, &args.output)?;
    terminal::note(&format!(
        "converted {} of {} inputs",
        inputs.len() - refused,
        inputs.len()
    ));
    Ok(refused == 0)
}

/// In a pattern or a patch, a null means something.
fn input_of(Found { place, object, .. }: &Found) -> Input {
    let file = place
        .locate("")
        .map(|location| PathBuf::from(&*location.file));
    Input {
        folder: file
            .as_deref()
            .and_then(Path::parent)
            .map(Path::to_owned)
            .unwrap_or_default(),
        object: place.restore_nulls(object),
    }
}

fn read_file(path: &Path) -> Result<Vec<Value>, String> {
    let documents =
        manifest::read_file(path).map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(documents
        .into_iter()
        .map(|document| document.object)
        .collect())
}

fn refer_to_files(object: &mut Value, paths: &[String]) {
    if let Some(Value::Array(state)) = object.get_mut("state") {
        state.retain(|entry| entry["apiVersion"] != windlass_api::API_VERSION);
        state.extend(paths.iter().map(|path| json!(path)));
    }
}

fn print(objects: &[Value], format: &str) -> anyhow::Result<()> {
    let text = if format == "json" {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        serde_json::to_string_pretty(&Ordered(&list))? + "\n"
    } else {
        serde_saphyr::to_string_multiple(&Vec::from_iter(objects.iter().map(Ordered)))?
    };
    Ok(terminal::print(&text)?)
}

/// A value whose keys are written in the order in which people read them.
struct Ordered<'a>(&'a Value);

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Ordered)),
            Value::Object(entries) => {
                let rank = |key: &str| {
                    LEADING_KEYS
                        .split(' ')
                        .position(|leading| leading == key)
                        .unwrap_or(usize::MAX)
                };
                let sorted: BTreeMap<_, _> = entries
                    .iter()
                    .map(|(key, value)| ((rank(key), key), value))
                    .collect();

                let mut map = serializer.serialize_map(Some(sorted.len()))?;
                for ((_, key), value) in sorted {
                    map.serialize_entry(key, &Ordered(value))?;
                }
                map.end()
            }
            scalar => scalar.serialize(serializer),
        }
    }
}
