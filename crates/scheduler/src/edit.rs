//! Carries out the engine's edits of objects, through conflicts and lost replies.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::Client;
use serde_json::{json, value::RawValue};
use windlass_api::json::Lenient;
use windlass_client::{
    ApiError, ApiResult, backoff,
    rest::{Patch, Url},
    watch::split_key,
};
use windlass_placement::{AllocationError, Json, ObjectEdit, Pod, Seen, Write};

use crate::shared::{Shared, get_pod};

/// This bounds the requests of one edit. All pods of a gang may be writing to one claim.
const MAX_REQUESTS: u32 = 40;
const MAX_LOST_REPLIES: u32 = 5;
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// The API server gives a request up after a minute.
const LATEST_LANDING: Duration = Duration::from_secs(65);

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("{0}")]
    Request(#[from] ApiError),
    #[error("{0}")]
    Refused(AllocationError),
    #[error("the object keeps changing")]
    Contended,
}

enum Answer {
    Written(Box<RawValue>),
    Read(Option<Box<RawValue>>),
}

impl Answer {
    fn seen(&self) -> Seen<'_> {
        match self {
            Self::Written(object) => Seen::Written(Json::Text(object.get())),
            Self::Read(object) => {
                Seen::Read(object.as_ref().map(|object| Json::Text(object.get())))
            }
        }
    }
}

pub async fn run(client: &Client, edit: &ObjectEdit) -> Result<(), EditError> {
    let next = |seen: Seen<'_>| {
        edit.edit
            .next(seen, Timestamp::now())
            .map_err(EditError::Refused)
    };
    let mut pending = next(Seen::Nothing)?;
    let mut lost_replies = 0;

    for _ in 0..MAX_REQUESTS {
        let Some(write) = pending else {
            return Ok(());
        };

        pending = match send(client, edit, write).await {
            Ok(answer) => next(answer.seen())?,
            Err(error) if error.is_outdated() => Some(Write::Read),
            Err(error) if error.is_inconclusive() && lost_replies < MAX_LOST_REPLIES => {
                tokio::time::sleep(backoff(lost_replies, MAX_BACKOFF)).await;
                lost_replies += 1;
                Some(Write::Read)
            }
            Err(error) => return Err(error.into()),
        };
    }
    Err(EditError::Contended)
}

async fn send(client: &Client, edit: &ObjectEdit, write: Write) -> ApiResult<Answer> {
    let (namespace, name) = split_key(&edit.key);
    let collection = Url::within(edit.resource, namespace);
    let url = collection.clone().join(name);

    let written = match write {
        Write::Read => return Ok(Answer::Read(url.get(client).await?)),
        Write::Create(object) => collection.post(client, &object).await,
        Write::Patch(patch) => url.patch(client, Patch::Strategic, &patch).await,
        Write::PatchStatus(patch) => {
            url.join("status")
                .patch(client, Patch::Strategic, &patch)
                .await
        }
        Write::Delete { uid } => {
            url.delete(client, json!({"uid": uid})).await?;
            return Ok(Answer::Read(None));
        }
    };
    written.map(Answer::Written)
}

/// Takes back what was written for a pod. Nothing more is written for the pod until that is over.
///
/// This is not an `async fn`, because the pod's next attempt must know of it at once.
pub fn undo(shared: &Shared, pod: Arc<Pod>, edits: Vec<ObjectEdit>) -> impl Future<Output = ()> {
    let pending = shared.in_flight.begin_undo(&pod.key);

    async move {
        if let Err(error) = undo_unless_bound(&shared.client, &pod, &edits).await {
            tracing::warn!(pod = &*pod.key, %error, "cannot free what a pod was given");

            if matches!(&error, EditError::Request(error) if error.is_inconclusive()) {
                tokio::time::sleep(LATEST_LANDING).await;
            }
        }
        drop(pending);
    }
}

/// The watch may not yet show a bind that another process has made.
async fn undo_unless_bound(
    client: &Client,
    pod: &Pod,
    edits: &[ObjectEdit],
) -> Result<(), EditError> {
    let stored = get_pod(client, pod).await?;
    if stored.is_some_and(|stored| !stored["spec"]["nodeName"].text().is_empty()) {
        return Ok(());
    }

    for edit in edits {
        run(client, edit).await?;
    }
    Ok(())
}
