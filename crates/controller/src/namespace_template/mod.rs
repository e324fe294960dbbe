//! NamespaceTemplates: creates, repairs and prunes the objects of every matching namespace.

mod plan;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{
    API_VERSION,
    decode::typed,
    json::Lenient,
    v1alpha1::{NAMESPACE_KINDS, NamespaceTemplateSpec},
};
use windlass_service::{
    audit,
    client::{describe, refusal},
    rest::Url,
    status::Update,
    watch::{Key, Watch, resource, together},
};

use self::plan::{Address, Known, Step, Wanted};
use crate::{
    context::{Context, Failed, lock},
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
    /// By template: the steps that have failed, which go last and in turn so that they hold up no other.
    problems: Mutex<HashMap<Key, HashMap<Address, Problem>>>,
}

struct Problem {
    tried: std::time::Instant,
    message: String,
}

pub fn start(context: Context) -> impl Future<Output = ()> + Send {
    let (loaded, client) = (context.health.gate("templated objects"), &context.client);
    let ours =
        NAMESPACE_KINDS
            .into_iter()
            .enumerate()
            .map(|(index, (api_version, kind, plural))| {
                (
                    Some(index),
                    Watch::new(client, resource(api_version, kind, plural)).labels(plan::LABEL),
                )
            });
    let batches = together(ours.chain([(
        None,
        Watch::new(client, resource("v1", "Namespace", "namespaces")),
    )]));
    let templates = Arc::new(Templates {
        context,
        known: Mutex::default(),
        problems: Mutex::default(),
    });
    let (cache, gate) = (Arc::clone(&templates), loaded.clone());
    let triggers = batches.flat_map(move |batch| {
        let mut known = lock(&cache.known);
        let changed = batch
            .changes
            .into_iter()
            .filter(|(kind, key, object)| known.store(*kind, key, Option::as_ref(object)))
            .count();
        let is_news = batch.is_loaded && (changed > 0 || !gate.is_open());
        if is_news {
            gate.open();
        }
        stream::iter(is_news.then_some(Trigger::All))
    });
    reconciler::start(templates, triggers, loaded)
}

impl Reconciler for Templates {
    type View = Value;
    const NAMES: (&str, &str, &str) = (
        "namespacetemplate",
        "NamespaceTemplate",
        "namespacetemplates",
    );

    fn context(&self) -> &Context {
        &self.context
    }

    fn forget(&self, key: &Key) {
        lock(&self.problems).remove(key);
    }

