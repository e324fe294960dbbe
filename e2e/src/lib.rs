//! What the tests and the benchmarks share. It panics where a test should fail.
//!
//! ```text
//! tests/e2e     the chart, on any cluster, through helm and kubectl
//! tests/oracle  our engines beside stock Kubernetes, on generated input
//! tests/hpa     the same for Autoscalers
//! faults        crashes, outages and overload: short runs in tests, and full ones in bin/bench
//! bin/bench     speed and memory
//! ```
#![forbid(unsafe_code)]

pub mod cluster;
pub mod faults;
pub mod gateway;
pub mod generate;
pub mod playback;
pub mod programs;
pub mod prometheus;
pub mod proxy;
pub mod responder;
pub mod scrape;
pub mod signing;
pub mod teams;
pub mod usage;
pub mod webhook;

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

use serde_json::Value;
use windlass_api::version::KubeVersion;

/// This is generous, because it only ends a test that has failed anyway.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// The version of the control plane that the comparisons run beside.
pub const STOCK: KubeVersion = KubeVersion::new(34);

/// Polls until `probe` succeeds. Its last error explains a failure.
#[track_caller]
pub fn eventually<T, E: Debug>(probe: impl FnMut() -> Result<T, E>) -> T {
    within(TIMEOUT, probe)
}

/// Polls as `eventually` does, with a longer timeout for what takes minutes.
#[track_caller]
pub fn within<T, E: Debug>(timeout: Duration, mut probe: impl FnMut() -> Result<T, E>) -> T {
    let began = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(last) if began.elapsed() > timeout => {
                panic!("waited in vain; last seen: {last:#?}")
            }
            Err(_) => std::thread::sleep(
                (began.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(400)),
            ),
        }
    }
}

/// Polls until what `read` returns is `wanted`.
#[track_caller]
pub fn becomes<T: Debug + PartialEq<W>, W>(mut read: impl FnMut() -> T, wanted: W) {
    eventually(|| {
        let seen = read();
        if seen == wanted { Ok(()) } else { Err(seen) }
    });
}

/// Any YAML value. It may be indented as a whole.
pub fn yaml(text: &str) -> Value {
    let indented: String = text.lines().map(|line| format!("  {line}\n")).collect();
    let wrapped = format!("apiVersion: v1\nkind: Value\nvalue:\n{indented}");
    windlass_api::manifest::read(wrapped.as_bytes())
        .unwrap()
        .remove(0)
        .object["value"]
        .take()
}

/// `base`, with `changes` merged into it.
pub fn merged(mut base: Value, changes: &Value) -> Value {
    json_patch::merge(&mut base, changes);
    base
}
