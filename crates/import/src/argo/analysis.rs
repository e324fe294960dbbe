//! The metrics of AnalysisTemplates, as a Rollout's own checks.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::{Value, json};
use windlass_api::json::Lenient;

use super::bounds;
use crate::{
    inputs::{Inputs, name_of, namespace_of},
    node::{Node, Result},
    output::{Output, fit_name, put},
    sources::source_of,
};

static ARGUMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\{\{\s*args\.([\w.-]+)\s*\}\}").expect("the pattern is constant")
});

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timing {
    Step,
    BeforeSwitch,
    Background,
}

pub(super) struct Checks<'a> {
    pub rollout: &'a Value,
    inputs: &'a Inputs<'a>,
    pub all: Vec<Value>,
    pub output: Output,
}

/// The values of a template's arguments.
struct Arguments(BTreeMap<String, String>);

impl<'a> Checks<'a> {
    pub fn new(rollout: &'a Value, inputs: &'a Inputs<'a>) -> Self {
        Self {
            rollout,
            inputs,
            all: Vec::new(),
            output: Output::default(),
        }
    }

    /// Returns the steps, or the references to checks, that run the analysis.
    pub fn add(&mut self, analysis: &Node<'_>, timing: Timing) -> Result<Vec<Value>> {
        analysis.only("templates args startingStep analysisRunMetadata measurementRetention")?;
        let mut uses = Vec::new();

        for reference in analysis.get("templates").items()? {
            let template = self.find(&reference)?;
            let in_template =
                |fault| reference.fault(format!("the template {:?}: {fault}", name_of(template)));
            let spec = Node::root(template).get("spec");

            let mut arguments = Arguments(BTreeMap::new());
            arguments
                .add(&spec.get("args"), self.rollout)
                .map_err(in_template)?;
            arguments.add(&analysis.get("args"), self.rollout)?;
            uses.extend(
                self.add_metrics(&spec, &arguments, timing)
                    .map_err(in_template)?,
            );
        }
        Ok(uses)
    }