    async fn reconcile(&self, key: &Key, template: &Value) -> Result<Requeue, Failed> {
        if !template["metadata"]["deletionTimestamp"].is_null() {
            return Ok(None);
        }
        let (uid, mut update) = (template["metadata"]["uid"].text(), Update::of(template));
        let (problem, requeue) = match typed::<NamespaceTemplateSpec>(&template["spec"]) {
            Err(error) => (Some(("Invalid", error.under("spec").to_string())), None),
            Ok(spec) => {
                let wanted: Vec<Wanted> = spec
                    .resources
                    .iter()
                    .filter_map(|own| Wanted::new(own, template))
                    .collect();
                let (namespaces, mut steps) =
                    lock(&self.known).plan(uid, &spec.r#match, &wanted, |name| {
                        self.context.is_exempt(name)
                    });
                let mut problems = lock(&self.problems).remove(key).unwrap_or_default();
                steps.sort_by_key(|step| problems.get(&step.address).map(|own| own.tried));
                let is_unfinished = steps
                    .get(TURN)
                    .is_some_and(|step| !problems.contains_key(&step.address));
                let mut open: HashMap<_, _> = steps
                    .iter()
                    .filter_map(|step| problems.remove_entry(&step.address))
                    .collect();
                for step in steps.iter().take(TURN) {
                    match self.take(step, uid).await {
                        Ok(()) => {
                            let Address {
                                namespace,
                                kind,
                                name,
                            } = &step.address;
                            audit::log(audit::Entry {
                                decision: if step.wanted.is_some() {
                                    "Applied"
                                } else {
                                    "Removed"
                                },
                                kind: NAMESPACE_KINDS[*kind].1,
                                object: &format!("{namespace}/{name}"),
                                detail: &format!(
                                    "by the NamespaceTemplate {}",
                                    template["metadata"]["name"].text()
                                ),
                                user: None,
                            });
                            open.remove(&step.address)
                        }
                        Err(why) => open.insert(
                            step.address.clone(),
                            Problem {
                                tried: std::time::Instant::now(),
                                message: format!("{}: {why}", step.address),
                            },
                        ),
                    };
                }
                let mut listed: Vec<&str> = open.values().map(|own| &*own.message).collect();
                listed.sort_unstable();
                let more = listed
                    .len()
                    .checked_sub(MAX_PROBLEMS + 1)
                    .map(|more| format!("; and {} more", more + 1));
                listed.truncate(MAX_PROBLEMS);
                let failed = (!open.is_empty())
                    .then(|| ("NotApplied", listed.join("; ") + &more.unwrap_or_default()));
                lock(&self.problems).extend((!open.is_empty()).then(|| (key.clone(), open)));
                update = update.field("namespaces", namespaces);
                match failed {
                    _ if is_unfinished => (
                        Some(("Applying", "there are more objects to write".to_owned())),
                        Some(Duration::ZERO),
                    ),
                    failed => (failed.clone(), failed.map(|_| RECHECK)),
                }
            }
        };
        let update = update.readiness("Applied", problem);
        update
            .write(
                &self.context.client,
                &resource(API_VERSION, Self::NAMES.1, Self::NAMES.2),
            )
            .await?;
        Ok(requeue)
    }
}

impl Templates {
    /// Reads the object afresh, so that it never changes or deletes one that is not this template's.
    async fn take(&self, Step { address, wanted }: &Step<'_>, uid: &str) -> Result<(), String> {
        let (client, (api_version, _, plural)) =
            (&self.context.client, NAMESPACE_KINDS[address.kind]);
        let collection = Url::new(api_version, plural, &address.namespace);
        let (url, strict) = (collection.clone().join(&address.name), |url: Url| {
            url.query("fieldValidation", "Strict")
        });
        let words = |error: kube::Error| describe(&error);
        let live = url.clone().get::<Value>(client).await.map_err(words)?;
        let is_foreign = live
            .as_ref()
            .is_some_and(|own| plan::owner_of(own) != Some(uid));
        let remove = async |live: &Value| {
            url.clone()
                .delete(client, json!({"uid": live["metadata"]["uid"]}))
                .await
        };
        let written = match (wanted, live) {
            (None, Some(live)) if !is_foreign => return remove(&live).await.map_err(words),
            (None, _) => return Ok(()),
            (Some(_), _) if is_foreign => {
                return Err(
                    "it exists, and this template did not make it; delete or rename one of them"
                        .to_owned(),
                );
            }
            (Some(wanted), None) => strict(collection).post(client, &wanted.object).await,
            (Some(wanted), Some(live)) => {
                match strict(url.clone()).put(client, &wanted.onto(&live)).await {
                    // A field that cannot change, such as roleRef. A valid replacement is refused only for its name.
                    Err(error) if refusal(&error) == Some(422) => {
                        let trial = strict(collection.clone())
                            .query("dryRun", "All")
                            .post::<IgnoredAny>(client, &wanted.object)
                            .await;
                        if trial.err().and_then(|error| refusal(&error)) != Some(409) {
                            return Err(words(error));
                        }
                        remove(&live).await.map_err(words)?;
                        strict(collection).post(client, &wanted.object).await
                    }
                    outcome => outcome,
                }
            }
        };
        let written: Value = written.map_err(words)?;
        wanted
            .iter()
            .for_each(|wanted| lock(&self.known).settle(address, wanted, &written));
        Ok(())
    }
}
