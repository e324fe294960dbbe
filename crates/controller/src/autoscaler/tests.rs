use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use windlass_api::{
    condition::READY,
    v1alpha1::{AutoscalerSpec, AutoscalerStatus},
};

use super::{
    error::Error,
    plan::{Observed, note_change, plan},
    pods::Pod,
    readings::{Reading, Readings, Sample},
};

/// A target whose pods request one CPU each, and its Autoscaler. Each pass is 15 s after the last.
struct World {
    spec: AutoscalerSpec,
    status: AutoscalerStatus,
    replicas: i32,
    /// Pods beyond `replicas`; negative if some are lacking.
    surge: i32,
    /// The phases of finished pods that the selector also finds. They request nothing.
    finished: Vec<&'static str>,
    /// How many of the pods, from the first, are of a canary behind a route.
    canaries: i32,
    rival: Option<String>,
    now: Timestamp,
}

type Read = Result<Reading, Error>;

fn cpu_metric() -> Value {
    json!({
        "type": "Resource",
        "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}},
    })
}

fn queue_metric() -> Value {
    let target = json!({"type": "AverageValue", "averageValue": "10"});
    json!({
        "type": "Prometheus",
        "prometheus": {"query": "queue", "target": target, "activation": "2"},
    })
}

/// The first `pods` each use this percentage of a CPU.
fn cpu(percent: i64, pods: i32) -> Read {
    let sample = Sample {
        value: percent * 10,
        from: Timestamp::MAX,
    };
    Ok(Reading::Each(
        (0..pods)
            .map(|index| (format!("p{index}"), sample))
            .collect(),
    ))
}

fn queue(length: i64) -> Read {
    Ok(Reading::Total(length * 1000))
}

fn unknown() -> Read {
    Err(Error::Query("the query has no result".to_owned()))
}

impl World {
    fn new(replicas: i32, changes: Value) -> Self {
        let mut spec = json!({
            "scaleTargetRef": {"kind": "X", "name": "x"},
            "maxReplicas": 20,
            "metrics": [cpu_metric()],
        });
        json_patch::merge(&mut spec, &changes);

        Self {
            spec: serde_json::from_value(spec).unwrap(),
            status: AutoscalerStatus::default(),
            replicas,
            surge: 0,
            finished: Vec::new(),
            canaries: 0,
            rival: None,
            now: "2026-01-05T07:00:00Z".parse().unwrap(),
        }
    }

