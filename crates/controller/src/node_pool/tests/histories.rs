use serde_json::json;

use super::cloud::{Cloud, pod};

#[test]
fn dying_after_any_write_doubles_and_leaks_no_machine() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fate = random.fork();
        let mut cloud = Cloud::new(json!({"maxNodes": 4, "scaleDown": {"maxUnavailable": 2}}));
        cloud.add_pool("q", json!({"maxNodes": 20}));
        cloud.dies = Box::new(move || seed == 0 || fate.bool());

        let mut expected = 0;
        for _ in 0..2 {
            let count = random.usize(1..14);
            for index in 0..count {
                cloud.put(pod(&format!("p{index}"), "2"));
            }
            expected += count.div_ceil(2);
            assert_eq!(
                (cloud.run(600).created, cloud.pods_on("")),
                (expected, 0),
                "seed {seed}"
            );

            let kept = random.usize(..=count);
            for index in kept..count {
                cloud.remove("Pod", &format!("n/p{index}"));
            }
            assert_eq!(
                (
                    cloud.run(1500).machines.len(),
                    cloud.created,
                    cloud.pods_on("")
                ),
                (kept.div_ceil(2), expected, 0),
                "seed {seed}"
            );

            for index in 0..kept {
                cloud.remove("Pod", &format!("n/p{index}"));
            }
            assert_eq!(
                (cloud.run(900).machines.len(), cloud.all("Node").len()),
                (0, 0),
                "seed {seed}"
            );
        }
    }
}
