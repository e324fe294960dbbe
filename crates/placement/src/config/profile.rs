//! Builds a profile from its configuration, merging the lists of plugins by kube-scheduler's rules.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use windlass_api::{
    decode::{FieldError, suggest},
    json::Lenient,
};

use crate::{
    plugin::Plugin,
    plugins::Registration,
    profile::{Enabled, Point, Profile},
};

const DEFAULT_NAME: &str = "windlass";

/// Plugins that Kubernetes has dropped. Older files still switch them off, which is harmless.
const RETIRED: [&str; 10] = [
    "AzureDiskLimits",
    "CinderLimits",
    "EBSLimits",
    "GCEPDLimits",
    "NodeLabel",
    "NodePreferAvoidPods",
    "NodeResourcesLeastAllocated",
    "NodeResourcesMostAllocated",
    "SelectorSpread",
    "ServiceAffinity",
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Spec {
    scheduler_name: Option<String>,
    plugins: BTreeMap<Point, Set>,
    plugin_config: Vec<Arguments>,
    #[serde(rename = "percentageOfNodesToScore")]
    _percentage: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Set {
    enabled: Vec<Choice>,
    disabled: Vec<Choice>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Choice {
    name: String,
    #[serde(default)]
    weight: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    name: String,
    #[serde(default)]
    args: Value,
}

/// A plugin and its weight.
type Listed = (&'static Registration, i64);

/// Every plugin that a file may name.
pub(super) type Registry = [&'static Registration];

fn registration(
    registry: &Registry,
    name: &str,
    field: &str,
) -> Result<&'static Registration, FieldError> {
    registry
        .iter()
        .copied()
        .find(|own| own.name == name)
        .ok_or_else(|| {
            FieldError::new(
                field,
                format!(
                    "unknown plugin {name:?}; {}",
                    suggest(name, registry.iter().map(|own| own.name))
                ),
            )
        })
}

impl Set {
    fn disables(&self, name: &str) -> bool {
        self.disabled
            .iter()
            .any(|own| own.name == name || own.name == "*")
    }

    fn resolve(&self, registry: &Registry, point: Point) -> Result<Vec<Listed>, FieldError> {
        for (index, own) in self.disabled.iter().enumerate() {
            if own.name != "*" && !RETIRED.contains(&own.name.as_str()) {
                registration(
                    registry,
                    &own.name,
                    &format!("{}.disabled[{index}]", point.field()),
                )?;
            }
        }
        let mut listed: Vec<Listed> = Vec::new();
        for (index, own) in self.enabled.iter().enumerate() {
            let field = format!("{}.enabled[{index}]", point.field());
            let plugin = registration(registry, &own.name, &field)?;
            if point != Point::Every && !plugin.points.contains(&point) {
                return Err(FieldError::new(
                    field,
                    format!("{} has no such extension point; remove it", own.name),
                ));
            }
            if find(&listed, plugin.name).is_some() {
                return Err(FieldError::new(
                    field,
                    format!("{} is listed twice; remove one", own.name),
                ));
            }
            let unweighted = if plugin.is_default { 1 } else { plugin.weight };
            listed.push((
                plugin,
                if own.weight == 0 {
                    unweighted
                } else {
                    own.weight.into()
                },
            ));
        }
        Ok(listed)
    }
}

fn find(list: &[Listed], name: &str) -> Option<Listed> {
    list.iter().find(|(own, _)| own.name == name).copied()
}

impl Spec {
    /// The default plugins that are not disabled, in their order, and then the added ones.
    fn multi_point(&self, registry: &Registry) -> Result<Vec<Listed>, FieldError> {
        let none = Set::default();
        let set = self.plugins.get(&Point::Every).unwrap_or(&none);
        let chosen = set.resolve(registry, Point::Every)?;
        let defaults = registry
            .iter()
            .filter(|own| own.is_default && !set.disables(own.name))
            .map(|own| (*own, own.weight));
        let mut merged: Vec<Listed> = defaults
            .map(|own| find(&chosen, own.0.name).unwrap_or(own))
            .collect();
        let added: Vec<_> = chosen
            .into_iter()
            .filter(|own| find(&merged, own.0.name).is_none())
            .collect();
        merged.extend(added);
        Ok(merged)
    }

    /// Those that the point names again come first, then the rest of `multi`, then those that it adds.
    fn at(
        &self,
        registry: &Registry,
        point: Point,
        multi: &[Listed],
    ) -> Result<Vec<Listed>, FieldError> {
        let none = Set::default();
        let set = self.plugins.get(&point).unwrap_or(&none);
        let chosen = set.resolve(registry, point)?;
        let mut inherited = multi.to_vec();
        inherited.retain(|(own, _)| own.points.contains(&point) && !set.disables(own.name));
        let (again, added): (Vec<_>, Vec<_>) = chosen
            .iter()
            .partition(|own| find(&inherited, own.0.name).is_some());
        inherited.retain(|(own, _)| find(&chosen, own.name).is_none());
        Ok([again, inherited, added].concat())
    }

    fn configured(
        &self,
        registry: &Registry,
    ) -> Result<BTreeMap<&'static str, Arc<dyn Plugin>>, FieldError> {
        let mut built = BTreeMap::new();
        for (index, own) in self.plugin_config.iter().enumerate() {
            let field = format!("pluginConfig[{index}]");
            let plugin = registration(registry, &own.name, &format!("{field}.name"))?;
            let mut args = if own.args.is_null() {
                json!({})
            } else {
                own.args.clone()
            };
            ["apiVersion", "kind"]
                .into_iter()
                .for_each(|key| args.unset(key));
            let instance =
                (plugin.build)(&args).map_err(|error| error.under(&format!("{field}.args")))?;
            if built.insert(plugin.name, instance).is_some() {
                return Err(FieldError::new(
                    field,
                    format!("{} is configured twice; merge the two", own.name),
                ));
            }
        }
        Ok(built)
    }

    pub fn build(&self, registry: &Registry) -> Result<Profile, FieldError> {
        let name = self.scheduler_name.as_deref().unwrap_or(DEFAULT_NAME);
        if name.is_empty()
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-._/".contains(&byte))
        {
            return Err(FieldError::new(
                "schedulerName",
                "give a name of letters, digits, '-' and '.'",
            ));
        }
        let (multi, mut instances) = (self.multi_point(registry)?, self.configured(registry)?);
        for (point, set) in &self.plugins {
            set.resolve(registry, *point)?;
        }
        for (point, stock) in [
            (Point::QueueSort, "PrioritySort"),
            (Point::Bind, "DefaultBinder"),
        ] {
            if self.at(registry, point, &multi)?.is_empty() {
                return Err(FieldError::new(
                    point.field(),
                    format!("no plugin is left; enable {stock}"),
                ));
            }
        }
        // Arguments that have no effect would leave a step, such as approval, silently undone.
        for name in instances.keys().filter(|name| {
            registry
                .iter()
                .any(|own| own.name == **name && !own.is_default)
        }) {
            if self
                .plugins
                .values()
                .flat_map(|set| &set.enabled)
                .all(|own| own.name != *name)
            {
                return Err(FieldError::new(
                    "plugins.multiPoint.enabled",
                    format!("{name} has arguments and is not enabled; add it here"),
                ));
            }
        }
        let mut enable = |(own, weight): Listed| {
            let unconfigured = || {
                (own.build)(&json!({}))
                    .map_err(|error| error.under(&format!("pluginConfig[{}].args", own.name)))
            };
            let plugin = instances
                .get(own.name)
                .cloned()
                .map_or_else(unconfigured, Ok)?;
            instances.insert(own.name, Arc::clone(&plugin));
            Ok(Enabled {
                name: own.name,
                plugin,
                weight,
            })
        };
        let mut list = |point| {
            self.at(registry, point, &multi)?
                .into_iter()
                .map(&mut enable)
                .collect::<Result<Vec<_>, FieldError>>()
        };
        Ok(Profile {
            name: name.into(),
            filters: list(Point::Filter)?,
            post_filters: list(Point::PostFilter)?,
            scores: list(Point::Score)?,
            reserves: list(Point::Reserve)?,
            permits: list(Point::Permit)?,
            pre_binds: list(Point::PreBind)?,
            binds: list(Point::Bind)?,
        })
    }
}
