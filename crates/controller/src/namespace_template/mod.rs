//! NamespaceTemplates: creates, repairs and prunes the objects of every matching namespace.

mod act;
mod known;
mod object;
mod originals;
mod params;
mod plan;
mod problems;
mod resource;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use serde_json::Value;
use windlass_api::{
    resources::{self, Resource},
    v1alpha1::{CopiedKind, NAMESPACE_KINDS, NamespaceCopy},
};
use windlass_client::{
    ApiResult,
    status::Update,
    watch::{Key, Watch, together},
};

use self::{
    known::{Known, Source},
    originals::Originals,
    plan::Plan,
    problems::Problems,
};
use crate::{
    context::{Context, lock},
    reconciler::{self, Reconciler, Requeue, Trigger},
};

/// Someone else's object gives no event when it goes, since we watch only our own.
const RECHECK: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[group(id = "namespace_template")]
pub struct Settings {
    /// The Secrets, in our own namespace, that NamespaceTemplates may copy
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    copyable_secrets: Vec<String>,
    /// The ConfigMaps, in our own namespace, that NamespaceTemplates may copy
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    copyable_config_maps: Vec<String>,
}

impl Settings {
    fn copyable(self) -> HashSet<NamespaceCopy> {
        let mut copyable = HashSet::new();
        for (kind, names) in [
            (CopiedKind::Secret, self.copyable_secrets),
            (CopiedKind::ConfigMap, self.copyable_config_maps),
        ] {
            copyable.extend(names.into_iter().map(|name| NamespaceCopy { kind, name }));
        }
        copyable
    }
}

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
    /// Only a change to a namespace, an original or the template can help, and we watch those.
    Blocked(String),
}

/// Secrets are watched only by the names that may be copied, which is all that the chart grants.
fn watches(
    context: &Context,
    own_namespace: &str,
    copyable: &HashSet<NamespaceCopy>,
) -> Vec<(Source, Watch)> {
    let namespaces = context.watches.watch(resources::NAMESPACES);
    let mut watches = vec![(Source::Namespace, namespaces)];

    for (index, (api_version, kind, plural)) in NAMESPACE_KINDS.into_iter().enumerate() {
        let all = Watch::new(
            &context.client,
            resources::discovered(api_version, kind, plural),
        );
        let templated = all.clone().labels(object::LABEL);

        for copy in copyable.iter().filter(|copy| copy.kind.as_str() == kind) {
            let original = all.clone().within(own_namespace).named(&copy.name);
            watches.push((Source::Original(copy.kind), original));
            if copy.kind == CopiedKind::Secret {
                let copies = templated.clone().named(&copy.name);
                watches.push((Source::Templated(index), copies));
            }
        }
        if kind != "Secret" {
            watches.push((Source::Templated(index), templated));
        }
    }
    watches
}

pub fn start(
    context: Context,
    own_namespace: &str,
    settings: Settings,
) -> impl Future<Output = ()> + Send + use<> {
    let loaded = context.health.gate("templated objects");
    let copyable = settings.copyable();
    let batches = together::<_, Value>(watches(&context, own_namespace, &copyable));

    let templates = Arc::new(Templates {
        context,
        known: Mutex::new(Known::new(Originals::new(copyable))),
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
        let is_exempt = |namespace: &str| self.context.is_exempt(namespace);
        let planned = plan::plan(template, &lock(&self.known), is_exempt);
        let plan = match planned {
            Ok(plan) => plan,
            Err(error) => {
                let problem = ("Invalid", error.under("spec").to_string());
                let update = update.readiness("Applied", Some(problem));
                update.write(client, Self::RESOURCE).await?;
                return Ok(None);
            }
        };

        let namespaces = plan.namespaces;
        let (problem, requeue) = match self.take_steps(key, template, plan).await {
            Outcome::Applied => (None, None),
            Outcome::Unfinished => {
                let message = "there are more objects to write".to_owned();
                (Some(("Applying", message)), Some(Duration::ZERO))
            }
            Outcome::Failed(message) => (Some(("NotApplied", message)), Some(RECHECK)),
            Outcome::Blocked(message) => (Some(("NotApplied", message)), None),
        };
        let update = update
            .field("namespaces", namespaces)
            .readiness("Applied", problem);
        update.write(client, Self::RESOURCE).await?;
        Ok(requeue)
    }
}

impl Templates {
    async fn take_steps(&self, key: &Key, template: &Value, mut plan: Plan) -> Outcome {
        let mut problems = lock(&self.problems).remove(key).unwrap_or_default();
        let has_untried_steps = problems.choose_turn(&mut plan.steps);

        for step in &plan.steps {
            match self.take(step, template).await {
                Ok(()) => problems.clear(&step.address),
                Err(error) => problems.note(&step.address, &error, Instant::now()),
            }
        }

        let summary = problems.summary(&plan.obstacles);
        let has_failed = !problems.is_empty();
        if has_failed {
            lock(&self.problems).insert(key.clone(), problems);
        }

        match summary {
            _ if has_untried_steps => Outcome::Unfinished,
            Some(message) if has_failed => Outcome::Failed(message),
            Some(message) => Outcome::Blocked(message),
            None => Outcome::Applied,
        }
    }
}
