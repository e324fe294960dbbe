//! The count that one metric asks for, by the HorizontalPodAutoscaler's arithmetic.
//!
//! That arithmetic counts pods, of which there may be more or fewer than `replicas`. Unlike the HPA,
//! we never let it raise the count for a metric under its target, or lower it for one above.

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
    pods::{Pod, Stage},
    readings::{Reading, Sample},
};

/// For this long after its start, a pod's CPU counts only if it was ready throughout the sample.
const CPU_WARM_UP: SignedDuration = SignedDuration::from_mins(5);
/// A pod that turned unready this soon after its start has never been ready.
const FIRST_READINESS: SignedDuration = SignedDuration::from_secs(30);

pub struct Scene<'a> {
    pub replicas: i32,
    /// What the target's status counts, which includes surge pods.
    pub running: i32,
    pub pods: &'a Result<Vec<Arc<Pod>>, String>,
    /// A route divides the traffic between revisions, each of which grows in proportion to `replicas`.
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
    /// `None` for a metric of pods, which says nothing once there are none.
    pub is_active: Option<bool>,
    /// The arithmetic pointed away from the metric, so `replicas` is the present count.
    pub is_restrained: bool,
}

struct Working {
    replicas: i32,
    /// Of the metric to its target.
    ratio: f64,
    /// What the count was worked out from.
    words: String,
    /// The metric's present value, as the status gives it.
    current: Value,
}

pub fn is_of_pods(metric: &Metric) -> bool {
    metric.resource.is_some() || metric.container_resource.is_some() || metric.pods.is_some()
}

/// Its name for people, the field that holds it, and what identifies it in the status.
pub fn identify(metric: &Metric) -> (String, &'static str, Value) {
    match metric {
        Metric {
            resource: Some(own),
            ..
        } => (own.name.clone(), "resource", json!({"name": own.name})),
        Metric {
            container_resource: Some(own),
            ..
        } => (
            format!("{} of {}", own.name, own.container),
            "containerResource",
            json!({"name": own.name, "container": own.container}),
        ),
        Metric {
            pods: Some(own), ..
        } => (
            own.metric.name.clone(),
            "pods",
            json!({"metric": own.metric}),
        ),
        Metric {
            object: Some(own), ..
        } => (
            own.metric.name.clone(),
            "object",
            json!({"metric": own.metric, "describedObject": own.described_object}),
        ),
        Metric {
            external: Some(own),
            ..
        } => (
            own.metric.name.clone(),
            "external",
            json!({"metric": own.metric}),
        ),
        Metric { prometheus, .. } => {
            let query = prometheus.as_ref().map_or("", |own| &own.query);
            let words = Vec::from_iter(query.split_whitespace()).join(" ");
            (
                if words.len() > 48 {
                    format!("{words:.45}...")
                } else {
                    words
                },
                "prometheus",
                json!({}),
            )
        }
    }
}

