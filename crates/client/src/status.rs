//! Writes part of an object's status, leaving the parts of other writers alone.

use kube::{Client, api::ApiResource};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use windlass_api::{
    condition::{Conditions, Observation, READY},
    json::Lenient,
    key::{key_of, split_key},
    resources::PODS,
};

use crate::{
    ApiResult,
    rest::{Patch, Url},
};

/// What must still be true of an object for a write to be stored.
#[derive(Clone, Copy)]
pub enum Precondition<'a> {
    /// Nothing has changed since this resource version.
    Version(&'a str),
    /// The object has this UID, and so has not been replaced by another of its name.
    Uid(&'a str),
}

/// Merges `fields` into the status of the object with this key. Returns the object as it is stored.
pub async fn write<T: DeserializeOwned>(
    client: &Client,
    resource: impl Into<ApiResource>,
    key: &str,
    precondition: Precondition<'_>,
    fields: &impl serde::Serialize,
) -> ApiResult<T> {
    send(
        client,
        &resource.into(),
        key,
        Patch::Merge,
        precondition,
        json!(fields),
    )
    .await
}

/// As [`write`], but conditions are merged by their type, so those of other writers stay. The API
/// server can do that only for its own kinds.
pub async fn write_pod<T: DeserializeOwned>(
    client: &Client,
    key: &str,
    precondition: Precondition<'_>,
    fields: Value,
) -> ApiResult<T> {
    let resource = &PODS.into();
    send(
        client,
        resource,
        key,
        Patch::Strategic,
        precondition,
        fields,
    )
    .await
}

async fn send<T: DeserializeOwned>(
    client: &Client,
    resource: &ApiResource,
    key: &str,
    kind: Patch,
    precondition: Precondition<'_>,
    fields: Value,
) -> ApiResult<T> {
    let metadata = match precondition {
        Precondition::Version(version) => json!({"resourceVersion": version}),
        Precondition::Uid(uid) => json!({"uid": uid}),
    };
    let patch = json!({"metadata": metadata, "status": fields});

    let (namespace, name) = split_key(key);
    let url = Url::of(resource, namespace).join(name).join("status");
    url.patch(client, kind, &patch).await
}

/// The status fields that one writer owns on an object.
pub struct Update<'a> {
    object: &'a Value,
    fields: Value,
}

impl<'a> Update<'a> {
    pub fn of(object: &'a Value) -> Self {
        Self {
            object,
            fields: json!({}),
        }
    }

    fn generation(&self) -> i64 {
        self.object["metadata"]["generation"]
            .as_i64()
            .unwrap_or_default()
    }

    pub fn field(mut self, name: &str, value: impl serde::Serialize) -> Self {
        self.fields[name] = json!(value);
        self
    }

    /// Edits the conditions, starting from the last edit or else from the stored ones.
    pub fn conditions(self, edit: impl FnOnce(&mut Conditions, Observation)) -> Self {
        let stored = &self.object["status"]["conditions"];
        let current = self.fields.get("conditions").unwrap_or(stored).clone();
        let mut conditions: Conditions = serde_json::from_value(current).unwrap_or_default();
        let observation = Observation {
            generation: self.generation(),
            now: jiff::Timestamp::now(),
        };

        edit(&mut conditions, observation);
        self.field("conditions", conditions)
    }

    /// Sets `observedGeneration` and `Ready`: true for `reason`, unless `problem` gives a reason
    /// and a message against it.
    pub fn readiness(self, reason: &str, problem: Option<(&str, String)>) -> Self {
        let generation = self.generation();
        self.field("observedGeneration", generation)
            .conditions(|conditions, observation| match problem {
                None => conditions.set(observation, READY, true, reason, ""),
                Some((reason, message)) => {
                    conditions.set(observation, READY, false, reason, message)
                }
            })
    }

    /// Writes only on change, and only onto the version that was read: a conflict or a deleted
    /// object is no error, since a watch event for it is on its way.
    pub async fn write(self, client: &Client, resource: impl Into<ApiResource>) -> ApiResult<()> {
        let stored = &self.object["status"];
        let is_unchanged = self
            .fields
            .entries()
            .all(|(name, value)| stored[name] == *value);
        if is_unchanged {
            return Ok(());
        }

        let key = key_of(self.object);
        let version = Precondition::Version(self.object["metadata"]["resourceVersion"].text());
        match write::<IgnoredAny>(client, resource, &key, version, &self.fields).await {
            Err(error) if !error.is_outdated() => Err(error),
            _ => Ok(()),
        }
    }
}
