//! Carries out the steps of a plan.

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{json::Lenient, v1alpha1::NAMESPACE_KINDS};
use windlass_client::{ApiError, ApiResult, rest::Url};
use windlass_server::audit;

use super::{
    Templates,
    plan::{self, Address, Step, Wanted},
};
use crate::context::lock;

#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error(transparent)]
    Read(ApiError),
    #[error("it exists, and this template did not make it; delete or rename one of them")]
    NameTaken,
    #[error(transparent)]
    Write(ApiError),
    #[error(transparent)]
    Remove(ApiError),
}

impl Templates {
    /// Reads the object afresh, so that it never changes or deletes one that is not this
    /// template's.
    pub(super) async fn take(&self, step: &Step<'_>, template: &Value) -> Result<(), StepError> {
        let address = &step.address;
        let live = object_url(address)
            .get::<Value>(&self.context.client)
            .await
            .map_err(StepError::Read)?;
        let uid = template["metadata"]["uid"].text();
        let is_foreign = live
            .as_ref()
            .is_some_and(|live| plan::owner_of(live) != Some(uid));

        match (step.wanted, live) {
            (Some(_), _) if is_foreign => return Err(StepError::NameTaken),
            (Some(wanted), live) => {
                let stored = match live {
                    Some(live) => self.replace(address, wanted, &live).await,
                    None => self.create(address, wanted).await,
                };
                let stored = stored.map_err(StepError::Write)?;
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
            Err(error @ ApiError::Invalid(_)) => error,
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

fn log_step(step: &Step<'_>, template: &Value) {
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
