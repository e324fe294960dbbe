//! Makes the writes that a plugin's allocation asks for, and waits until they have taken effect.

use std::time::Duration;

use windlass_placement::{Allocated, AllocationError, Preparation};

use crate::{
    edit::{self, EditError},
    in_flight::WriteSlot,
    shared::Shared,
};

#[derive(Debug, thiserror::Error)]
pub enum PreparationError {
    #[error("{task}: {error}")]
    Write {
        task: &'static str,
        error: EditError,
    },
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
        edits,
        timeout,
        timeout_message,
    } = allocated.preparation();

    for edit in &edits {
        edit::run(&shared.client, edit)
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
