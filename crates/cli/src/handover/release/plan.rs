//! Decides which steps of a release are left, from the two objects alone.

use serde_json::Value;
use windlass_api::{
    decode::{FieldError, typed},
    json::Lenient,
    resources,
    v1alpha1::RolloutSpec,
};

use crate::{
    conditions,
    handover::{RELEASING, counterpart},
};

/// The Rollout and the Deployment of one name, as far as they exist.
pub struct Observed<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub rollout: Option<Value>,
    pub deployment: Option<Value>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    CreateDeployment(Value),
    RetargetScalers,
    /// `services` names the Rollout's Services, with commas between them.
    DeleteRollout {
        uid: String,
        services: String,
    },
    /// Waits for the Deployment to take the ReplicaSets, and removes what the Rollout has left.
    Finish {
        stays_paused: bool,
    },
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("there is no Rollout {name:?} in the namespace {namespace:?}")]
    NoRollout { namespace: String, name: String },
    #[error("the Deployment {0:?} exists already; delete it first")]
    DeploymentExists(String),
    #[error(
        "the Rollout is not Ready, and a Deployment would move its pods on; \
         finish or undo the update first"
    )]
    NotReady,
    #[error(transparent)]
    Malformed(#[from] FieldError),
}

/// Returns no step if the Deployment has the pods already.
pub fn steps(observed: &Observed<'_>) -> Result<Vec<Step>, Error> {
    let name = observed.name.to_owned();
    let mut steps = Vec::new();

    let stays_paused = match (&observed.rollout, &observed.deployment) {
        (Some(rollout), None) => {
            if !is_ready(rollout) {
                return Err(Error::NotReady);
            }
            let is_paused = rollout["spec"]["paused"] == true;
            steps.push(Step::CreateDeployment(marked_deployment(
                rollout, is_paused,
            )));
            is_paused
        }
        // An earlier run was interrupted.
        (_, Some(deployment)) if let Some(mark) = releasing_mark(deployment) => mark == "paused",
        (None, Some(_)) => return Ok(steps),
        (Some(_), Some(_)) => return Err(Error::DeploymentExists(name)),
        (None, None) => {
            let namespace = observed.namespace.to_owned();
            return Err(Error::NoRollout { namespace, name });
        }
    };

    steps.push(Step::RetargetScalers);
    if let Some(rollout) = &observed.rollout
        && rollout["metadata"]["deletionTimestamp"].is_null()
    {
        let spec: RolloutSpec = typed(&rollout["spec"])?;
        steps.push(Step::DeleteRollout {
            uid: rollout["metadata"]["uid"].text().to_owned(),
            services: spec.claims().services.join(","),
        });
    }
    steps.push(Step::Finish { stays_paused });
    Ok(steps)
}

fn is_ready(rollout: &Value) -> bool {
    let is_current = rollout["status"]["observedGeneration"] == rollout["metadata"]["generation"];
    is_current && conditions::is_true(rollout, "Ready")
}

fn releasing_mark(deployment: &Value) -> Option<&str> {
    deployment["metadata"]["annotations"][RELEASING].as_str()
}

/// The Deployment starts paused, so that it makes no pod before it has the Rollout's.
fn marked_deployment(rollout: &Value, stays_paused: bool) -> Value {
    let mut deployment = counterpart(rollout, resources::DEPLOYMENTS);
    let mark = if stays_paused { "paused" } else { "running" };
    *deployment["metadata"].slot("annotations").slot(RELEASING) = mark.into();
    deployment["spec"]["paused"] = true.into();
    deployment
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ready_rollout() -> Value {
        json!({
            "metadata": {"name": "web", "uid": "u1", "generation": 2},
            "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": {}},
            "status": {
                "observedGeneration": 2,
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        })
    }

    fn plan(rollout: Option<Value>, deployment: Option<Value>) -> Result<Vec<Step>, Error> {
        steps(&Observed {
            namespace: "shop",
            name: "web",
            rollout,
            deployment,
        })
    }

    #[test]
    fn the_deployment_is_created_paused_before_the_rollout_goes() {
        let steps = plan(Some(ready_rollout()), None).unwrap();

        let [Step::CreateDeployment(deployment), rest @ ..] = steps.as_slice() else {
            panic!("{steps:?}");
        };
        assert_eq!(deployment["spec"]["paused"], true);
        assert_eq!(releasing_mark(deployment), Some("running"));

        let delete = Step::DeleteRollout {
            uid: "u1".to_owned(),
            services: String::new(),
        };
        assert_eq!(
            rest,
            [
                Step::RetargetScalers,
                delete,
                Step::Finish {
                    stays_paused: false
                }
            ]
        );
    }

    #[test]
    fn an_interrupted_release_goes_on_and_remembers_a_pause() {
        let deployment = marked_deployment(&ready_rollout(), true);
        let mut terminating = ready_rollout();
        terminating["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();

        for rollout in [Some(terminating), None] {
            assert_eq!(
                plan(rollout, Some(deployment.clone())).unwrap(),
                [Step::RetargetScalers, Step::Finish { stays_paused: true }]
            );
        }
    }

    #[test]
    fn a_finished_release_has_no_step_left() {
        assert_eq!(plan(None, Some(json!({}))), Ok(Vec::new()));
    }

    #[test]
    fn a_status_of_an_older_spec_does_not_count_as_ready() {
        let mut rollout = ready_rollout();
        rollout["metadata"]["generation"] = 3.into();
        assert_eq!(plan(Some(rollout), None), Err(Error::NotReady));
    }

    #[test]
    fn a_deployment_of_someone_else_is_left_alone() {
        assert_eq!(
            plan(Some(ready_rollout()), Some(json!({}))),
            Err(Error::DeploymentExists("web".to_owned()))
        );
    }
}
