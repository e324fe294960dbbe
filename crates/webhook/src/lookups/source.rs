//! The watch of one source. Unlike our other watches, it never takes a failure for an empty list.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::{
    Api, Client,
    api::ApiResource,
    runtime::watcher::{self, Event},
};
use serde_json::{Value, json, value::RawValue};
use windlass_admission::Loaded;
use windlass_api::{decode::suggest, key::split_key, resources};
use windlass_client::{ApiError, backoff, discovery::Discovery, rest::Url, watch::Viewed};
use windlass_expr::lookup::{Collection, Projection, Source, TooLarge};

use super::{Fields, Publisher};

/// The last objects answer for this long while the API server does not.
const MAX_STALENESS: Duration = Duration::from_secs(60);
const MAX_BACKOFF: Duration = Duration::from_secs(4);
/// A list that has got as far as its objects is costly to repeat.
const DELAY_AFTER_BAD_OBJECTS: Duration = Duration::from_secs(30);
/// A page is held whole, and any tenant can make objects of more than 1 MiB.
const PAGE_SIZE: u32 = 16;

type Watched = Viewed<Box<RawValue>>;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(
        "Windlass may not read them; grant list and watch in a ClusterRole with the label \
         windlass.dev/aggregate-to-lookups: \"true\""
    )]
    Forbidden,
    #[error("the cluster does not serve them; {advice}")]
    NotServed { advice: String },
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    #[error("{key} cannot be read, so the list would be incomplete; mend it or delete it")]
    Unreadable { key: String },
    #[error("{0}")]
    Outage(String),
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Forbidden(_) => Self::Forbidden,
            other => Self::Outage(other.to_string()),
        }
    }
}

struct Follower<'a> {
    client: &'a Client,
    source: Source,
    projection: Projection,
    is_reduced: bool,
    publisher: &'a Publisher,
    has_objects: bool,
    failing_since: Option<Instant>,
    failures: u32,
}

/// This never ends.
pub(super) async fn follow(client: &Client, source: Source, fields: Fields, publisher: &Publisher) {
    let mut follower = Follower {
        client,
        source,
        projection: fields.all.clone(),
        is_reduced: false,
        publisher,
        has_objects: false,
        failing_since: None,
        failures: 0,
    };

    loop {
        let Err(failure) = follower.list_and_watch().await;
        if let (Failure::TooLarge(_), Some(enforced)) = (&failure, &fields.enforced)
            && *enforced != follower.projection
        {
            follower.projection = enforced.clone();
            follower.is_reduced = true;
            continue;
        }
        follower.report(&failure);

        let delay = match failure {
            Failure::TooLarge(_) | Failure::Unreadable { .. } => DELAY_AFTER_BAD_OBJECTS,
            _ => backoff(follower.failures, MAX_BACKOFF),
        };
        follower.failures += 1;
        tokio::time::sleep(delay).await;
    }
}

impl Follower<'_> {
    fn publish(&mut self, loaded: Loaded) {
        self.has_objects = loaded.is_ok();
        self.publisher.send_modify(|lookups| {
            Arc::make_mut(lookups).0.insert(self.source.clone(), loaded);
        });
    }

    fn report(&mut self, failure: &Failure) {
        if self.failing_since.is_none() {
            tracing::warn!(source = %self.source, %failure, "a lookup cannot be followed");
        }

        let since = *self.failing_since.get_or_insert_with(Instant::now);
        let may_be_stale = matches!(failure, Failure::Outage(_)) && since.elapsed() < MAX_STALENESS;
        if !(self.has_objects && may_be_stale) {
            self.publish(Err(failure.to_string()));
        }
    }

    async fn list_and_watch(&mut self) -> Result<std::convert::Infallible, Failure> {
        let resource = self.discover().await?;
        self.check_right_to_watch(&resource).await?;

        let api: Api<Watched> = match &self.source.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        };
        let config = watcher::Config::default().page_size(PAGE_SIZE);
        let mut events = pin!(watcher::watcher(api, config));
        let mut listed = self.empty();

        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed = self.empty(),
                Ok(Event::InitApply(object)) => {
                    listed.insert(parse(&object, &resource, &self.projection)?)?
                }
                Ok(Event::InitDone) => {
                    let collection = std::mem::replace(&mut listed, self.empty());
                    self.publish(Ok(Arc::new(collection)));
                    self.failing_since = None;
                    self.failures = 0;
                }
                Ok(Event::Apply(object)) => {
                    let object = parse(&object, &resource, &self.projection)?;
                    self.change(|collection| collection.insert(object))?;
                }
                Ok(Event::Delete(object)) => self.change(|collection| {
                    let key = object.key();
                    let (namespace, name) = split_key(&key);
                    collection.remove(namespace, name);
                    Ok(())
                })?,
                // An expired resource version is routine, and kube lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(watcher::Error::InitialListFailed(cause)) => {
                    return Err(ApiError::from(cause).into());
                }
                Err(error) => return Err(Failure::Outage(error.to_string())),
            }
        }
        Err(Failure::Outage("the watch has ended".to_owned()))
    }

    fn empty(&self) -> Collection {
        let mut collection = Collection::new(self.projection.clone());
        collection.is_reduced = self.is_reduced;
        collection
    }

    fn change(
        &self,
        edit: impl FnOnce(&mut Collection) -> Result<(), TooLarge>,
    ) -> Result<(), TooLarge> {
        let mut outcome = Ok(());
        self.publisher.send_modify(|lookups| {
            if let Some(Ok(collection)) = Arc::make_mut(lookups).0.get_mut(&self.source) {
                outcome = edit(Arc::make_mut(collection));
            }
        });
        outcome
    }

    async fn discover(&self) -> Result<ApiResource, Failure> {
        let Source {
            api_version,
            resource,
            namespace,
        } = &self.source;
        let served = Discovery::default()
            .resources(self.client, api_version)
            .await?;

        let advice = match served.iter().find(|served| served.plural == *resource) {
            Some(found) if found.is_namespaced || namespace.is_none() => {
                return Ok(resources::discovered(api_version, &found.kind, resource));
            }
            Some(_) => "they lie in no namespace, so give '' as the namespace".to_owned(),
            None if served.is_empty() => {
                "install their definition, or correct the apiVersion".to_owned()
            }
            None => suggest(resource, served.iter().map(|served| served.plural.as_str())),
        };
        Err(Failure::NotServed { advice })
    }

    /// With the right to list alone, each list would seem to succeed, and be out of date at once.
    async fn check_right_to_watch(&self, resource: &ApiResource) -> Result<(), Failure> {
        let attributes = json!({
            "verb": "watch",
            "group": resource.group,
            "resource": resource.plural,
            "namespace": self.source.namespace,
        });
        let review = json!({"spec": {"resourceAttributes": attributes}});

        let answer: Value = Url::all(resources::SELF_ACCESS_REVIEWS)
            .post(self.client, &review)
            .await?;
        if answer["status"]["allowed"] != true {
            return Err(Failure::Forbidden);
        }
        Ok(())
    }
}

/// The items of a built-in list do not repeat their kind.
fn parse(
    watched: &Watched,
    resource: &ApiResource,
    projection: &Projection,
) -> Result<Value, Failure> {
    let parsed = watched
        .view
        .as_ref()
        .ok()
        .and_then(|raw| projection.parse_object(raw).ok());
    let Some(mut object @ Value::Object(_)) = parsed else {
        let key = watched.key().to_string();
        return Err(Failure::Unreadable { key });
    };

    object["apiVersion"] = resource.api_version.as_str().into();
    object["kind"] = resource.kind.as_str().into();
    Ok(object)
}
