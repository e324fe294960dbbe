//! What surrounds every object, and its metadata.

use bytes::Bytes;

use super::field::{Label, Time, messages};

#[derive(prost::Message)]
pub(super) struct Envelope {
    #[prost(message, optional, tag = 1)]
    pub type_meta: Option<TypeMeta>,
    #[prost(bytes = "bytes", tag = 2)]
    pub raw: Bytes,
}

impl Envelope {
    pub fn is_status(&self) -> bool {
        self.type_meta
            .as_ref()
            .is_some_and(|types| types.kind == "Status")
    }
}

#[derive(prost::Message)]
pub(super) struct TypeMeta {
    #[prost(string, tag = 1)]
    pub api_version: String,
    #[prost(string, tag = 2)]
    pub kind: String,
}

#[derive(prost::Message)]
pub(super) struct List {
    #[prost(message, optional, tag = 1)]
    pub metadata: Option<ListMeta>,
    /// The items are decoded one at a time.
    #[prost(bytes = "bytes", repeated, tag = 2)]
    pub items: Vec<Bytes>,
}

#[derive(prost::Message)]
pub(super) struct WatchEvent {
    #[prost(string, tag = 1)]
    pub r#type: String,
    #[prost(message, optional, tag = 2)]
    pub object: Option<RawExtension>,
}

#[derive(prost::Message)]
pub(super) struct RawExtension {
    #[prost(bytes = "bytes", tag = 1)]
    pub raw: Bytes,
}

messages! {
    ListMeta {
        resource_version = 2 text,
        r#continue = 3 text,
    }

    Status {
        status = 2 text,
        message = 3 text,
        reason = 4 text,
        code = 6 int32,
    }

    ObjectMeta {
        name = 1 text,
        namespace = 3 text,
        uid = 5 text,
        resource_version = 6 text,
        creation_timestamp = 8 one Time,
        deletion_timestamp = 9 one Time,
        labels = 11 labels,
        annotations = 12 labels,
        owner_references = 13 many OwnerReference,
    }

    OwnerReference {
        kind = 1 text,
        name = 3 text,
        uid = 4 text,
        api_version = 5 text,
        controller = 6 bool,
    }
}
