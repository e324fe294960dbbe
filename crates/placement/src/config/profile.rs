//! Builds a profile from its configuration, merging the lists of plugins by kube-scheduler's rules.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use windlass_api::{
    decode::{FieldError, suggest},
    json::Lenient,
};

use crate::{
    plugin::{KubeletRule, Plugin},
    plugins::Registration,
    profile::{Enabled, Point, Profile, Provided},
};

const DEFAULT_NAME: &str = "windlass";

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

/// A plugin in one of a profile's lists.
#[derive(Clone, Copy)]
struct Listed {
    plugin: &'static Registration,
    weight: i64,
}

/// The plugins that have been built, by name. All extension points share one instance.
type Instances = BTreeMap<&'static str, Arc<dyn Plugin>>;

/// Every plugin that a file may name.
pub(super) type Registry = [&'static Registration];

fn registration(
    registry: &Registry,
    name: &str,
    field: &str,
) -> Result<&'static Registration, FieldError> {
    if let Some(plugin) = registry.iter().find(|plugin| plugin.name == name) {
        return Ok(plugin);
    }

    let advice = suggest(name, registry.iter().map(|plugin| plugin.name));
    Err(FieldError::new(
        field,
        format!("unknown plugin {name:?}; {advice}"),
    ))
}

impl Set {
    fn disables(&self, name: &str) -> bool {
        self.disabled
            .iter()
            .any(|choice| choice.name == name || choice.name == "*")
    }

    fn resolve(&self, registry: &Registry, point: Point) -> Result<Vec<Listed>, FieldError> {
        let mut listed: Vec<Listed> = Vec::new();
        for (index, Choice { name, weight }) in self.enabled.iter().enumerate() {
            let field = format!("{}.enabled[{index}]", point.field());
            let plugin = registration(registry, name, &field)?;
            if point != Point::Every && !plugin.points.contains(&point) {
                let advice = format!("{name} has no such extension point; remove it");
                return Err(FieldError::new(field, advice));
            }
            if find(&listed, plugin).is_some() {
                return Err(FieldError::new(
                    field,
                    format!("{name} is listed twice; remove one"),
                ));
            }

            let weight = match *weight {
                0 if plugin.is_default => 1,
                0 => plugin.weight,
                given => given.into(),
            };
            listed.push(Listed { plugin, weight });
        }
        Ok(listed)
    }
}

fn find(list: &[Listed], plugin: &Registration) -> Option<Listed> {
    list.iter()
        .find(|listed| listed.plugin.name == plugin.name)
        .copied()
}

/// The name of the first default plugin that has this point.
fn default_at(registry: &Registry, point: Point) -> &'static str {
    let mut defaults = registry.iter().filter(|plugin| plugin.is_default);
    defaults
        .find(|plugin| plugin.points.contains(&point))
        .map_or("a plugin", |plugin| plugin.name)
}

fn kubelet_rules(registry: &Registry) -> Vec<Provided<KubeletRule>> {
    registry
        .iter()
        .filter_map(|plugin| {
            Some(Provided {
                plugin: plugin.name,
                value: plugin.kubelet_rule?,
            })
        })
        .collect()
}

/// A plugin that has no instance yet is built with its default arguments.
fn enable(listed: Listed, instances: &mut Instances) -> Result<Enabled, FieldError> {
    let name = listed.plugin.name;
    let plugin = match instances.get(name) {
        Some(instance) => Arc::clone(instance),
        None => (listed.plugin.build)(&json!({}))
            .map_err(|error| error.under(&format!("pluginConfig[{name}].args")))?,
    };

    instances.insert(name, Arc::clone(&plugin));
    Ok(Enabled {
        name,
        plugin,
        weight: listed.weight,
    })
}

impl Spec {
    pub fn build(&self, registry: &Registry) -> Result<Profile, FieldError> {
        let name = self.name()?;
        let multi_point = self.multi_point(registry)?;
        let mut instances = self.configured(registry)?;
        self.check_points(registry, &multi_point)?;
        self.check_arguments_are_used(registry, &instances)?;

        let mut enabled_at = |point| -> Result<Vec<Enabled>, FieldError> {
            let list = self.at(registry, point, &multi_point)?;
            list.into_iter()
                .map(|listed| enable(listed, &mut instances))
                .collect()
        };
        let mut profile = Profile {
            name: name.into(),
            filters: enabled_at(Point::Filter)?,
            post_filters: enabled_at(Point::PostFilter)?,
            scores: enabled_at(Point::Score)?,
            reserves: enabled_at(Point::Reserve)?,
            permits: enabled_at(Point::Permit)?,
            pre_binds: enabled_at(Point::PreBind)?,
            binds: enabled_at(Point::Bind)?,
            custom_steps: None,
            kubelet_rules: kubelet_rules(registry),
            gate_plugin: default_at(registry, Point::PreEnqueue),
            bind_plugin: default_at(registry, Point::Bind),
        };
        profile.custom_steps = profile.gather_custom_steps();
        Ok(profile)
    }

