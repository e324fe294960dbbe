//! CEL values. Those that come from JSON borrow it.

use std::{cmp::Ordering, collections::BTreeMap, net::IpAddr, ops::Deref, rc::Rc};

use ipnet::IpNet;
use jiff::civil::DateTime;
use serde_json::{Number, Value};
use windlass_api::quantity::Quantity;

use crate::{
    host::{AccessCheck, AccessDecision},
    lookup::{Entry, Kept},
    meter::{Result, no_overload},
    url::Url,
};

#[derive(Clone, Debug)]
pub enum Val<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Text(Text<'a>),
    Bytes(Rc<[u8]>),
    List(List<'a>),
    Map(Map<'a>),
    Optional(Option<Rc<Val<'a>>>),
    /// A duration is counted in nanoseconds.
    Duration(i64),
    /// The time is in UTC. It is not a `jiff::Timestamp`, whose range ends a day before CEL's.
    Timestamp(DateTime),
    Type(&'static str),
    Opaque(Rc<Opaque>),
}

/// The types that the Kubernetes library adds.
#[derive(Debug, PartialEq)]
pub enum Opaque {
    Quantity(Quantity),
    Url(Url),
    Ip(IpAddr),
    Cidr(IpNet),
    Semver(semver::Version),
    Format(&'static str),
    /// This holds a valid reference.
    Image(String),
    Check(Box<AccessCheck>),
    Decision(AccessDecision),
}

#[derive(Clone, Debug)]
pub enum Text<'a> {
    Borrowed(&'a str),
    Shared(Rc<str>),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Shared(text) => text,
        }
    }
}

impl PartialEq for Text<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Text<'_> {}

impl PartialOrd for Text<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Text<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

#[derive(Clone, Debug)]
pub enum List<'a> {
    Json(&'a [Value]),
    Built(Rc<Vec<Val<'a>>>),
    Kept(&'a [Kept]),
    /// The items that `resource.List` returns.
    Objects(&'a [Entry]),
}

impl<'a> List<'a> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Json(items) => items.len(),
            Self::Built(items) => items.len(),
            Self::Kept(items) => items.len(),
            Self::Objects(entries) => entries.len(),
        }
    }

    pub(crate) fn get(&self, index: usize) -> Option<Val<'a>> {
        match self {
            Self::Json(items) => items.get(index).map(Val::from),
            Self::Built(items) => items.get(index).cloned(),
            Self::Kept(items) => items.get(index).map(Val::from),
            Self::Objects(entries) => entries.get(index).map(|entry| entry.body().into()),
        }
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = Val<'a>> {
        (0..self.len()).filter_map(|index| self.get(index))
    }
}

/// A map's key. Signed and unsigned integers of one value are one key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key<'a> {
    Bool(bool),
    Integer(i128),
    Text(Text<'a>),
}

impl<'a> Key<'a> {
    fn to_val(&self) -> Val<'a> {
        match self {
            Self::Bool(flag) => Val::Bool(*flag),
            Self::Integer(number) => match i64::try_from(*number) {
                Ok(signed) => Val::Int(signed),
                Err(_) => Val::Uint(*number as u64),
            },
            Self::Text(text) => Val::Text(text.clone()),
        }
    }
}

pub(crate) type Entries<'a> = BTreeMap<Key<'a>, Val<'a>>;

#[derive(Clone, Debug)]
pub enum Map<'a> {
    Json(&'a serde_json::Map<String, Value>),
    Built(Rc<Entries<'a>>),
    /// Selecting a key that it lacks gives an empty map.
    OfMaps(Rc<Entries<'a>>),
    Kept(&'a [(Box<str>, Kept)]),
}

impl<'a> Map<'a> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Json(map) => map.len(),
            Self::Built(map) | Self::OfMaps(map) => map.len(),
            Self::Kept(entries) => entries.len(),
        }
    }

    pub(crate) fn get(&self, key: &Val<'a>) -> Option<Val<'a>> {
        match self {
            Self::Json(map) => map.get(key.as_str()?).map(Val::from),
            Self::Built(map) | Self::OfMaps(map) => map.get(&key.key().ok()?).cloned(),
            Self::Kept(entries) => {
                let key = key.as_str()?;
                let index = entries
                    .binary_search_by(|(name, _)| (**name).cmp(key))
                    .ok()?;
                Some((&entries[index].1).into())
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Val<'a>, Val<'a>)> {
        // All but one are empty. Chaining them gives one iterator type with no allocation.
        let (json, built, kept) = match self {
            Self::Json(map) => (Some(*map), None, None),
            Self::Built(map) | Self::OfMaps(map) => (None, Some(&**map), None),
            Self::Kept(entries) => (None, None, Some(*entries)),
        };

        let json = json
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.as_str().into(), value.into()));
        let built = built
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.to_val(), value.clone()));
        let kept = kept
            .into_iter()
            .flatten()
            .map(|(key, value)| ((&**key).into(), value.into()));
        json.chain(built).chain(kept)
    }
}

