//! A scheduler with one more plugin, which keeps pods off hot nodes and prefers cool ones.
//!
//! ```yaml
//! plugins: {multiPoint: {enabled: [{name: CoolNodes, weight: 5}]}}
//! pluginConfig: [{name: CoolNodes, args: {maxCelsius: 70}}]
//! ```

use std::process::ExitCode;

use windlass_scheduler::{Objection, Plugin, PluginFuture, Scheduler, Value};

struct CoolNodes {
    max_celsius: u64,
}

fn celsius(node: &Value) -> Option<u64> {
    node["metadata"]["labels"]["example.com/celsius"]
        .as_str()?
        .parse()
        .ok()
}

/// The steps after a node is chosen only log here; a real plugin would talk to the cooling system.
fn log(step: &str, pod: &Value, node: &str) {
    eprintln!("CoolNodes: {step} {} on {node}", pod["metadata"]["name"]);
}

impl Plugin for CoolNodes {
    fn filter(&self, _pod: &Value, node: &Value) -> Result<(), Objection> {
        if celsius(node) > Some(self.max_celsius) {
            Err("node(s) were too hot".into())
        } else {
            Ok(())
        }
    }

    fn score(&self, _pod: &Value, node: &Value) -> u8 {
        celsius(node).map_or(0, |degrees| 100 - degrees.min(100) as u8)
    }

    fn reserve(&self, pod: &Value, node: &str) -> Result<(), String> {
        log("reserve", pod, node);
        Ok(())
    }

    fn unreserve(&self, pod: &Value, node: &str) {
        log("unreserve", pod, node);
    }

    fn permit<'a>(&'a self, pod: &'a Value, node: &'a str) -> PluginFuture<'a> {
        Box::pin(async move {
            log("permit", pod, node);

            let is_furnace = pod["metadata"]["labels"]["example.com/heat"] == "extreme";
            if is_furnace {
                Err("no room can cool this pod".to_owned())
            } else {
                Ok(())
            }
        })
    }

    fn pre_bind<'a>(&'a self, pod: &'a Value, node: &'a str) -> PluginFuture<'a> {
        Box::pin(async move {
            log("pre_bind", pod, node);
            Ok(())
        })
    }

    fn bind<'a>(&'a self, pod: &'a Value, node: &'a str) -> PluginFuture<'a, bool> {
        Box::pin(async move {
            log("bind", pod, node);

            // The pod is left to the next plugin, and in the end to the default binder.
            Ok(false)
        })
    }
}

fn main() -> ExitCode {
    let make = |args: &Value| {
        let max_celsius = args["maxCelsius"]
            .as_u64()
            .ok_or("set maxCelsius to a whole number")?;
        Ok(CoolNodes { max_celsius })
    };

    Scheduler::new().plugin("CoolNodes", make).run()
}
