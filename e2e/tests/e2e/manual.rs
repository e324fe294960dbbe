//! Every YAML example in the manual is whole, and is accepted by whatever reads it.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{programs::repository, yaml};

use crate::{
    monitoring::rendered,
    stage::{CLUSTER, Stage},
};

type Outcome = Result<(String, String), String>;

#[test]
fn every_yaml_example_is_accepted() {
    let stage = Stage::shared();
    let mut checked = 0;

    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for block in text.split("```yaml\n").skip(1) {
            let (example, _) = block.split_once("```").unwrap();
            let object = yaml(example.split("\n---\n").next().unwrap());
            let outcome = match object["kind"].as_str() {
                None => try_chart_values(&object),
                Some("PolicyTest") => try_policy_test(&stage, example),
                Some(_) => try_manifest(&stage, example),
            };

            if let Err(error) = outcome {
                panic!("{}: {error}\n{example}", page.display());
            }
            checked += 1;
        }
    }
    assert!(checked >= 8, "only {checked} examples were found");
}

fn pages() -> Vec<PathBuf> {
    let mut pages = files_in("docs");
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.push(repository().join("README.md"));
    pages
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    let entries = repository().join(folder).read_dir().unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn try_manifest(stage: &Stage, manifest: &str) -> Outcome {
    let words = ["create", "--dry-run=server", "--validate=strict", "-f", "-"];
    stage.run("kubectl", &words, manifest)
}

/// A PolicyTest names files beside it, so the example must be a copy of one in the repository.
fn try_policy_test(stage: &Stage, example: &str) -> Outcome {
    let folder = "manifests/examples/tests";
    let holds_example = |path: &PathBuf| fs::read_to_string(path).unwrap().contains(example);
    assert!(files_in(folder).iter().any(holds_example));

    stage.run("kubectl-windlass", &["test", folder], "")
}

fn try_chart_values(values: &Value) -> Outcome {
    let mut objects = rendered(&CLUSTER, values);
    let scheduler_config = objects
        .iter()
        .find_map(|object| object["data"]["config.yaml"].as_str())
        .unwrap();
    windlass_placement::Config::from_json(&yaml(scheduler_config)).unwrap();

    // The cluster has no Prometheus Operator.
    objects.retain(|object| object["apiVersion"].text() != "monitoring.coreos.com/v1");
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let words = "apply --server-side --force-conflicts --dry-run=server -f -";
    CLUSTER.run(
        "kubectl",
        &Vec::from_iter(words.split(' ')),
        &list.to_string(),
    )
}
