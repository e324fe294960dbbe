//! Reading a configuration in a program that only predicts what the scheduler does.
//!
//! The scheduler may be built with plugins in Rust that such a program lacks. Each gets a stand-in
//! that passes every node, and whoever uses the configuration says so.

use std::{collections::BTreeSet, path::Path};

use serde_json::{Value, json};
use windlass_api::{decode::FieldError, json::Lenient, manifest::Document};

use super::{API_VERSION, Config, ConfigError, ConfigFile, KIND};
use crate::{
    plugins::{REGISTRY, external::Custom},
    profile::Profile,
};

/// A name that is this near to one of our plugins is taken for a slip.
const MAX_TYPOS: usize = 2;

/// The plugins that some profile enables, and that Windlass does not ship.
fn foreign_plugins(file: &Value) -> BTreeSet<&str> {
    let points = file["profiles"]
        .items()
        .iter()
        .flat_map(|profile| profile["plugins"].entries());
    let choices = points.flat_map(|(_, set)| set["enabled"].items().iter());
    let names = choices.filter_map(|choice| choice["name"].as_str());
    names
        .filter(|name| REGISTRY.iter().all(|shipped| shipped.name != *name))
        .collect()
}

fn is_misspelt(name: &str) -> bool {
    let name = name.to_lowercase();
    REGISTRY.iter().any(|shipped| {
        strsim::damerau_levenshtein(&name, &shipped.name.to_lowercase()) <= MAX_TYPOS
    })
}

fn stand_ins(documents: &[Document], is_wanted: impl Fn(&str) -> bool) -> Vec<Custom> {
    let names = documents
        .iter()
        .flat_map(|document| foreign_plugins(&document.object));
    names
        .filter(|name| is_wanted(name))
        .map(Custom::stand_in)
        .collect()
}

impl Config {
    /// The configuration that is installed, whichever plugins it names.
    pub fn simulating(documents: &[Document]) -> Result<Self, FieldError> {
        Self::from_documents(documents, &stand_ins(documents, |_| true))
    }

    /// Reads the installed configuration from its file, whichever plugins it names.
    pub fn simulating_file(path: &Path) -> Result<Self, ConfigError> {
        ConfigFile::open(path)?.read(Self::simulating)
    }

    /// Reads a file that is being tried out, in which a misspelt plugin of ours is an error.
    pub fn simulating_draft(path: &Path) -> Result<Self, ConfigError> {
        ConfigFile::open(path)?.read(|documents| {
            Self::from_documents(documents, &stand_ins(documents, |name| !is_misspelt(name)))
        })
    }

    /// Adds kube-scheduler's default profile, and one with gangs that stands for other schedulers.
    pub fn with_stock_profile(mut self) -> Result<Self, FieldError> {
        let standard = Self::standard()?;
        let gang_plugins = standard.profiles.iter().filter_map(Profile::gangs);
        let disabled = Vec::from_iter(gang_plugins.map(|gangs| json!({"name": gangs.plugin})));
        let no_gangs = json!({"multiPoint": {"disabled": disabled}});

        let stock = Self::from_json(&json!({
            "apiVersion": API_VERSION,
            "kind": KIND,
            "profiles": [
                {"schedulerName": "any-other"},
                {"schedulerName": "default-scheduler", "plugins": no_gangs},
            ],
        }))?;

        if self.profile("default-scheduler").is_none() {
            self.profiles.splice(..0, stock.profiles);
        }
        Ok(self)
    }

    /// One sentence for each profile that has plugins with stand-ins.
    pub fn unsimulated(&self) -> Vec<String> {
        self.profiles
            .iter()
            .filter_map(Profile::unsimulated)
            .collect()
    }
}

impl Profile {
    pub(crate) fn has_unknown_filter(&self) -> bool {
        self.filters
            .iter()
            .any(|enabled| enabled.plugin.is_stand_in())
    }

    pub(crate) fn unsimulated(&self) -> Option<String> {
        let points = [
            &self.filters,
            &self.scores,
            &self.reserves,
            &self.permits,
            &self.pre_binds,
            &self.binds,
        ];
        let absent = points
            .into_iter()
            .flatten()
            .filter(|enabled| enabled.plugin.is_stand_in());
        let names = BTreeSet::from_iter(absent.map(|enabled| enabled.name));
        if names.is_empty() {
            return None;
        }

        Some(format!(
            "cannot simulate {} in the profile {:?}: Windlass ships no such plugin, \
             so it is taken to pass every node",
            Vec::from_iter(names).join(" and "),
            self.name
        ))
    }
}