impl<'a> Val<'a> {
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = self {
            Some(*flag)
        } else {
            None
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self {
            Some(text)
        } else {
            None
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Text(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::Timestamp(_) => "google.protobuf.Timestamp",
            Self::Type(_) => "type",
            Self::Opaque(opaque) => match **opaque {
                Opaque::Quantity(_) => "kubernetes.Quantity",
                Opaque::Url(_) => "kubernetes.URL",
                Opaque::Ip(_) => "net.IP",
                Opaque::Cidr(_) => "net.CIDR",
                Opaque::Semver(_) => "kubernetes.Semver",
                Opaque::Format(_) => "kubernetes.NamedFormat",
                Opaque::Image(_) => "kubernetes.Image",
                Opaque::Check(_) => "kubernetes.authorization.Check",
                Opaque::Decision(_) => "kubernetes.authorization.Decision",
            },
        }
    }

    pub(crate) fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Rc::new))
    }

    pub(crate) fn text(&self) -> Result<&str> {
        self.as_str().map_or_else(no_overload, Ok)
    }

    pub(crate) fn int(&self) -> Result<i64> {
        if let Self::Int(number) = self {
            Ok(*number)
        } else {
            no_overload()
        }
    }

    pub(crate) fn bool(&self) -> Result<bool> {
        self.as_bool().map_or_else(no_overload, Ok)
    }

    pub(crate) fn list(&self) -> Result<&List<'a>> {
        if let Self::List(list) = self {
            Ok(list)
        } else {
            no_overload()
        }
    }

    pub(crate) fn opaque(&self) -> Result<&Opaque> {
        if let Self::Opaque(opaque) = self {
            Ok(opaque)
        } else {
            no_overload()
        }
    }

    /// Returns what an optional holds, and fails for a value of any other type.
    pub(crate) fn inner(&self) -> Result<Option<Self>> {
        if let Self::Optional(inner) = self {
            Ok(inner.as_deref().cloned())
        } else {
            no_overload()
        }
    }

    pub(crate) fn key(&self) -> Result<Key<'a>> {
        Ok(match self {
            Self::Bool(flag) => Key::Bool(*flag),
            Self::Int(number) => Key::Integer((*number).into()),
            Self::Uint(number) => Key::Integer((*number).into()),
            Self::Double(number) if number.fract() == 0.0 => Key::Integer(*number as i128),
            Self::Text(text) => Key::Text(text.clone()),
            _ => return no_overload(),
        })
    }

    /// What it costs to go over the value once, not counting what its items hold.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Text(text) => text.len() / 10,
            Self::Bytes(bytes) => bytes.len() / 10,
            Self::List(list) => list.len(),
            Self::Map(map) => map.len(),
            _ => 0,
        }
    }
}

impl<'a> From<&'a Value> for Val<'a> {
    #[inline]
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Number(number) => number.into(),
            Value::String(text) => Self::Text(Text::Borrowed(text)),
            Value::Array(items) => Self::List(List::Json(items)),
            Value::Object(map) => Self::Map(Map::Json(map)),
        }
    }
}

impl<'a> From<&'a Kept> for Val<'a> {
    fn from(value: &'a Kept) -> Self {
        match value {
            Kept::Null => Self::Null,
            Kept::Bool(flag) => Self::Bool(*flag),
            Kept::Number(number) => number.into(),
            Kept::Text(text) => Self::Text(Text::Borrowed(text)),
            Kept::List(items) => Self::List(List::Kept(items)),
            Kept::Map(entries) => Self::Map(Map::Kept(entries)),
        }
    }
}

impl From<&Number> for Val<'_> {
    #[inline]
    fn from(number: &Number) -> Self {
        match number.as_i64() {
            Some(integer) => Self::Int(integer),
            None => Self::Double(number.as_f64().unwrap_or(f64::NAN)),
        }
    }
}

impl<'a> From<&'a str> for Val<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(Text::Borrowed(text))
    }
}

impl From<String> for Val<'_> {
    fn from(text: String) -> Self {
        Self::Text(Text::Shared(text.into()))
    }
}

impl From<bool> for Val<'_> {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<i64> for Val<'_> {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<Opaque> for Val<'_> {
    fn from(opaque: Opaque) -> Self {
        Self::Opaque(Rc::new(opaque))
    }
}

impl<'a> From<Entries<'a>> for Val<'a> {
    fn from(entries: Entries<'a>) -> Self {
        Self::Map(Map::Built(Rc::new(entries)))
    }
}

impl<'a, T: Into<Val<'a>>> FromIterator<T> for Val<'a> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let items = items.into_iter().map(Into::into).collect();
        Self::List(List::Built(Rc::new(items)))
    }
}
