//! Makes the writes that a plugin's allocation asks for, and waits until they have taken effect.

use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::Value;
use windlass_api::json::{Lenient, contains};
use windlass_client::{
    ApiError, ApiResult,
    rest::{Patch, Url},
    watch::split_key,
};
use windlass_placement::{Allocated, AllocationError, ObjectPatch, Preparation};

use crate::{in_flight::WriteSlot, shared::Shared};

#[derive(Debug, thiserror::Error)]
pub enum PreparationError {
    #[error("{task}: {error}")]
    Write { task: &'static str, error: ApiError },
    #[error("{task}: {error}")]
    Failed {
        task: &'static str,
        error: AllocationError,
    },
    #[error("{task}: {message} within {timeout:?}")]
    TimedOut {
        task: &'static str,
        message: &'static str,
        timeout: Duration,
    },
}

/// `slot` is freed after the writes, since the wait for their effect may be long.
pub async fn carry_out(
    shared: &Shared,
    allocated: &Allocated,
    slot: WriteSlot<'_>,
) -> Result<(), PreparationError> {
    let Preparation {
        task,
        patches,
        timeout,
        timeout_message,
    } = allocated.preparation();

    for patch in patches {
        ensure_patched(shared, patch)
            .await
            .map_err(|error| PreparationError::Write { task, error })?;
    }
    drop(slot);

    let ready = shared.wait_for(|engine| match engine.is_ready(allocated) {
        Ok(true) => Some(Ok(())),
        Ok(false) => None,
        Err(error) => Some(Err(PreparationError::Failed { task, error })),
    });
    match tokio::time::timeout(timeout, ready).await {
        Ok(outcome) => outcome,
        Err(_) => Err(PreparationError::TimedOut {
            task,
            message: timeout_message,
            timeout,
        }),
    }
}

/// A conflict is no error if another pod that shares the object has written the same.
async fn ensure_patched(shared: &Shared, wanted: ObjectPatch) -> ApiResult<()> {
    let ObjectPatch {
        resource,
        key,
        mut patch,
    } = wanted;
    let (namespace, name) = split_key(&key);
    let url = Url::of(&resource.into(), namespace).join(name);

    let request = url
        .clone()
        .patch::<IgnoredAny>(&shared.client, Patch::Merge, &patch);
    let conflict = match request.await {
        Ok(_) => return Ok(()),
        Err(error @ ApiError::Conflict(_)) => error,
        Err(error) => return Err(error),
    };

    let stored = url.get::<Value>(&shared.client).await?.unwrap_or_default();
    patch["metadata"].unset("resourceVersion");
    if contains(&stored, &patch) {
        Ok(())
    } else {
        Err(conflict)
    }
}
