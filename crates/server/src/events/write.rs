//! The requests that create an Event, or count a repeat of it.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Client;
use serde::{Serialize, de::IgnoredAny};
use serde_json::json;
use windlass_api::{key::split_key, resources};
use windlass_client::{
    ApiError, ApiResult,
    rest::{Patch, Url},
};

use super::Event;

/// client-go ends a series after as long without a repeat.
const SERIES_ENDS_AFTER: SignedDuration = SignedDuration::from_mins(6);

/// An Event in the cluster, and how many occurrences it stands for.
#[derive(Clone)]
pub(super) struct Series {
    name: String,
    count: u32,
    last_write: Timestamp,
}

impl Series {
    pub fn is_recent(&self, now: Timestamp) -> bool {
        now.duration_since(self.last_write) < SERIES_ENDS_AFTER
    }
}

/// One write. It may be sent again, and is then stored only once.
pub(super) struct Write<'a> {
    pub event: &'a Event,
    pub count: u32,
    /// The Event that was written for earlier occurrences.
    pub earlier: Option<Series>,
    pub time: Timestamp,
    pub instance: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    metadata: Metadata<'a>,
    event_time: MicroTime,
    r#type: &'static str,
    reason: &'static str,
    action: &'static str,
    note: &'a str,
    regarding: Regarding<'a>,
    reporting_controller: &'a str,
    reporting_instance: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    series: Option<Repeats>,
}

#[derive(Serialize)]
struct Metadata<'a> {
    name: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Regarding<'a> {
    api_version: &'static str,
    kind: &'static str,
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Repeats {
    count: u32,
    last_observed_time: MicroTime,
}

impl Write<'_> {
    /// Adds to the earlier Event if it still exists, or else creates one.
    pub async fn send(&self, client: &Client) -> ApiResult<Series> {
        if let Some(earlier) = &self.earlier {
            match self.add_to(earlier, client).await {
                Err(ApiError::NotFound(_)) => {}
                outcome => return outcome,
            }
        }
        self.create(client).await
    }

    fn collection(&self) -> Url {
        match split_key(&self.event.subject.key).0 {
            "" => Url::within(resources::EVENTS, "default"),
            namespace => Url::within(resources::EVENTS, namespace),
        }
    }

    fn repeats(&self, count: u32) -> Repeats {
        Repeats {
            count,
            last_observed_time: MicroTime(self.time),
        }
    }

    async fn add_to(&self, earlier: &Series, client: &Client) -> ApiResult<Series> {
        let count = earlier.count.saturating_add(self.count);
        let patch = json!({"series": self.repeats(count)});
        let url = self.collection().join(&earlier.name);

        url.patch::<IgnoredAny>(client, Patch::Merge, &patch)
            .await?;
        Ok(Series {
            name: earlier.name.clone(),
            last_write: self.time,
            count,
        })
    }

    async fn create(&self, client: &Client) -> ApiResult<Series> {
        let Event { subject, .. } = self.event;
        let (namespace, subject_name) = split_key(&subject.key);
        let stem =
            subject_name[..subject_name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let name = format!("{stem}.{:x}", self.time.as_nanosecond());

        let body = Body {
            metadata: Metadata { name: &name },
            event_time: MicroTime(self.time),
            r#type: if self.event.warning {
                "Warning"
            } else {
                "Normal"
            },
            reason: self.event.reason,
            action: self.event.action,
            note: &self.event.note,
            regarding: Regarding {
                api_version: subject.api_version,
                kind: subject.kind,
                namespace,
                name: subject_name,
                uid: &subject.uid,
            },
            reporting_controller: &self.event.source,
            reporting_instance: self.instance,
            series: (self.count > 1).then(|| self.repeats(self.count)),
        };

        match self.collection().create(client, &body).await {
            // A conflict means that an earlier try has landed.
            Ok(()) | Err(ApiError::Conflict(_)) => Ok(Series {
                name,
                count: self.count,
                last_write: self.time,
            }),
            Err(error) => Err(error),
        }
    }
}
