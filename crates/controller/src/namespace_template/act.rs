//! Carries out the steps of a plan.

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{
    json::{Lenient, contains},
    v1alpha1::NAMESPACE_KINDS,
};
use windlass_client::{ApiError, ApiResult, rest::Url};
use windlass_server::audit;

use super::{
    Templates,
    object::{Address, Wanted, owner_of},
    plan::Step,
};
use crate::context::lock;

#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error(transparent)]
    Read(ApiError),
    #[error("it exists, and this template did not make it; delete or rename one of them")]
    NameTaken,
    #[error("it binds the Role {0:?}, which this template has not made; add that to the template")]
    ForeignRole(String),
    #[error(transparent)]
    Write(ApiError),
    /// An admission policy's message may quote the object that it denies.
    #[error(
        "the API server refused it with status {0}, and its message could quote the Secret; \
         to read it, create the Secret there with --dry-run=server"
    )]
    WriteSecret(u16),
    #[error(transparent)]
    Remove(ApiError),
}

impl Templates {
    /// Reads the object afresh, so that it never changes or deletes one that is not this
    /// template's.
    pub(super) async fn take(&self, step: &Step, template: &Value) -> Result<(), StepError> {
        let address = &step.address;
        let live = object_url(address)
            .get::<Value>(&self.context.client)
            .await
            .map_err(StepError::Read)?;
        let uid = template["metadata"]["uid"].text();
        let is_foreign = live
            .as_ref()
            .is_some_and(|live| owner_of(live) != Some(uid));

        match (&step.wanted, live) {
            (Some(_), _) if is_foreign => return Err(StepError::NameTaken),
            (Some(wanted), live) => {
                self.check_role(address, wanted, template).await?;
                let stored = match live {
                    Some(live) => self.replace(address, wanted, &live).await,
                    None => self.create(address, wanted).await,
                };
                let stored = stored.map_err(|error| match error.code() {
                    Some(code) if wanted.object["kind"] == "Secret" => StepError::WriteSecret(code),
                    _ => StepError::Write(error),
                })?;
                lock(&self.known).note_written(address, wanted, &stored);
            }
            (None, Some(live)) if !is_foreign => {
                self.remove(address, &live)
                    .await
                    .map_err(StepError::Remove)?;
            }
            (None, _) => {}
        }

        log_step(step, template);
        Ok(())
    }

    /// The chart's guard cannot see the rules of a Role that is being bound. It has seen those of
    /// the Roles that we wrote, so we bind no other.
    async fn check_role(
        &self,
        at: &Address,
        wanted: &Wanted,
        template: &Value,
    ) -> Result<(), StepError> {
        let reference = &wanted.object["roleRef"];
        if reference["kind"] != "Role" {
            return Ok(());
        }

        let name = reference["name"].text();
        let role = Url::discovered("rbac.authorization.k8s.io/v1", "roles", &at.namespace)
            .join(name)
            .get::<Value>(&self.context.client)
            .await
            .map_err(StepError::Read)?;
        if !role.is_some_and(|role| is_made_by(&role, template)) {
            return Err(StepError::ForeignRole(name.to_owned()));
        }
        Ok(())
    }

    async fn create(&self, address: &Address, wanted: &Wanted) -> ApiResult<Value> {
        strict(collection_url(address))
            .post(&self.context.client, &wanted.object)
            .await
    }

    async fn remove(&self, address: &Address, live: &Value) -> ApiResult<()> {
        let preconditions = json!({"uid": live["metadata"]["uid"]});
        object_url(address)
            .delete(&self.context.client, preconditions)
            .await
    }

    /// An object that differs in a field which cannot change, such as roleRef, is made anew.
    async fn replace(&self, address: &Address, wanted: &Wanted, live: &Value) -> ApiResult<Value> {
        let client = &self.context.client;
        let invalid = match strict(object_url(address))
            .put(client, &wanted.onto(live))
            .await
        {
            // An admission policy refuses with this status too, and then nothing must be deleted.
            Err(error @ ApiError::Invalid(_)) if wanted.needs_a_new_object(live) => error,
            outcome => return outcome,
        };

        // A valid replacement is refused only because its name is taken.
        let dry_run = strict(collection_url(address)).query("dryRun", "All");
        let trial = dry_run.post::<IgnoredAny>(client, &wanted.object).await;
        if !trial.is_err_and(|error| matches!(error, ApiError::Conflict(_))) {
            return Err(invalid);
        }

        self.remove(address, live).await?;
        self.create(address, wanted).await
    }
}

/// Whoever may edit a Role may give it any owner, so its rules must be the template's too.
fn is_made_by(role: &Value, template: &Value) -> bool {
    let is_written_so = |written: &Value| {
        written["kind"] == "Role"
            && written["metadata"]["name"] == role["metadata"]["name"]
            && contains(&written["rules"], &role["rules"])
            && contains(&role["rules"], &written["rules"])
    };
    owner_of(role) == template["metadata"]["uid"].as_str()
        && template["spec"]["resources"]
            .items()
            .iter()
            .any(is_written_so)
}

fn collection_url(address: &Address) -> Url {
    let (api_version, _, plural) = NAMESPACE_KINDS[address.kind];
    Url::discovered(api_version, plural, &address.namespace)
}

fn object_url(address: &Address) -> Url {
    collection_url(address).join(&address.name)
}

fn strict(url: Url) -> Url {
    url.query("fieldValidation", "Strict")
}

fn log_step(step: &Step, template: &Value) {
    let Address {
        namespace,
        kind,
        name,
    } = &step.address;
    let template_name = template["metadata"]["name"].text();
    audit::log(audit::Entry {
        decision: if step.wanted.is_some() {
            "Applied"
        } else {
            "Removed"
        },
        kind: NAMESPACE_KINDS[*kind].1,
        object: &format!("{namespace}/{name}"),
        detail: &format!("by the NamespaceTemplate {template_name}"),
        user: None,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_reference_does_not_make_a_role_the_template_s() {
        let role = |verb: &str| {
            let owner = json!({"kind": "NamespaceTemplate", "uid": "1", "controller": true});
            let metadata = json!({"name": "ops", "ownerReferences": [owner]});
            json!({"kind": "Role", "metadata": metadata, "rules": [{"verbs": [verb]}]})
        };
        let template = json!({"metadata": {"uid": "1"}, "spec": {"resources": [role("get")]}});

        assert!(is_made_by(&role("get"), &template));
        assert!(!is_made_by(&role("*"), &template));
    }
}
