//! The names under which the chart's `metricSources` are to list the inputs' Prometheus servers.

use std::collections::BTreeSet;

use serde_json::Value;
use windlass_api::json::Lenient;

use crate::{
    inputs::Inputs,
    node::{Node, Result},
    output::{Output, fit_name},
};

fn addresses_in<'a>(inputs: &Inputs<'a>) -> BTreeSet<&'a str> {
    let specs = inputs.all.iter().map(|input| &input.object["spec"]);
    let of_spec = |spec: &'a Value| {
        let metrics = spec["metrics"]
            .items()
            .iter()
            .map(|metric| &metric["provider"]["prometheus"]["address"]);
        metrics.chain(
            spec["triggers"]
                .items()
                .iter()
                .map(|trigger| &trigger["metadata"]["serverAddress"]),
        )
    };
    specs.flat_map(of_spec).filter_map(Value::as_str).collect()
}

/// Returns null for `default`, which is the name if the inputs have only one server.
pub(crate) fn source_of(
    address: &Node<'_>,
    inputs: &Inputs<'_>,
    output: &mut Output,
) -> Result<Value> {
    let url = address
        .optional_text()?
        .unwrap_or("the Prometheus of Argo Rollouts");
    let is_only_one = inputs
        .prometheus_servers
        .get_or_init(|| addresses_in(inputs).len())
        <= &1;

    let name = if is_only_one {
        "default".to_owned()
    } else {
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        fit_name(&format!("{rest:.60}"))
            .to_lowercase()
            .replace(['.', '_'], "-")
    };
    output.note(format!(
        "list {url} as {name} in the chart's metricSources, with this namespace and any credentials"
    ));
    Ok(if is_only_one {
        Value::Null
    } else {
        name.into()
    })
}