    /// Any name may be disabled, since files outlive plugins. An unknown one may still be a slip.
    pub fn unknown_disabled(&self, registry: &Registry) -> Vec<FieldError> {
        let mut warnings = Vec::new();
        for (point, set) in &self.plugins {
            for (index, Choice { name, .. }) in set.disabled.iter().enumerate() {
                if name == "*" || registry.iter().any(|plugin| plugin.name == name) {
                    continue;
                }

                let advice = suggest(name, registry.iter().map(|plugin| plugin.name));
                warnings.push(FieldError::new(
                    format!("{}.disabled[{index}]", point.field()),
                    format!("unknown plugin {name:?}, so this has no effect; {advice}"),
                ));
            }
        }
        warnings
    }

    fn name(&self) -> Result<&str, FieldError> {
        let name = self.scheduler_name.as_deref().unwrap_or(DEFAULT_NAME);
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._/".contains(&byte);
        if name.is_empty() || !name.bytes().all(is_allowed) {
            let advice = "give a name of letters, digits, '-', '.', '_' and '/'";
            return Err(FieldError::new("schedulerName", advice));
        }
        Ok(name)
    }

    /// The default plugins that are not disabled, in their order, and then the added ones.
    fn multi_point(&self, registry: &Registry) -> Result<Vec<Listed>, FieldError> {
        let none = Set::default();
        let set = self.plugins.get(&Point::Every).unwrap_or(&none);
        let chosen = set.resolve(registry, Point::Every)?;

        let mut merged = Vec::new();
        for &plugin in registry {
            if plugin.is_default && !set.disables(plugin.name) {
                let default = Listed {
                    plugin,
                    weight: plugin.weight,
                };
                merged.push(find(&chosen, plugin).unwrap_or(default));
            }
        }
        for listed in chosen {
            if find(&merged, listed.plugin).is_none() {
                merged.push(listed);
            }
        }
        Ok(merged)
    }

    /// The plugins at one point. Those of `multi_point` that it names again come first, then the
    /// rest of `multi_point`, and then those that it adds.
    fn at(
        &self,
        registry: &Registry,
        point: Point,
        multi_point: &[Listed],
    ) -> Result<Vec<Listed>, FieldError> {
        let none = Set::default();
        let set = self.plugins.get(&point).unwrap_or(&none);
        let chosen = set.resolve(registry, point)?;

        let mut inherited = multi_point.to_vec();
        inherited.retain(|Listed { plugin, .. }| {
            plugin.points.contains(&point) && !set.disables(plugin.name)
        });
        let (repeated, added): (Vec<_>, Vec<_>) = chosen
            .iter()
            .partition(|listed| find(&inherited, listed.plugin).is_some());
        inherited.retain(|listed| find(&chosen, listed.plugin).is_none());

        Ok([repeated, inherited, added].concat())
    }

    /// Builds the plugins that `pluginConfig` gives arguments.
    fn configured(&self, registry: &Registry) -> Result<Instances, FieldError> {
        let mut instances = Instances::new();
        for (index, Arguments { name, args }) in self.plugin_config.iter().enumerate() {
            let field = format!("pluginConfig[{index}]");
            let plugin = registration(registry, name, &format!("{field}.name"))?;

            let mut args = if args.is_null() {
                json!({})
            } else {
                args.clone()
            };
            args.unset("apiVersion");
            args.unset("kind");
            let instance =
                (plugin.build)(&args).map_err(|error| error.under(&format!("{field}.args")))?;

            if instances.insert(plugin.name, instance).is_some() {
                let advice = format!("{name} is configured twice; merge the two");
                return Err(FieldError::new(field, advice));
            }
        }
        Ok(instances)
    }

    /// Checks the lists even of the points at which we run no plugin, as kube-scheduler would.
    fn check_points(&self, registry: &Registry, multi_point: &[Listed]) -> Result<(), FieldError> {
        for (point, set) in &self.plugins {
            set.resolve(registry, *point)?;
        }

        for point in [Point::QueueSort, Point::Bind] {
            if self.at(registry, point, multi_point)?.is_empty() {
                let stock = default_at(registry, point);
                let advice = format!("no plugin is left; enable {stock}");
                return Err(FieldError::new(point.field(), advice));
            }
        }
        Ok(())
    }

    /// Arguments that have no effect would leave a step, such as approval, silently undone.
    fn check_arguments_are_used(
        &self,
        registry: &Registry,
        configured: &Instances,
    ) -> Result<(), FieldError> {
        for &name in configured.keys() {
            let is_optional = registry
                .iter()
                .any(|plugin| plugin.name == name && !plugin.is_default);
            let mut enabled = self.plugins.values().flat_map(|set| &set.enabled);

            if is_optional && !enabled.any(|choice| choice.name == name) {
                let advice = format!("{name} has arguments and is not enabled; add it here");
                return Err(FieldError::new("plugins.multiPoint.enabled", advice));
            }
        }
        Ok(())
    }
}
