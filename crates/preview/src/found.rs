//! An object together with where it came from, so that an error can name a file and a line.

use std::{fmt, sync::Arc};

use serde::Serialize;
use serde_json::Value;
use windlass_api::{
    decode::FieldError,
    json::{Lenient, drop_nulls},
    manifest::Document,
    origin::Origin,
    packed::{Packed, Packer},
};

use crate::Error;

#[derive(Clone)]
struct Written {
    file: Arc<str>,
    origin: Origin,
}

#[derive(Clone)]
pub struct Found {
    pub place: Place,
    /// It is null while the object is packed. Only a [`State`](crate::State) looks into those.
    pub object: Value,
    pub packed: Option<Packed>,
}

/// An object's kind and name, and where it was written, unless it comes from the cluster.
#[derive(Clone)]
pub struct Place {
    label: String,
    written: Option<Written>,
    /// The path that leads to the object, if it is written inside another.
    prefix: String,
    /// The object as it was written, if it had a null.
    with_nulls: Option<Arc<Value>>,
}

#[derive(Clone, Serialize)]
pub struct Location {
    pub file: Arc<str>,
    pub line: u64,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl Place {
    pub fn is_file(&self) -> bool {
        self.written.is_some()
    }

    /// Returns the manifest with its nulls, which in an apply remove fields. It keeps the namespace
    /// that it has gained or lost since it was read.
    pub fn restore_nulls(&self, manifest: &Value) -> Value {
        let Some(written) = &self.with_nulls else {
            return manifest.clone();
        };
        let mut restored = Value::clone(written);
        restored["metadata"].unset("namespace");
        if let Some(namespace) = manifest["metadata"].get("namespace") {
            *restored.slot("metadata").slot("namespace") = namespace.clone();
        }
        restored
    }

    pub fn locate(&self, field: &str) -> Option<Location> {
        let Written { file, origin } = self.written.as_ref()?;
        Some(Location {
            file: Arc::clone(file),
            line: origin.line_of(&format!("{}{field}", self.prefix)),
        })
    }

    fn describe(&self, field: &str) -> String {
        match self.locate(field) {
            Some(location) => format!("{location}: {}", self.label),
            None => format!("the cluster: {}", self.label),
        }
    }

    pub fn fault(&self, error: &FieldError) -> Error {
        Error::Malformed {
            place: self.describe(&error.field),
            error: error.clone(),
        }
    }

    /// An object that is written at `field` of this one.
    pub fn inner(&self, field: &str, object: Value) -> Found {
        Found::new(self.written.clone(), format!("{field}."), object)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(""))
    }
}

impl Found {
    fn new(written: Option<Written>, prefix: String, mut object: Value) -> Self {
        // In a test, null says that a field must be absent.
        let mut with_nulls = None;
        if object["kind"] != "PolicyTest" && has_null(&object) {
            if written.is_some() {
                with_nulls = Some(Arc::new(object.clone()));
            }
            drop_nulls(&mut object);
        }

        let label = format!(
            "{} {:?}",
            object["kind"].text(),
            object["metadata"]["name"].text()
        );
        Self {
            place: Place {
                label,
                written,
                prefix,
                with_nulls,
            },
            object,
            packed: None,
        }
    }

    /// An object that was read from `file`.
    pub fn written(file: Arc<str>, document: Document) -> Self {
        let Document {
            origin,
            object,
            packed,
        } = document;
        Self {
            packed,
            ..Self::new(Some(Written { file, origin }), String::new(), object)
        }
    }

    /// As `live`, but packed if the packer takes it.
    pub fn listed(mut object: Value, packer: &mut Packer) -> Self {
        let packed = packer.pack(&mut object);
        Self {
            packed,
            ..Self::live(object)
        }
    }

    pub fn kind(&self) -> &str {
        match &self.packed {
            Some(packed) => packed.resource.kind,
            None => self.object["kind"].text(),
        }
    }

    /// The object as it would have been found without packing.
    pub(crate) fn unpacked(self) -> Self {
        match self.packed {
            Some(packed) => Self::new(self.place.written, self.place.prefix, packed.unpack()),
            None => self,
        }
    }

    /// An object that was read from the cluster.
    pub fn live(object: Value) -> Self {
        Self::new(None, String::new(), object)
    }
}

fn has_null(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(has_null),
        Value::Array(items) => items.iter().any(has_null),
        scalar => scalar.is_null(),
    }
}
