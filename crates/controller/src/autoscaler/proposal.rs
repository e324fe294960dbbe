//! The count that one metric asks for, by the HorizontalPodAutoscaler's arithmetic.
//!
//! That arithmetic counts pods, of which there may be more or fewer than `replicas`. Unlike the
//! HPA, we never let it raise the count for a metric under its target, or lower it for one above.

use std::{
    collections::{BTreeMap, HashMap},
    ops::RangeInclusive,
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use windlass_api::{
    json::drop_nulls,
    quantity::Quantity,
    v1alpha1::{Metric, MetricTarget, TargetType},
};

use super::{
    error::Error,
    pods::{Pod, Readiness, Stage},
    readings::{Reading, Sample},
};

/// For this long after its start, a pod's CPU counts only if it was ready throughout the sample.
const CPU_WARM_UP: SignedDuration = SignedDuration::from_mins(5);
/// A pod that turned unready this soon after its start has never been ready.
const FIRST_READINESS: SignedDuration = SignedDuration::from_secs(30);

const WITHIN_TOLERANCE: &str = ", within the tolerance";

/// The target as it is now, against which each metric is judged.
pub struct Scene<'a> {
    pub replicas: i32,
    /// What the target's status counts, which includes surge pods.
    pub running: i32,
    pub pods: &'a Result<Vec<Arc<Pod>>, Error>,
    /// A route divides the traffic between revisions, each of which grows in proportion to
    /// `replicas`.
    pub is_divided: bool,
    /// The ratios that change nothing.
    pub tolerated: RangeInclusive<f64>,
    pub now: Timestamp,
}

#[derive(Debug)]
pub struct Proposal {
    pub replicas: i32,
    /// The arithmetic, in words.
    pub working: String,
    /// An item of `status.currentMetrics`.
    pub report: Value,
    /// Whether the metric is above its activation. This is `None` for a metric of pods, which says
    /// nothing once there are none.
    pub is_active: Option<bool>,
    /// The arithmetic pointed away from the metric, so `replicas` is the present count.
    pub is_restrained: bool,
}

/// A count, with the arithmetic that led to it.
struct Working {
    replicas: i32,
    /// The ratio of the metric to its target.
    ratio: f64,
    /// What the count was worked out from.
    words: String,
    /// The metric's present value, as the status gives it.
    current: Value,
}

/// A resource of whole pods, or of one container in each.
#[derive(Clone, Copy)]
struct Resource<'a> {
    name: &'a str,
    container: Option<&'a str>,
}

/// What one pod uses, and the amount that counts as 100 for it: its request for a utilization, and
/// otherwise 100 itself.
struct Usage {
    value: i128,
    weight: i128,
}

/// The pods that are at work, by whether they can be measured. Those that cannot have only a
/// weight.
#[derive(Default)]
struct Groups {
    measured: Vec<Usage>,
    missing: Vec<i128>,
    unready: Vec<i128>,
}

pub struct Identity {
    /// The metric's name, for people.
    pub name: String,
    /// The field of the spec and of the status that holds the metric.
    field: &'static str,
    /// What identifies the metric in the status.
    keys: Value,
}

pub fn is_of_pods(metric: &Metric) -> bool {
    metric.resource.is_some() || metric.container_resource.is_some() || metric.pods.is_some()
}

pub fn identify(metric: &Metric) -> Identity {
    if let Some(resource) = &metric.resource {
        Identity {
            name: resource.name.clone(),
            field: "resource",
            keys: json!({"name": resource.name}),
        }
    } else if let Some(resource) = &metric.container_resource {
        Identity {
            name: format!("{} of {}", resource.name, resource.container),
            field: "containerResource",
            keys: json!({"name": resource.name, "container": resource.container}),
        }
    } else if let Some(pods) = &metric.pods {
        Identity {
            name: pods.metric.name.clone(),
            field: "pods",
            keys: json!({"metric": pods.metric}),
        }
    } else if let Some(object) = &metric.object {
        Identity {
            name: object.metric.name.clone(),
            field: "object",
            keys: json!({"metric": object.metric, "describedObject": object.described_object}),
        }
    } else if let Some(external) = &metric.external {
        Identity {
            name: external.metric.name.clone(),
            field: "external",
            keys: json!({"metric": external.metric}),
        }
    } else {
        let query = metric
            .prometheus
            .as_ref()
            .map_or("", |prometheus| &prometheus.query);
        Identity {
            name: shortened(query),
            field: "prometheus",
            keys: json!({}),
        }
    }
}

