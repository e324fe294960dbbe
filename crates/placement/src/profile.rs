//! A profile: the plugins that run at each extension point.

use std::{any::Any, sync::Arc};

use serde::Deserialize;

use crate::plugin::Plugin;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Point {
    /// Every point that a plugin has.
    #[serde(rename = "multiPoint")]
    Every,
    PreEnqueue,
    QueueSort,
    PreFilter,
    Filter,
    PostFilter,
    PreScore,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
    PostBind,
    PlacementGenerate,
    PlacementScore,
    PodGroupPostFilter,
}

impl Point {
    /// Its path within a profile of the configuration file.
    pub fn field(self) -> String {
        let name = if self == Self::Every {
            "MultiPoint".to_owned()
        } else {
            format!("{self:?}")
        };
        format!("plugins.{}{}", name[..1].to_lowercase(), &name[1..])
    }
}

pub(crate) struct Enabled {
    pub name: &'static str,
    pub plugin: Arc<dyn Plugin>,
    pub weight: i64,
}

pub(crate) struct Profile {
    pub name: Arc<str>,
    pub filters: Vec<Enabled>,
    pub post_filters: Vec<Enabled>,
    pub scores: Vec<Enabled>,
    pub reserves: Vec<Enabled>,
    pub permits: Vec<Enabled>,
    pub pre_binds: Vec<Enabled>,
    pub binds: Vec<Enabled>,
}

impl Enabled {
    /// The plugin of type `P` in a list.
    pub fn find<P: Plugin>(list: &[Self]) -> Option<&P> {
        list.iter().find_map(Self::downcast)
    }

    pub fn downcast<P: Plugin>(&self) -> Option<&P> {
        (&*self.plugin as &dyn Any).downcast_ref()
    }
}
