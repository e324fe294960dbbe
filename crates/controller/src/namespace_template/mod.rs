//! NamespaceTemplates: creates, repairs and prunes the objects of every matching namespace.

mod act;
mod plan;
mod problems;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use serde_json::Value;
use windlass_api::{
    decode::typed,
    json::Lenient,
    resources::{self, Resource},
    v1alpha1::{NAMESPACE_KINDS, NamespaceTemplateSpec},
};
use windlass_client::{
    ApiResult,
    status::Update,
    watch::{Key, Watch, together},
};

use self::{
    plan::{Known, Plan, Source, Step, Wanted},
    problems::Problems,
};
use crate::{
    context::{Context, lock},
    reconciler::{self, Reconciler, Requeue, Trigger},
};

/// Someone else's object gives no event when it goes, since we watch only our own.
const RECHECK: Duration = Duration::from_secs(15);

struct Templates {
    context: Context,
    known: Mutex<Known>,
    problems: Mutex<HashMap<Key, Problems>>,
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
    let namespaces = context.watches.watch(resources::NAMESPACES);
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
        for change in batch.changes {
            has_changed |= known.store(change.tag, &change.key, change.object.as_ref());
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
    const RESOURCE: Resource = resources::NAMESPACE_TEMPLATES;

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
                update.write(client, Self::RESOURCE).await?;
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
        update.write(client, Self::RESOURCE).await?;
        Ok(requeue)
    }
}

impl Templates {
    async fn take_steps(&self, key: &Key, template: &Value, mut steps: Vec<Step<'_>>) -> Outcome {
        let mut problems = lock(&self.problems).remove(key).unwrap_or_default();
        let has_untried_steps = problems.choose_turn(&mut steps);

        for step in &steps {
            match self.take(step, template).await {
                Ok(()) => problems.clear(&step.address),
                Err(error) => problems.note(&step.address, &error, Instant::now()),
            }
        }

        let summary = problems.summary();
        if summary.is_some() {
            lock(&self.problems).insert(key.clone(), problems);
        }
        if has_untried_steps {
            return Outcome::Unfinished;
        }
        summary.map_or(Outcome::Applied, Outcome::Failed)
    }
}
