//! Every YAML example in the manual is whole, and is accepted by whatever reads it.

use serde_json::json;
use windlass_api::json::Lenient;
use windlass_e2e::{programs::repository, yaml};

use crate::{
    monitoring::rendered,
    stage::{CLUSTER, Stage},
};

#[test]
fn every_yaml_example_is_accepted() {
    let (stage, mut checked) = (Stage::shared(), 0);
    let pages = repository()
        .join("docs")
        .read_dir()
        .unwrap()
        .map(|own| own.unwrap().path())
        .chain([repository().join("README.md")]);
    for page in pages.filter(|own| own.extension().is_some_and(|own| own == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        for example in text
            .split("```yaml\n")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap())
        {
            let object = yaml(example);
            let outcome = match object["kind"].text() {
                "PolicyTest" => {
                    let folder = repository().join("manifests/examples/tests");
                    assert!(folder.read_dir().unwrap().any(|own| {
                        std::fs::read_to_string(own.unwrap().path())
                            .unwrap()
                            .contains(example)
                    }));
                    stage.run("kubectl-windlass", &["test", folder.to_str().unwrap()], "")
                }
                // The chart's values.
                "" => {
                    let objects = rendered(&CLUSTER, &object);
                    let config = objects
                        .iter()
                        .find_map(|own| own["data"]["config.yaml"].as_str())
                        .unwrap();
                    windlass_placement::Config::from_json(&yaml(config)).unwrap();
                    let objects = Vec::from_iter(
                        objects
                            .iter()
                            .filter(|own| own["apiVersion"] != "monitoring.coreos.com/v1"),
                    );
                    let words = [
                        "apply",
                        "--server-side",
                        "--force-conflicts",
                        "--dry-run=server",
                        "-f",
                        "-",
                    ];
                    CLUSTER.run(
                        "kubectl",
                        &words,
                        &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
                    )
                }
                _ => stage.run(
                    "kubectl",
                    &["create", "--dry-run=server", "--validate=strict", "-f", "-"],
                    example,
                ),
            };
            outcome.unwrap_or_else(|error| panic!("{}: {error}\n{example}", page.display()));
            checked += 1;
        }
    }
    assert!(checked >= 8, "only {checked} examples were found");
}
