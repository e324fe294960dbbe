//! The commands of docs/first-steps.md work as they are printed, on a cluster of their own.

use windlass_e2e::{cluster::Cluster, programs::repository};

use crate::stage::assert_says;

/// The page says this after a block that is meant to fail.
const FAILURE_NOTICE: &str = "The command fails.";

#[test]
#[cfg_attr(given_cluster, ignore)]
fn every_command_of_the_first_steps_does_what_the_page_says() {
    let page = std::fs::read_to_string(repository().join("docs/first-steps.md")).unwrap();
    let steps = Vec::from_iter(page.split("```sh\n").skip(1));
    assert!(steps.len() >= 10, "only {} steps were found", steps.len());
    let cluster = Cluster::sandbox("first-steps", &[]);

    for step in steps {
        let (commands, prose) = step.split_once("```").unwrap();
        let outcome = cluster.run("bash", &["-e", "-o", "pipefail", "-c", commands], "");
        assert_eq!(
            outcome.is_err(),
            prose.contains(FAILURE_NOTICE),
            "{commands}\n{outcome:?}"
        );

        if let Some((_, rest)) = prose.split_once("```text\n") {
            let (expected, _) = rest.split_once("```").unwrap();
            let (Ok((output, _)) | Err(output)) = outcome;
            assert_says(&output, &Vec::from_iter(expected.lines()));
        }
    }
}
