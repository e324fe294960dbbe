//! Resolves what the engine needs, by asking the API server or a registry while a review waits.

use std::{sync::Arc, time::Duration};

use kube::Client;
use serde_json::{Value, json};
use tokio::time::timeout;
use windlass_admission::{Answers, Lookups, Need, PolicySet, Review, bare_namespace};
use windlass_api::{
    json::{Lenient, controller_of},
    resources,
    workload::Workload,
};
use windlass_client::{ApiError, rest::Url};

use crate::{
    images::{Images, ReviewImages},
    lookups::LookupStates,
    schemas::SchemaCache,
};

/// This is under the registration's timeout, so that the caller gets our reason.
pub const TIMEOUT: Duration = Duration::from_secs(3);

/// After this, a lookup that is still loading is an error under its `failurePolicy`.
const MAX_LOOKUP_WAIT: Duration = Duration::from_secs(2);

const STOCK_CONTROLLERS: [&str; 7] = [
    "cronjob",
    "daemon-set",
    "deployment",
    "job",
    "replicaset",
    "replication",
    "statefulset",
];

/// Why there is no decision. The registration's failure policy then decides.
#[derive(Debug, thiserror::Error)]
pub enum Undecided {
    #[error("this replica has not loaded its policies yet")]
    NotLoaded,
    #[error("the pod {0:?} does not exist")]
    NoSuchPod(String),
    #[error("the API server did not answer a lookup in time")]
    TimedOut,
    #[error("the policies ask the authorizer too many questions about one request")]
    TooManyNeeds,
    #[error("too many reviews wait for a registry; try again")]
    Crowded,
    #[error(transparent)]
    Api(#[from] ApiError),
}

pub struct Resolver {
    pub client: Client,
    pub trusted_controllers: Vec<String>,
    pub lookups: LookupStates,
    pub schemas: Arc<SchemaCache>,
    pub images: Images,
}

impl Resolver {
    /// The needs go into `answers`, but for those about images, which are resolved side by side.
    pub async fn resolve_all(
        &self,
        needs: Vec<Need>,
        review: &Review<'_>,
        set: &PolicySet,
        answers: &mut Answers,
        images: &ReviewImages<'_>,
    ) -> Result<(), Undecided> {
        let mut questions = Vec::new();
        for need in needs {
            if let Need::Image(question, stake) = need {
                questions.push((question, stake));
            } else if answers.get(&need).is_none() {
                let answer = self.resolve(&need, review, set).await?;
                answers.insert(need, answer);
            }
        }

        if questions.is_empty() {
            return Ok(());
        }
        images
            .resolve(questions)
            .await
            .map_err(|_| Undecided::Crowded)
    }

    async fn resolve(
        &self,
        need: &Need,
        review: &Review<'_>,
        set: &PolicySet,
    ) -> Result<Value, Undecided> {
        match need {
            Need::Image(..) => Ok(Value::Null),
            Need::Namespace => self.namespace(review.namespace).await,
            Need::Pod => self.pod(review).await,
            Need::Owner => Ok(self.owner(review).await?.unwrap_or_default()),
            Need::Access(spec) => Ok(self.access(spec).await),
            Need::Schema(api_version) => {
                // Without an answer, the engine goes on with the schemas that it has.
                let _ = timeout(TIMEOUT, self.schemas.refresh(api_version)).await;
                Ok(Value::Null)
            }
            Need::Lookups => {
                let mut states = self.lookups.clone();
                let is_settled = |lookups: &Arc<Lookups>| !lookups.is_loading(&set.lookups);
                let _ = timeout(MAX_LOOKUP_WAIT, states.wait_for(is_settled)).await;
                Ok(Value::Null)
            }
        }
    }

    /// With no answer this returns null, which is an error under the rule's own `failurePolicy`.
    async fn access(&self, spec: &Value) -> Value {
        let review = json!({"spec": spec});
        let asking = Url::all(resources::ACCESS_REVIEWS).post::<Value>(&self.client, &review);

        match timeout(TIMEOUT, asking).await {
            Ok(Ok(mut answer)) => answer.slot("status").take(),
            // The expression has asked something that makes no sense, which `errored()` tells it.
            Ok(Err(ApiError::BadRequest(why) | ApiError::Invalid(why))) => {
                json!({"allowed": false, "evaluationError": why})
            }
            Ok(Err(error)) => {
                tracing::warn!(%error, "cannot ask the authorizer");
                Value::Null
            }
            Err(_) => Value::Null,
        }
    }

    async fn get(&self, url: Url) -> Result<Option<Value>, Undecided> {
        match timeout(TIMEOUT, url.get(&self.client)).await {
            Ok(stored) => Ok(stored?),
            Err(_) => Err(Undecided::TimedOut),
        }
    }

    async fn namespace(&self, name: &str) -> Result<Value, Undecided> {
        let url = Url::all(resources::NAMESPACES).join(name);
        let stored = self.get(url).await?;
        Ok(stored.unwrap_or_else(|| bare_namespace(name)))
    }

    async fn pod(&self, review: &Review<'_>) -> Result<Value, Undecided> {
        let url = Url::within(resources::PODS, review.namespace).join(review.name);
        let stored = self.get(url).await?;
        stored.ok_or_else(|| Undecided::NoSuchPod(review.name.to_owned()))
    }

    /// Returns the stored controller of the object, if the caller is a trusted controller.
    async fn owner(&self, review: &Review<'_>) -> Result<Option<Value>, Undecided> {
        if !self.is_trusted_controller(review.user()) {
            return Ok(None);
        }
        let Some(reference) = controller_of(review.object) else {
            return Ok(None);
        };
        // A Rollout is judged by the entry that fails open, so that it is stored proves nothing.
        if reference["kind"] == "Rollout" {
            return Ok(None);
        }
        let Some(workload) = Workload::of(reference) else {
            return Ok(None);
        };

        let url = Url::discovered(&workload.api_version(), workload.resource, review.namespace)
            .join(reference["name"].text());
        let stored = self.get(url).await?;
        Ok(stored.filter(|owner| owner["metadata"]["uid"] == reference["uid"]))
    }

    fn is_trusted_controller(&self, user: &str) -> bool {
        let is_stock = user
            .strip_prefix("system:serviceaccount:kube-system:")
            .and_then(|account| account.strip_suffix("-controller"))
            .is_some_and(|name| STOCK_CONTROLLERS.contains(&name));

        is_stock
            || user == "system:kube-controller-manager"
            || self
                .trusted_controllers
                .iter()
                .any(|trusted| trusted == user)
    }
}