pub fn propose(metric: &Metric, reading: &Reading, scene: &Scene<'_>) -> Result<Proposal, String> {
    let target = metric.target().ok_or("set the field that type names")?;
    let (
        Working {
            replicas,
            ratio,
            words,
            current,
        },
        is_active,
    ) = match reading {
        Reading::Each(samples) => {
            let of_container = metric
                .container_resource
                .as_ref()
                .map(|own| (&*own.name, Some(&*own.container)));
            let resource = metric
                .resource
                .as_ref()
                .map(|own| (&*own.name, None))
                .or(of_container);
            let measure = |scene: &Scene<'_>| scene.by_pod(samples, resource, target);
            (
                if scene.is_divided {
                    scene.by_busiest_revision(measure)?
                } else {
                    measure(scene)?
                },
                None,
            )
        }
        Reading::Total(total) => {
            let activation = [
                metric.object.as_ref().and_then(|own| own.activation),
                metric.external.as_ref().and_then(|own| own.activation),
                metric.prometheus.as_ref().and_then(|own| own.activation),
            ];
            let threshold = activation
                .into_iter()
                .flatten()
                .next()
                .unwrap_or_default()
                .milli();
            (scene.by_total(*total, target)?, Some(*total > threshold))
        }
    };
    let (name, field, mut identity) = identify(metric);
    identity["current"] = current;
    let mut report = json!({"type": metric.r#type, field: identity});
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

impl Scene<'_> {
    fn pods(&self) -> Result<&[Arc<Pod>], String> {
        let pods = self.pods.as_ref()?;
        if pods.is_empty() {
            Err("the target has no pods".to_owned())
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

    /// An average over revisions would hide a busy canary behind a stable revision that is kept whole.
    fn by_busiest_revision(
        &self,
        measure: impl Fn(&Scene<'_>) -> Result<Working, String>,
    ) -> Result<Working, String> {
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
            match measure(&Scene {
                pods: &Ok(pods),
                tolerated: self.tolerated.clone(),
                ..*self
            }) {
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
        match busiest.filter(|busiest| unknown.is_none() || busiest.replicas >= self.replicas) {
            Some(busiest) => Ok(Working {
                words: busiest.words + " of the busier revision",
                ..busiest
            }),
            None => Err(unknown.unwrap_or_default()),
        }
    }

    fn by_total(&self, total: i64, target: &MetricTarget) -> Result<Working, String> {
        let (value, tolerance) = (shown(total.into()), ", within the tolerance");
        let is_whole = target.average_value.is_none() || target.r#type == TargetType::Value;
        if let Some(goal) = target.value.filter(|_| is_whole) {
            let (ratio, said) = (
                total as f64 / goal.milli() as f64,
                format!("{value} of a {goal} target"),
            );
            let (replicas, how) = if self.replicas == 0 {
                (ceiling(ratio), String::new())
            } else if self.tolerated.contains(&ratio) {
                (self.replicas, tolerance.to_owned())
            } else {
                let ready = self.pods()?.iter().filter(|pod| pod.is_ready()).count();
                (
                    ceiling(ratio * self.multiplier(ready)),
                    format!(" on {}", counted(ready, "ready pod")),
                )
            };
            // With no replicas, any load at all is above what they can take.
            let ratio = if self.replicas == 0 {
                f64::INFINITY
            } else {
                ratio
            };
            return Ok(Working {
                replicas,
                ratio,
                words: said + &how,
                current: json!({"value": value}),
            });
        }
        let goal = target
            .average_value
            .ok_or("set target.value or target.averageValue")?;
        let pods = if self.replicas == 0 {
            0
        } else {
            self.running.max(1)
        };
        let ratio = total as f64 / (goal.milli() as f64 * f64::from(pods));
        let is_near = self.running > 0 && self.tolerated.contains(&ratio);
        let replicas = if is_near {
            self.running
        } else {
            ceiling(total as f64 / goal.milli() as f64)
        };
        let average = shown((total as f64 / f64::from(self.running.max(1))).ceil() as i128);
        let words = format!(
            "{value} at {goal} for each pod{}",
            if is_near { tolerance } else { "" }
        );
        Ok(Working {
            replicas,
            ratio,
            words,
            current: json!({"value": value, "averageValue": average}),
        })
    }

    fn is_warming_up(&self, pod: &Pod, sample: &Sample) -> bool {
        let Some(((is_ready, since), started)) = pod.readiness.zip(pod.started) else {
            return true;
        };
        if self.now.duration_since(started) < CPU_WARM_UP {
            is_ready == Some(false) || sample.from < since
        } else {
            is_ready == Some(false) && since.duration_since(started) < FIRST_READINESS
        }
    }

    /// Pods that cannot be measured are taken to work against the change, and must not reverse it.
    fn by_pod(
        &self,
        samples: &HashMap<String, Sample>,
        resource: Option<(&str, Option<&str>)>,
        target: &MetricTarget,
    ) -> Result<Working, String> {
        let (percent, average) = (
            target.average_utilization.map(i128::from),
            target.average_value,
        );
        let utilization = resource.zip(percent).filter(|_| average.is_none());
        let goal = utilization
            .map(|(_, own)| own)
            .or(average.map(|own| own.milli().into()))
            .ok_or("set target.averageValue")?;
        // Each pod's value, and what it is measured against: a hundredth of its request, or 1.
        let (mut measured, mut missing, mut unready) = (Vec::new(), Vec::new(), Vec::new());
        for pod in self.pods()?.iter().filter(|pod| pod.is_at_work()) {
            let weight = utilization.map_or(Ok(100), |((name, container), _)| {
                pod.request(name, container)
            })?;
            match (pod.stage, samples.get(&pod.name)) {
                (Stage::Pending, _) => unready.push(weight),
                (_, None) => missing.push(weight),
                (_, Some(sample))
                    if resource.is_some_and(|(name, _)| name == "cpu")
                        && self.is_warming_up(pod, sample) =>
                {
                    unready.push(weight);
                }
                (_, Some(sample)) => measured.push((i128::from(sample.value), weight)),
            }
        }
        let level = |all: &[(i128, i128)]| {
            let (used, weight) = all
                .iter()
                .fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
            (used * 100_i128).checked_div(weight)
        };
        let ready = measured.len();
        let seen = level(&measured).ok_or(if ready == 0 {
            "no ready pod has a value yet"
        } else {
            "the pods request none of it"
        })?;
        let mean = shown(measured.iter().map(|own| own.0).sum::<i128>() / ready as i128);
        let ratio = seen as f64 / goal as f64;
        let (mut working, current) = match utilization {
            Some(_) => (
                format!("{seen}% of a {goal}% target"),
                json!({"averageUtilization": seen.min(i32::MAX.into()) as i64, "averageValue": mean}),
            ),
            None => (
                format!("{mean} of a {} target", shown(goal)),
                json!({"averageValue": mean}),
            ),
        };
        working += &format!(" on {}", counted(ready, "pod"));

        if ratio < 1.0 {
            let busy = if utilization.is_some() {
                goal.max(100)
            } else {
                goal
            };
            measured.extend(missing.iter().map(|weight| (weight * busy / 100, *weight)));
        } else if ratio > 1.0 {
            measured.extend(missing.iter().chain(&unready).map(|weight| (0, *weight)));
        }
        let (assumed, cautious) = (
            measured.len() - ready,
            level(&measured).unwrap_or(seen) as f64 / goal as f64,
        );
        let replicas = ceiling(cautious * self.multiplier(measured.len()));
        if assumed > 0 {
            working += &format!(
                ", with {assumed} more taken as {}",
                if ratio < 1.0 { "busy" } else { "idle" }
            );
        }
        let reverses = (ratio < 1.0) != (cautious < 1.0)
            || if cautious < 1.0 {
                replicas > self.replicas
            } else {
                replicas < self.replicas
            };
        let is_tolerated = self.tolerated.contains(&cautious);
        if is_tolerated {
            working += ", within the tolerance";
        }
        let replicas = if is_tolerated || assumed > 0 && reverses {
            self.replicas
        } else {
            replicas
        };
        Ok(Working {
            replicas,
            ratio,
            words: working,
            current,
        })
    }
}
