//! A watched object that may fail to parse without failing the whole watch.

use std::{borrow::Cow, fmt, sync::Arc};

use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use windlass_api::key::Key;

use super::{Unparsed, Watchable};

/// An object read through the view `T`, which may have failed, with the identity that kube needs.
#[derive(Clone)]
pub struct Viewed<T> {
    /// The subscribers of a shared watch share these two.
    meta: Arc<ObjectMeta>,
    key: Key,
    pub view: Result<T, Arc<serde_json::Error>>,
}

impl<T> fmt::Debug for Viewed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key())
    }
}

impl<T> Viewed<T> {
    pub fn key(&self) -> Key {
        self.key.clone()
    }
}

impl Viewed<Unparsed> {
    /// The same object, read through the view `T`.
    pub(super) fn read_as<T: Watchable>(&self) -> Viewed<T> {
        let view = match &self.view {
            Ok(Unparsed(raw)) => T::read(raw).map_err(Arc::new),
            Err(error) => Err(Arc::clone(error)),
        };
        Viewed {
            meta: Arc::clone(&self.meta),
            key: self.key(),
            view,
        }
    }
}

impl<'de, T: Watchable> Deserialize<'de> for Viewed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Identity,
        }

        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            name: Option<String>,
            namespace: Option<String>,
            uid: Option<String>,
            resource_version: Option<String>,
        }

        let raw = <&RawValue>::deserialize(deserializer)?;
        let head: Head = serde_json::from_str(raw.get()).map_err(serde::de::Error::custom)?;
        let Identity {
            name,
            namespace,
            uid,
            resource_version,
        } = head.metadata;

        let own_name = name.as_deref().unwrap_or_default();
        let key = match &namespace {
            Some(namespace) => format!("{namespace}/{own_name}").into(),
            None => own_name.into(),
        };

        Ok(Self {
            key,
            meta: Arc::new(ObjectMeta {
                name,
                namespace,
                uid,
                resource_version,
                ..ObjectMeta::default()
            }),
            view: T::read(raw).map_err(Arc::new),
        })
    }
}

impl<T> Resource for Viewed<T> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        Arc::make_mut(&mut self.meta)
    }
}