fn shortened(query: &str) -> String {
    let words = Vec::from_iter(query.split_whitespace()).join(" ");
    if words.len() > 48 {
        format!("{words:.45}...")
    } else {
        words
    }
}

fn resource_of(metric: &Metric) -> Option<Resource<'_>> {
    if let Some(resource) = &metric.resource {
        return Some(Resource {
            name: &resource.name,
            container: None,
        });
    }
    let resource = metric.container_resource.as_ref()?;
    Some(Resource {
        name: &resource.name,
        container: Some(&resource.container),
    })
}

fn activation_of(metric: &Metric) -> Quantity {
    let object = metric.object.as_ref().and_then(|object| object.activation);
    let external = metric
        .external
        .as_ref()
        .and_then(|external| external.activation);
    let prometheus = metric
        .prometheus
        .as_ref()
        .and_then(|prometheus| prometheus.activation);
    object.or(external).or(prometheus).unwrap_or_default()
}

pub fn propose(metric: &Metric, reading: &Reading, scene: &Scene<'_>) -> Result<Proposal, Error> {
    let target = metric.target().ok_or(Error::NoMetricSource)?;
    let Working {
        replicas,
        ratio,
        words,
        current,
    } = match reading {
        Reading::Total(total) => scene.by_total(*total, target)?,
        Reading::Each(samples) => {
            let measure = |scene: &Scene<'_>| scene.by_pod(samples, resource_of(metric), target);
            if scene.is_divided {
                scene.by_busiest_revision(measure)?
            } else {
                measure(scene)?
            }
        }
    };
    let is_active = match reading {
        Reading::Total(total) => Some(*total > activation_of(metric).milli()),
        Reading::Each(_) => None,
    };

    let Identity {
        name,
        field,
        mut keys,
    } = identify(metric);
    keys["current"] = current;
    let mut report = json!({"type": metric.r#type, field: keys});
    drop_nulls(&mut report);

    let asked = replicas.max(0);
    let replicas = if ratio > 1.0 {
        asked.max(scene.replicas)
    } else {
        asked.min(scene.replicas)
    };
    let is_restrained = replicas != asked;
    let mut working = format!("{name} {words} → {asked}");
    if is_restrained {
        working += &format!(", held at {replicas} so as not to move against the metric");
    }
    Ok(Proposal {
        replicas,
        working,
        report,
        is_active,
        is_restrained,
    })
}

fn shown(thousandths: i128) -> Quantity {
    Quantity::from_milli(thousandths.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

fn counted(count: usize, what: &str) -> String {
    format!("{count} {what}{}", if count == 1 { "" } else { "s" })
}

fn ceiling(amount: f64) -> i32 {
    amount.ceil() as i32
}

/// The usage of all the pods together, on the scale of their weights.
fn level(usages: &[Usage]) -> Option<i128> {
    let used: i128 = usages.iter().map(|usage| usage.value).sum();
    let weight: i128 = usages.iter().map(|usage| usage.weight).sum();
    (used * 100).checked_div(weight)
}

impl Scene<'_> {
    fn pods(&self) -> Result<&[Arc<Pod>], Error> {
        let pods = self.pods.as_ref().map_err(Error::clone)?;
        if pods.is_empty() {
            Err(Error::NoPods)
        } else {
            Ok(pods)
        }
    }

    /// What a ratio that was measured on this many pods applies to.
    fn multiplier(&self, pods: usize) -> f64 {
        if self.is_divided {
            self.replicas.into()
        } else {
            pods as f64
        }
    }

    /// An average over revisions would hide a busy canary behind a stable revision that is kept
    /// whole.
    fn by_busiest_revision(
        &self,
        measure: impl Fn(&Scene<'_>) -> Result<Working, Error>,
    ) -> Result<Working, Error> {
        let mut revisions = BTreeMap::<_, Vec<_>>::new();
        for pod in self.pods()? {
            revisions
                .entry(pod.revision())
                .or_default()
                .push(Arc::clone(pod));
        }

        let mut workings = Vec::new();
        let mut unknown = None;
        for pods in revisions.into_values() {
            let revision = Scene {
                pods: &Ok(pods),
                tolerated: self.tolerated.clone(),
                ..*self
            };
            match measure(&revision) {
                Ok(working) => workings.push(working),
                Err(why) => unknown = Some(why),
            }
        }
        let busiest = workings.into_iter().max_by(|one, other| {
            one.replicas
                .cmp(&other.replicas)
                .then(one.ratio.total_cmp(&other.ratio))
        });

        // A revision that cannot be measured may be the busier one.
        match busiest {
            Some(busiest) if unknown.is_none() || busiest.replicas >= self.replicas => {
                Ok(Working {
                    words: busiest.words + " of the busier revision",
                    ..busiest
                })
            }
            _ => Err(unknown.unwrap_or(Error::NoPods)),
        }
    }

    fn by_total(&self, total: i64, target: &MetricTarget) -> Result<Working, Error> {
        match (target.value, target.average_value) {
            (Some(goal), None) => self.by_value(total, goal),
            (Some(goal), _) if target.r#type == TargetType::Value => self.by_value(total, goal),
            (_, Some(goal)) => Ok(self.by_average_value(total, goal)),
            (None, None) => Err(Error::NoTargetValue),
        }
    }

    fn by_value(&self, total: i64, goal: Quantity) -> Result<Working, Error> {
        let value = shown(total.into());
        let ratio = total as f64 / goal.milli() as f64;
        let mut working = Working {
            replicas: self.replicas,
            ratio,
            words: format!("{value} of a {goal} target"),
            current: json!({"value": value}),
        };

        if self.replicas == 0 {
            working.replicas = ceiling(ratio);
            // With no replicas, any load at all is above what they can take.
            working.ratio = f64::INFINITY;
        } else if self.tolerated.contains(&ratio) {
            working.words += WITHIN_TOLERANCE;
        } else {
            let ready = self.pods()?.iter().filter(|pod| pod.is_ready()).count();
            working.replicas = ceiling(ratio * self.multiplier(ready));
            working.words += &format!(" on {}", counted(ready, "ready pod"));
        }
        Ok(working)
    }

    fn by_average_value(&self, total: i64, goal: Quantity) -> Working {
        let value = shown(total.into());
        let average = shown((total as f64 / f64::from(self.running.max(1))).ceil() as i128);
        let pods = if self.replicas == 0 {
            0
        } else {
            self.running.max(1)
        };
        let ratio = total as f64 / (goal.milli() as f64 * f64::from(pods));

        let mut words = format!("{value} at {goal} for each pod");
        let replicas = if self.running > 0 && self.tolerated.contains(&ratio) {
            words += WITHIN_TOLERANCE;
            self.running
        } else {
            ceiling(total as f64 / goal.milli() as f64)
        };
        Working {
            replicas,
            ratio,
            words,
            current: json!({"value": value, "averageValue": average}),
        }
    }

    fn is_warming_up(&self, pod: &Pod, sample: &Sample) -> bool {
        let (Some(Readiness { is_ready, since }), Some(started)) = (pod.readiness, pod.started)
        else {
            return true;
        };

        if self.now.duration_since(started) < CPU_WARM_UP {
            is_ready == Some(false) || sample.from < since
        } else {
            is_ready == Some(false) && since.duration_since(started) < FIRST_READINESS
        }
    }

    /// With `requested`, each pod is weighed by its request for that resource.
    fn group_pods(
        &self,
        samples: &HashMap<String, Sample>,
        requested: Option<Resource<'_>>,
        is_cpu: bool,
    ) -> Result<Groups, Error> {
        let mut groups = Groups::default();
        for pod in self.pods()?.iter().filter(|pod| pod.is_at_work()) {
            let weight = match requested {
                Some(resource) => pod.request(resource.name, resource.container)?,
                None => 100,
            };

            match samples.get(&pod.name) {
                _ if pod.stage == Stage::Pending => groups.unready.push(weight),
                None => groups.missing.push(weight),
                Some(sample) if is_cpu && self.is_warming_up(pod, sample) => {
                    groups.unready.push(weight)
                }
                Some(sample) => groups.measured.push(Usage {
                    value: sample.value.into(),
                    weight,
                }),
            }
        }
        Ok(groups)
    }

    fn by_pod(
        &self,
        samples: &HashMap<String, Sample>,
        resource: Option<Resource<'_>>,
        target: &MetricTarget,
    ) -> Result<Working, Error> {
        let (goal, requested) = match (target.average_value, target.average_utilization) {
            (Some(average), _) => (i128::from(average.milli()), None),
            (None, Some(percent)) if resource.is_some() => (i128::from(percent), resource),
            _ => return Err(Error::NoAverageValue),
        };
        let is_utilization = requested.is_some();
        let is_cpu = resource.is_some_and(|resource| resource.name == "cpu");
        let Groups {
            mut measured,
            missing,
            unready,
        } = self.group_pods(samples, requested, is_cpu)?;

        let ready = measured.len();
        if ready == 0 {
            return Err(Error::NoReadySample);
        }
        let seen = level(&measured).ok_or(Error::ZeroRequests)?;
        let mean = shown(measured.iter().map(|usage| usage.value).sum::<i128>() / ready as i128);
        let ratio = seen as f64 / goal as f64;

        let current = if is_utilization {
            let percent = seen.min(i32::MAX.into()) as i64;
            json!({"averageUtilization": percent, "averageValue": mean})
        } else {
            json!({"averageValue": mean})
        };
        let mut words = if is_utilization {
            format!("{seen}% of a {goal}% target")
        } else {
            format!("{mean} of a {} target", shown(goal))
        };
        words += &format!(" on {}", counted(ready, "pod"));

        // Pods that cannot be measured are assumed to work against the change.
        if ratio < 1.0 {
            let busy = if is_utilization { goal.max(100) } else { goal };
            measured.extend(missing.iter().map(|&weight| Usage {
                value: weight * busy / 100,
                weight,
            }));
        } else if ratio > 1.0 {
            let unmeasured = missing.iter().chain(&unready);
            measured.extend(unmeasured.map(|&weight| Usage { value: 0, weight }));
        }
        let assumed = measured.len() - ready;
        if assumed > 0 {
            let state = if ratio < 1.0 { "busy" } else { "idle" };
            words += &format!(", with {assumed} more taken as {state}");
        }

        let cautious_ratio = level(&measured).unwrap_or(seen) as f64 / goal as f64;
        let mut replicas = ceiling(cautious_ratio * self.multiplier(measured.len()));
        if self.tolerated.contains(&cautious_ratio) {
            words += WITHIN_TOLERANCE;
            replicas = self.replicas;
        } else if assumed > 0 && self.reverses(ratio, cautious_ratio, replicas) {
            replicas = self.replicas;
        }
        Ok(Working {
            replicas,
            ratio,
            words,
            current,
        })
    }

    /// Whether what was assumed of unmeasured pods has turned the change around.
    fn reverses(&self, ratio: f64, cautious_ratio: f64, replicas: i32) -> bool {
        match (ratio < 1.0, cautious_ratio < 1.0) {
            (true, true) => replicas > self.replicas,
            (false, false) => replicas < self.replicas,
            _ => true,
        }
    }
}