    fn find(&self, reference: &Node<'_>) -> Result<&'a Value> {
        let name = reference.get("templateName").text()?;
        let kind = if reference.get("clusterScope").is_set() {
            "ClusterAnalysisTemplate"
        } else {
            "AnalysisTemplate"
        };
        let is_it = |template: &Value| {
            let namespaces = [namespace_of(template), namespace_of(self.rollout)];
            name_of(template) == name
                && (namespaces[0] == namespaces[1] || namespaces.contains(&""))
        };

        let found = self.inputs.take("argoproj.io", kind, is_it).pop();
        found.ok_or_else(|| {
            reference.fault(format!(
                "the {kind} {name:?} is not among the inputs; give that too"
            ))
        })
    }

    fn add_metrics(
        &mut self,
        spec: &Node<'_>,
        arguments: &Arguments,
        timing: Timing,
    ) -> Result<Vec<Value>> {
        spec.only("args metrics measurementRetention")?;
        let metrics = spec.get("metrics").items()?;
        if metrics.len() > 1 && timing != Timing::Background {
            self.output
                .note("the metrics of one analysis are now checked one after another");
        }

        let mut uses = Vec::new();
        for metric in metrics {
            let delay = metric.get("initialDelay");
            if delay.is_set() && timing == Timing::Step {
                uses.push(json!({"pause": {"duration": arguments.fill(&delay)?}}));
            } else {
                delay.refuse_if_set(
                    "only a step can wait before its first sample; lengthen the interval instead",
                )?;
            }

            let check = self.convert(&metric, arguments, timing)?;
            let reference = json!({"name": self.name(&metric, check)?});
            uses.push(if timing == Timing::Step {
                json!({"check": reference})
            } else {
                reference
            });
        }
        Ok(uses)
    }

    /// The same metric with other arguments is another check.
    fn name(&mut self, metric: &Node<'_>, mut check: Value) -> Result<String> {
        let stem = fit_name(&format!("{:.55}", metric.get("name").text()?))
            .to_lowercase()
            .replace(['.', '_'], "-");
        let mut name = stem.clone();

        for number in 2.. {
            check["name"] = name.as_str().into();
            match self.all.iter().find(|other| other["name"] == name) {
                Some(other) if *other == check => break,
                Some(_) => name = format!("{stem}-{number}"),
                None => {
                    self.all.push(check);
                    break;
                }
            }
        }
        Ok(name)
    }

    fn convert(
        &mut self,
        metric: &Node<'_>,
        arguments: &Arguments,
        timing: Timing,
    ) -> Result<Value> {
        metric.only("name interval count initialDelay successCondition failureCondition failureLimit consecutiveErrorLimit provider")?;
        let provider = metric.get("provider");
        provider.only("prometheus job").map_err(|_| {
            provider
                .fault("only prometheus and job are translated; ask the other system from a Job")
        })?;

        let number = |field, default| {
            let node = metric.get(field);
            let filled = if node.value.is_string() {
                arguments.fill(&node)?.into()
            } else {
                node.value.clone()
            };
            Node {
                value: &filled,
                ..node
            }
            .count_or(default)
        };
        let has_interval = metric.get("interval").is_set();
        let count = number("count", i64::from(!has_interval))?;
        let allowed_failures = number("failureLimit", 0)?;

        // Argo takes `count` samples and fails past the limit, so the other samples must be good.
        let mut check = json!({"failures": allowed_failures + 1});
        match (count, timing) {
            (0, Timing::Background) => {}
            (0, _) => {
                return metric
                    .get("count")
                    .refuse("is missing, so the analysis never ends; give it");
            }
            _ if allowed_failures >= count => {
                return metric
                    .get("failureLimit")
                    .refuse("lets every sample fail; lower it");
            }
            (_, Timing::Background) => self
                .output
                .note("a background check now goes on until the update ends"),
            _ => check["successes"] = (count - allowed_failures).into(),
        }

        if provider.get("job").is_set() {
            provider.get("job").only("spec metadata")?;
            check["job"] = json!({"spec": arguments.fill_all(&provider.at("job.spec"))?});
            return Ok(check);
        }

        let written = provider.get("prometheus");
        written.only("address query timeout headers authentication")?;
        let mut prometheus = bounds::of_metric(metric, &|node| arguments.fill(node))?;
        prometheus["query"] = arguments.fill(&written.get("query"))?.trim().into();
        put(
            &mut prometheus,
            "source",
            source_of(&written.get("address"), self.inputs, &mut self.output)?,
        );

        check["prometheus"] = prometheus;
        check["interval"] = if has_interval {
            arguments.fill(&metric.get("interval"))?
        } else {
            "1s".to_owned()
        }
        .into();
        Ok(check)
    }
}

impl Arguments {
    fn add(&mut self, written: &Node<'_>, rollout: &Value) -> Result<()> {
        for argument in written.items()? {
            let from = argument.get("valueFrom");
            from.get("secretKeyRef").refuse_if_set(
                "a check cannot read a Secret; put the credentials into the chart's metricSources",
            )?;

            let value = match (from.get("podTemplateHashValue").optional_text()?, from.at("fieldRef.fieldPath").optional_text()?) {
                (Some("Latest"), _) => "$(revision.new)".to_owned(),
                (Some(_), _) => "$(revision.stable)".to_owned(),
                (_, Some("metadata.name")) => "$(rollout.name)".to_owned(),
                (_, Some("metadata.namespace")) => "$(rollout.namespace)".to_owned(),
                (_, Some(path)) => entry_at(rollout, path).ok_or_else(|| from.fault("only the Rollout's name, namespace, labels and annotations can be read; give a value"))?,
                (None, None) => match argument.get("value").value {
                    Value::Null => continue,
                    Value::String(text) => text.clone(),
                    other => other.to_string(),
                },
            };
            self.0
                .insert(argument.get("name").text()?.to_owned(), value);
        }
        Ok(())
    }

    fn fill(&self, node: &Node<'_>) -> Result<String> {
        let text = node.text()?;
        if let Some(missing) = ARGUMENT
            .captures_iter(text)
            .find(|found| !self.0.contains_key(&found[1]))
        {
            return node.refuse(format!(
                "the argument {} has no value; give it one",
                &missing[1]
            ));
        }
        Ok(ARGUMENT
            .replace_all(text, |found: &Captures<'_>| &self.0[&found[1]])
            .into_owned())
    }

    fn fill_all(&self, node: &Node<'_>) -> Result<Value> {
        match node.value {
            Value::String(_) => Ok(self.fill(node)?.into()),
            Value::Array(_) => node
                .items()?
                .iter()
                .map(|item| self.fill_all(item))
                .collect(),
            Value::Object(_) => {
                let entries = node.entries()?.into_iter();
                entries
                    .map(|(key, child)| Ok((key.to_owned(), self.fill_all(&child)?)))
                    .collect()
            }
            scalar => Ok(scalar.clone()),
        }
    }
}

/// Reads `metadata.labels['key']`, or the same of the annotations.
fn entry_at(rollout: &Value, path: &str) -> Option<String> {
    let (map, key) = path
        .strip_prefix("metadata.")?
        .strip_suffix("']")?
        .split_once("['")?;
    Some(rollout["metadata"][map].get(key)?.text().to_owned())
}