    fn running_pod(&self, index: i32) -> Arc<Pod> {
        let revision = if index < self.canaries {
            "canary"
        } else {
            "stable"
        };
        let pod = json!({
            "metadata": {"name": format!("p{index}"), "labels": {"pod-template-hash": revision}},
            "spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "1"}}}]},
            "status": {
                "phase": "Running",
                "startTime": "2026-01-01T00:00:00Z",
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        Arc::new(serde_json::from_value(pod).unwrap())
    }

    /// The status goes through JSON, as it would across a restart.
    fn pass(&mut self, values: &[Read]) -> i32 {
        let running = (self.replicas + self.surge).max(0);
        let mut pods = Vec::from_iter((0..running).map(|index| self.running_pod(index)));
        for phase in &self.finished {
            let pod = json!({"spec": {"containers": [{}]}, "status": {"phase": phase}});
            pods.push(Arc::new(serde_json::from_value(pod).unwrap()));
        }

        let last_pass = Some(self.now);
        self.now += SignedDuration::from_secs(15);
        let observed = Observed {
            generation: 1,
            replicas: self.replicas,
            running,
            readings: Readings {
                values: values.to_vec(),
                pods: Ok(pods),
            },
            is_divided: self.canaries > 0,
            rival: self.rival.clone(),
            last_pass,
            default_window: Duration::from_mins(5),
            now: self.now,
        };

        let mut status = plan(&self.spec, &self.status, &observed);
        if status.desired_replicas != self.replicas {
            self.replicas = status.desired_replicas;
            note_change(&self.spec, &mut status, self.now);
        }
        self.status = serde_json::from_value(json!(status)).unwrap();
        self.replicas
    }

    fn after(&mut self, seconds: usize, values: &[Read]) -> i32 {
        (0..seconds / 15).fold(0, |_, _| self.pass(values))
    }

    fn reason(&self) -> &str {
        &self.status.conditions.get(READY).unwrap().reason
    }
}

#[test]
fn behind_a_route_the_busier_revision_decides() {
    for (canary, stable, wanted) in [(100, 10, 20), (50, 5, 10), (10, 75, 15), (25, 5, 5)] {
        let mut world = World {
            canaries: 9,
            surge: 9,
            ..World::new(
                10,
                json!({"behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}}),
            )
        };
        let sample = |index| Sample {
            value: 10 * if index < 9 { canary } else { stable },
            from: Timestamp::MAX,
        };
        let samples = (0..19).map(|index| (format!("p{index}"), sample(index)));

        assert_eq!(
            world.pass(&[Ok(Reading::Each(samples.collect()))]),
            wanted,
            "{canary}% and {stable}%"
        );
    }
}

#[test]
fn the_status_shows_the_arithmetic() {
    let mut world = World::new(3, json!({"maxReplicas": 4}));
    assert_eq!(world.pass(&[cpu(80, 3)]), 4);
    assert_eq!(
        world.status.explanation,
        "cpu 80% of a 50% target on 3 pods → 5, held at 4 by maxReplicas"
    );
    assert_eq!(
        world.status.current_metrics[0]["resource"]["current"],
        json!({"averageUtilization": 80, "averageValue": "800m"})
    );
}

#[test]
fn a_surge_pod_without_metrics_causes_no_scale_up_under_low_load() {
    let mut world = World::new(3, json!({}));
    world.surge = 1;
    assert_eq!(world.pass(&[cpu(25, 3)]), 3);
}

#[test]
fn a_memory_target_of_type_value_is_read_by_its_average_value() {
    let memory = json!({
        "type": "Resource",
        "resource": {"name": "memory", "target": {"type": "Value", "averageValue": "500m"}},
    });
    assert_eq!(
        World::new(2, json!({"metrics": [memory]})).pass(&[cpu(100, 2)]),
        4
    );
}

#[test]
fn scaling_down_waits_out_the_window_and_a_steady_state_changes_no_status() {
    let mut world = World::new(2, json!({"metrics": [queue_metric()]}));
    assert_eq!(world.after(30, &[queue(80)]), 8);
    assert_eq!(world.after(285, &[queue(20)]), 8);
    assert!(
        world
            .status
            .explanation
            .ends_with("→ 2, held at 8 by the stabilisation window")
    );
    assert_eq!(world.after(30, &[queue(20)]), 2);
    let steady = world.status.clone();
    world.after(3600, &[queue(20)]);
    assert_eq!(world.status, steady);
}

#[test]
fn an_unknown_metric_holds_but_lets_another_scale_up_and_then_the_fallback_applies() {
    let mut world = World::new(
        4,
        json!({
            "metrics": [queue_metric(), queue_metric()],
            "fallback": {"replicas": 9, "after": "10m"},
        }),
    );
    assert_eq!(
        (world.after(570, &[queue(0), unknown()]), world.reason()),
        (4, "MetricUnknown")
    );
    assert_eq!(
        world.status.explanation,
        "stays at 4 (queue is unknown: the query has no result)"
    );
    assert_eq!(world.pass(&[queue(60), unknown()]), 6);
    assert_eq!(world.after(30, &[unknown(), unknown()]), 9);
}

#[test]
fn what_was_recommended_before_an_outage_ages_during_it() {
    let mut world = World::new(
        2,
        json!({
            "metrics": [queue_metric()],
            "behavior": {"scaleUp": {"stabilizationWindowSeconds": 300}},
        }),
    );
    world.after(600, &[queue(20)]);
    world.after(600, &[unknown()]);
    assert_eq!(world.pass(&[queue(50)]), 5);
}

#[test]
fn it_sleeps_when_idle_and_wakes_above_the_activation() {
    let only_percent =
        json!({"scaleUp": {"policies": [{"type": "Percent", "value": 100, "periodSeconds": 15}]}});
    let mut world = World::new(
        1,
        json!({
            "minReplicas": 0,
            "idleAfter": "1m",
            "metrics": [queue_metric(), cpu_metric()],
            "behavior": only_percent,
        }),
    );
    assert_eq!(world.after(60, &[queue(2), cpu(0, 1)]), 1);
    assert_eq!(world.pass(&[unknown(), cpu(0, 1)]), 1);
    assert_eq!(world.after(60, &[queue(0), cpu(0, 1)]), 1);
    assert_eq!(world.pass(&[queue(0), cpu(0, 1)]), 0);
    assert_eq!(
        (world.after(600, &[queue(2), unknown()]), world.reason()),
        (0, "Scaling")
    );
    assert_eq!(world.pass(&[unknown(), unknown()]), 0);
    assert_eq!(world.pass(&[queue(3), unknown()]), 1);
}

#[test]
fn only_a_zero_of_our_own_is_left_again() {
    let mut paused = World::new(0, json!({}));
    assert_eq!(
        (paused.pass(&[unknown()]), paused.reason()),
        (0, "ScalingDisabled")
    );
    let mut asleep = World::new(0, json!({"minReplicas": 0, "metrics": [queue_metric()]}));
    asleep.pass(&[queue(0)]);
    asleep.spec.min_replicas = 2;
    assert_eq!(asleep.pass(&[queue(0)]), 2);
}

#[test]
fn a_schedule_alone_wakes_and_releases_the_target() {
    let schedule = json!({
        "start": "0 17 * * 1-5",
        "end": "0 18 * * *",
        "timeZone": "Asia/Seoul",
        "minReplicas": 10,
    });
    let mut world = World::new(
        0,
        json!({"minReplicas": 0, "metrics": [], "schedules": [schedule]}),
    );
    assert_eq!(
        [3585, 15, 3585, 15, 300].map(|seconds| world.after(seconds, &[])),
        [0, 10, 10, 1, 0]
    );
}

#[test]
fn with_a_rival_it_holds() {
    let mut world = World::new(2, json!({}));
    world.rival = Some("HorizontalPodAutoscaler \"web\"".to_owned());
    assert_eq!(
        (world.pass(&[cpu(100, 2)]), world.reason()),
        (2, "Conflict")
    );
}

#[test]
fn any_load_stays_within_the_bounds_the_policies_and_the_window() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let step = random.i32(1..5);
        let passes = random.usize(1..20);
        let policies = json!([{"type": "Pods", "value": step, "periodSeconds": 60}]);
        let behavior = json!({
            "scaleUp": {"policies": policies},
            "scaleDown": {"policies": policies, "stabilizationWindowSeconds": passes * 15},
        });
        let mut world = World::new(
            5,
            json!({"minReplicas": 2, "metrics": [queue_metric()], "behavior": behavior}),
        );

        let mut counts = vec![5; 4];
        let mut asked = Vec::new();
        for _ in 0..60 {
            let load = [0, 30, 100, 170, i64::MAX / 1000][random.usize(..5)];
            let before = world.replicas;
            let now = world.pass(&[queue(load)]);
            asked.push(
                world
                    .status
                    .history
                    .recommendations
                    .last()
                    .unwrap()
                    .replicas,
            );

            let highest = *asked.iter().rev().take(passes).max().unwrap();
            assert!(
                (2..=20).contains(&now) && (now >= before || now >= highest),
                "seed {seed}"
            );
            assert!(
                (now - counts[counts.len() - 4]) * (now - before).signum() <= step,
                "seed {seed}: {counts:?} {now}"
            );
            assert!(world.status.history.recommendations.len() <= passes + 1);
            counts.push(now);
        }
    }
}

#[test]
fn finished_pods_do_not_count() {
    for phase in ["Succeeded", "Failed"] {
        let mut world = World::new(4, json!({}));
        world.finished = vec![phase; 6];

        assert_eq!(world.pass(&[cpu(100, 4)]), 8, "{phase}");
    }
}

#[test]
fn more_or_fewer_pods_than_replicas_do_not_move_it_against_the_metric() {
    let mut doubled = World::new(3, json!({}));
    doubled.surge = 3;
    assert_eq!(doubled.after(600, &[cpu(40, 6)]), 3);
    assert!(
        doubled
            .status
            .explanation
            .ends_with("→ 5, held at 3 so as not to move against the metric")
    );

    let mut starved = World::new(10, json!({}));
    starved.surge = -6;
    assert_eq!(starved.after(600, &[cpu(75, 4)]), 10);
}

#[test]
fn a_peak_that_has_passed_raises_nothing() {
    let mut world = World::new(2, json!({"metrics": [queue_metric()]}));

    assert_eq!(
        [world.pass(&[queue(200)]), world.pass(&[queue(10)])],
        [4, 4]
    );
}

#[test]
fn no_history_moves_the_count_against_the_metrics() {
    let whole = json!({
        "type": "External",
        "external": {"metric": {"name": "lag"}, "target": {"type": "Value", "value": "50"}},
    });
    for seed in 0..1000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let behavior = random
            .bool()
            .then(|| json!({"scaleUp": {"stabilizationWindowSeconds": random.u8(..60)}}));
        let metrics = [cpu_metric(), queue_metric(), whole.clone()];
        let mut world = World::new(
            random.i32(1..=20),
            json!({"metrics": metrics, "behavior": behavior}),
        );

        for _ in 0..10 {
            let before = world.replicas;
            world.surge = random.i32(1 - before..=before);
            let pods = before + world.surge;
            // Each metric, as a percentage of its target.
            let loads = [(); 3].map(|()| 2 * random.i64(1..90));
            let measured = cpu(loads[0] / 2, random.i32(1..=pods));
            let readings = [
                measured,
                Ok(Reading::Total(loads[1] * i64::from(pods) * 100)),
                queue(loads[2] / 2),
            ];

            let after = world.pass(&readings);
            let highest = loads.into_iter().max().unwrap();
            assert!(
                if highest > 100 {
                    after >= before
                } else {
                    after <= before
                },
                "seed {seed}"
            );
        }
    }
}
