//! The selectors of Dynamic Resource Allocation, which read one `device`.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use windlass_api::quantity::Quantity;

use crate::{
    compile::{CompileError, Environment},
    eval::Activation,
    meter::{Error, failure},
    program::Program,
    value::{Entries, Key, Map, Opaque, Text, Val},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    Text(Arc<str>),
    Version(Arc<str>),
}

/// A name without a domain belongs to the driver's.
pub struct DeviceFacts<'a> {
    pub driver: &'a str,
    pub allows_multiple_allocations: bool,
    pub attributes: Vec<(&'a str, &'a Attribute)>,
    pub capacity: Vec<(&'a str, Quantity)>,
}

pub struct DeviceSelector {
    environment: Environment,
    program: Program,
}

impl DeviceSelector {
    pub fn compile(source: &str) -> Result<Self, CompileError> {
        let environment = Environment::new(&["device"]);
        let program = environment.compile(source)?;
        Ok(Self {
            environment,
            program,
        })
    }

    /// What the evaluation costs is taken off `budget`.
    pub fn matches(&self, device: &DeviceFacts<'_>, budget: &mut u64) -> Result<bool, Error> {
        let mut activation = Activation::of_built(&self.environment, device.to_val());
        let value = activation.eval_within(&self.program, budget)?;

        let not_a_bool = || failure(format_args!("gives a {}, not a bool", value.type_name()));
        value.as_bool().ok_or_else(not_a_bool)
    }
}

impl<'a> DeviceFacts<'a> {
    fn to_val(&self) -> Val<'a> {
        let attributes = self.attributes.iter();
        let capacity = self.capacity.iter();

        let fields = [
            ("driver", self.driver.into()),
            (
                "allowMultipleAllocations",
                self.allows_multiple_allocations.into(),
            ),
            (
                "attributes",
                self.by_domain(attributes.map(|(name, value)| (*name, value.to_val()))),
            ),
            (
                "capacity",
                self.by_domain(
                    capacity.map(|(name, amount)| (*name, Opaque::Quantity(*amount).into())),
                ),
            ),
        ];
        Entries::from_iter(fields.map(|(name, value)| (key(name), value))).into()
    }

    fn by_domain(&self, values: impl Iterator<Item = (&'a str, Val<'a>)>) -> Val<'a> {
        let mut domains = BTreeMap::<_, Entries<'a>>::new();
        for (qualified, value) in values {
            let (domain, name) = qualified
                .split_once('/')
                .unwrap_or((self.driver, qualified));
            domains
                .entry(key(domain))
                .or_default()
                .insert(key(name), value);
        }

        let domains = domains
            .into_iter()
            .map(|(domain, names)| (domain, names.into()));
        Val::Map(Map::OfMaps(Rc::new(domains.collect())))
    }
}

impl Attribute {
    fn to_val(&self) -> Val<'_> {
        match self {
            Self::Int(number) => Val::Int(*number),
            Self::Bool(flag) => Val::Bool(*flag),
            Self::Text(text) => Val::from(&**text),
            Self::Version(text) => match text.parse::<semver::Version>() {
                // Build metadata has no say in the order of versions.
                Ok(version) => Opaque::Semver(semver::Version {
                    build: semver::BuildMetadata::EMPTY,
                    ..version
                })
                .into(),
                Err(_) => Val::from(&**text),
            },
        }
    }
}

fn key(text: &str) -> Key<'_> {
    Key::Text(Text::Borrowed(text))
}
