//! NamespaceTemplates: creates, repairs and prunes the objects of every matching namespace.

mod plan;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{
    decode::typed,
    json::Lenient,
    resources,
    v1alpha1::{NAMESPACE_KINDS, NamespaceTemplateSpec},
};
use windlass_client::{
    ApiError, ApiResult,
    rest::Url,
    status::Update,
    watch::{Key, Watch, together},
};
use windlass_server::audit;

use self::plan::{Address, Known, Plan, Source, Step, Wanted};
use crate::{
    context::{Context, lock},
    reconciler::{self, Reconciler, Requeue, Trigger},
};

/// Someone else's object gives no event when it goes, since we watch only our own.
const RECHECK: Duration = Duration::from_secs(15);
/// The most steps in one reconcile, so that a drain never waits long.
const TURN: usize = 200;
const MAX_PROBLEMS: usize = 5;

struct Templates {
    context: Context,
    known: Mutex<Known>,
    /// The failed steps of each template. They go last and in turn, so that they hold up no other.
    problems: Mutex<HashMap<Key, HashMap<Address, Problem>>>,
}

struct Problem {
    tried: Instant,
    message: String,
}

/// How far one reconcile got.
enum Outcome {
    Applied,
    /// There are steps that have not been tried yet.
    Unfinished,
    Failed(String),
}

pub fn start(context: Context) -> impl Future<Output = ()> + Send {
    let loaded = context.health.gate("templated objects");
    let client = &context.client;

    let mut watches = Vec::new();
    for (index, (api_version, kind, plural)) in NAMESPACE_KINDS.into_iter().enumerate() {
        let watch = Watch::new(client, resources::discovered(api_version, kind, plural));
        watches.push((Source::Templated(index), watch.labels(plan::LABEL)));
    }
    let namespaces = Watch::new(client, resources::NAMESPACES);
    watches.push((Source::Namespace, namespaces));
    let batches = together::<_, Value>(watches);

    let templates = Arc::new(Templates {
        context,
        known: Mutex::default(),
        problems: Mutex::default(),
    });
    let cache = Arc::clone(&templates);
    let gate = loaded.clone();
    let triggers = batches.flat_map(move |batch| {
        let mut known = lock(&cache.known);
        let mut has_changed = false;
        for (source, key, object) in batch.changes {
            has_changed |= known.store(source, &key, object.as_ref());
        }

        let is_news = batch.is_loaded && (has_changed || !gate.is_open());
        if is_news {
            gate.open();
        }
        stream::iter(is_news.then_some(Trigger::All))
    });
    reconciler::start(templates, triggers, loaded)
}

impl Reconciler for Templates {
    type View = Value;
    const NAME: &str = "namespacetemplate";
    const KIND: &str = "NamespaceTemplate";
    const PLURAL: &str = "namespacetemplates";

    fn context(&self) -> &Context {
        &self.context
    }

    fn forget(&self, key: &Key) {
        lock(&self.problems).remove(key);
    }

    async fn reconcile(&self, key: &Key, template: &Value) -> ApiResult<Requeue> {
        if !template["metadata"]["deletionTimestamp"].is_null() {
            return Ok(None);
        }

        let client = &self.context.client;
        let update = Update::of(template);
        let spec = match typed::<NamespaceTemplateSpec>(&template["spec"]) {
            Ok(spec) => spec,
            Err(error) => {
                let problem = ("Invalid", error.under("spec").to_string());
                let update = update.readiness("Applied", Some(problem));
                update.write(client, Self::resource()).await?;
                return Ok(None);
            }
        };

        let uid = template["metadata"]["uid"].text();
        let resources: Vec<Wanted> = spec
            .resources
            .iter()
            .filter_map(|resource| Wanted::new(resource, template))
            .collect();
        let is_exempt = |namespace: &str| self.context.is_exempt(namespace);
        let Plan { namespaces, steps } =
            lock(&self.known).plan(uid, &spec.r#match, &resources, is_exempt);

        let (problem, requeue) = match self.take_steps(key, template, steps).await {
            Outcome::Applied => (None, None),
            Outcome::Unfinished => {
                let message = "there are more objects to write".to_owned();
                (Some(("Applying", message)), Some(Duration::ZERO))
            }
            Outcome::Failed(message) => (Some(("NotApplied", message)), Some(RECHECK)),
        };
        let update = update
            .field("namespaces", namespaces)
            .readiness("Applied", problem);
        update.write(client, Self::resource()).await?;
        Ok(requeue)
    }
}

impl Templates {
    async fn take_steps(&self, key: &Key, template: &Value, mut steps: Vec<Step<'_>>) -> Outcome {
        let mut earlier = lock(&self.problems).remove(key).unwrap_or_default();
        steps.sort_by_key(|step| earlier.get(&step.address).map(|problem| problem.tried));
        let is_unfinished = steps
            .get(TURN)
            .is_some_and(|step| !earlier.contains_key(&step.address));

        // A problem is forgotten once its step is no longer needed.
        let mut problems: HashMap<_, _> = steps
            .iter()
            .filter_map(|step| earlier.remove_entry(&step.address))
            .collect();
        for step in steps.iter().take(TURN) {
            match self.take(step, template["metadata"]["uid"].text()).await {
                Ok(()) => {
                    log_step(step, template);
                    problems.remove(&step.address);
                }
                Err(why) => {
                    let problem = Problem {
                        tried: Instant::now(),
                        message: format!("{}: {why}", step.address),
                    };
                    problems.insert(step.address.clone(), problem);
                }
            }
        }

        let outcome = if is_unfinished {
            Outcome::Unfinished
        } else if problems.is_empty() {
            Outcome::Applied
        } else {
            Outcome::Failed(summarise(&problems))
        };
        if !problems.is_empty() {
            lock(&self.problems).insert(key.clone(), problems);
        }
        outcome
    }

    /// Reads the object afresh, so that it never changes or deletes one that is not this
    /// template's.
    async fn take(&self, step: &Step<'_>, uid: &str) -> Result<(), String> {
        let address = &step.address;
        let words = |error: ApiError| error.to_string();
        let live = object_url(address)
            .get::<Value>(&self.context.client)
            .await
            .map_err(words)?;
        let is_foreign = live
            .as_ref()
            .is_some_and(|live| plan::owner_of(live) != Some(uid));

        let Some(wanted) = step.wanted else {
            return match live {
                Some(live) if !is_foreign => self.remove(address, &live).await.map_err(words),
                _ => Ok(()),
            };
        };
        if is_foreign {
            return Err(
                "it exists, and this template did not make it; delete or rename one of them"
                    .to_owned(),
            );
        }

        let stored = match live {
            Some(live) => self.replace(address, wanted, &live).await,
            None => self.create(address, wanted).await,
        };
        let stored = stored.map_err(words)?;
        lock(&self.known).note_written(address, wanted, &stored);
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

fn summarise(problems: &HashMap<Address, Problem>) -> String {
    let mut messages: Vec<&str> = problems.values().map(|problem| &*problem.message).collect();
    messages.sort_unstable();
    messages.truncate(MAX_PROBLEMS);

    let mut summary = messages.join("; ");
    if problems.len() > MAX_PROBLEMS {
        summary += &format!("; and {} more", problems.len() - MAX_PROBLEMS);
    }
    summary
}
