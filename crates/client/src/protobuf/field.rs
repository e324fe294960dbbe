//! Declares messages that are read from protobuf and written as JSON.
//!
//! Text is kept as bytes. The API server stores text that is not UTF-8 if a client sends it in
//! protobuf, and one such pod must not end the watch of all.

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

/// Each field has its name, its number in Kubernetes' `generated.proto`, and one of these forms:
/// `text`, `texts`, `labels`, `quantities`, `int32`, `int64`, `bool`, `one Type` or `many Type`.
macro_rules! messages {
    ($($name:ident { $($fields:tt)* })*) => {
        $(messages!(@next $name [] $($fields)*);)*
    };
    (@next $name:ident [$($done:tt)*]) => {
        #[derive(Clone, prost::Message, serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        pub(super) struct $name { $($done)* }
    };
    (@next $name:ident [$($done:tt)*] $(#[$extra:meta])* $field:ident = $tag:tt text, $($rest:tt)*) => {
        messages!(@next $name [$($done)*
            #[prost(bytes = "bytes", tag = $tag)]
            #[serde(skip_serializing_if = "bytes::Bytes::is_empty", serialize_with = "super::field::text")]
            $(#[$extra])* $field: bytes::Bytes,
        ] $($rest)*);
    };
    (@next $name:ident [$($done:tt)*] $field:ident = $tag:tt texts, $($rest:tt)*) => {
        messages!(@next $name [$($done)*
            #[prost(bytes = "bytes", repeated, tag = $tag)]
            #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "super::field::texts")]
            $field: Vec<bytes::Bytes>,
        ] $($rest)*);
    };
    (@next $name:ident [$($done:tt)*] $field:ident = $tag:tt labels, $($rest:tt)*) => {
        messages!(@next $name [$($done)*] #[serde(serialize_with = "super::field::labels")] $field = $tag many Label, $($rest)*);
    };
    (@next $name:ident [$($done:tt)*] $field:ident = $tag:tt quantities, $($rest:tt)*) => {
        messages!(@next $name [$($done)*] #[serde(serialize_with = "super::field::quantities")] $field = $tag many Amount, $($rest)*);
    };
    (@next $name:ident [$($done:tt)*] $field:ident = $tag:tt int32, $($rest:tt)*) => {
        messages!(@optional $name [$($done)*] $field $tag int32 i32, $($rest)*);
    };
    (@next $name:ident [$($done:tt)*] $field:ident = $tag:tt int64, $($rest:tt)*) => {
        messages!(@optional $name [$($done)*] $field $tag int64 i64, $($rest)*);
    };
    (@next $name:ident [$($done:tt)*] $field:ident = $tag:tt bool, $($rest:tt)*) => {
        messages!(@optional $name [$($done)*] $field $tag bool bool, $($rest)*);
    };
    (@next $name:ident [$($done:tt)*] $(#[$extra:meta])* $field:ident = $tag:tt one $type:ident, $($rest:tt)*) => {
        messages!(@next $name [$($done)*
            #[prost(message, optional, boxed, tag = $tag)]
            #[serde(skip_serializing_if = "Option::is_none")]
            $(#[$extra])* $field: Option<Box<$type>>,
        ] $($rest)*);
    };
    (@next $name:ident [$($done:tt)*] $(#[$extra:meta])* $field:ident = $tag:tt many $type:ident, $($rest:tt)*) => {
        messages!(@next $name [$($done)*
            #[prost(message, repeated, tag = $tag)]
            #[serde(skip_serializing_if = "Vec::is_empty")]
            $(#[$extra])* $field: Vec<$type>,
        ] $($rest)*);
    };
    (@optional $name:ident [$($done:tt)*] $field:ident $tag:tt $wire:ident $type:ident, $($rest:tt)*) => {
        messages!(@next $name [$($done)*
            #[prost($wire, optional, tag = $tag)]
            #[serde(skip_serializing_if = "Option::is_none")]
            $field: Option<$type>,
        ] $($rest)*);
    };
}

pub(super) use messages;

/// A message of which only the presence matters.
#[derive(Clone, prost::Message, Serialize)]
pub(super) struct Present {}

/// An entry of a map of text.
#[derive(Clone, prost::Message)]
pub(super) struct Label {
    #[prost(bytes = "bytes", tag = 1)]
    key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    value: Bytes,
}

/// An entry of a map of quantities.
#[derive(Clone, prost::Message)]
pub(super) struct Amount {
    #[prost(bytes = "bytes", tag = 1)]
    resource: Bytes,
    #[prost(message, required, tag = 2)]
    quantity: Quantity,
}

#[derive(Clone, prost::Message)]
struct Quantity {
    #[prost(bytes = "bytes", tag = 1)]
    text: Bytes,
}

/// A time that is not set is an empty message, which is null in JSON.
#[derive(Clone, prost::Message)]
pub(super) struct Time {
    #[prost(int64, optional, tag = 1)]
    seconds: Option<i64>,
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let time = self
            .seconds
            .and_then(|seconds| Timestamp::from_second(seconds).ok());
        time.serialize(serializer)
    }
}

struct Text<'a>(&'a [u8]);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&String::from_utf8_lossy(self.0))
    }
}

pub(super) fn text<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    Text(bytes).serialize(serializer)
}

pub(super) fn texts<S: Serializer>(list: &[Bytes], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(list.iter().map(|bytes| Text(bytes)))
}

pub(super) fn labels<S: Serializer>(list: &[Label], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(
        list.iter()
            .map(|label| (Text(&label.key), Text(&label.value))),
    )
}

pub(super) fn quantities<S: Serializer>(list: &[Amount], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(
        list.iter()
            .map(|amount| (Text(&amount.resource), Text(&amount.quantity.text))),
    )
}
