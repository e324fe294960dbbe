//! One of a template's `resources`, and what it is in each namespace. Pure.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::{decode::FieldError, json::Lenient};

use super::{
    object::{Address, Wanted, position_of},
    params::{Param, Params, ValueError},
};

/// Kubernetes' own users and groups, such as `system:unauthenticated`, begin with this.
const SYSTEM: &str = "system:";

#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error(transparent)]
    Value(#[from] ValueError),
    #[error("a value makes a subject begin with {SYSTEM:?}; change it, or write that subject out")]
    SystemSubject,
}

pub struct Resource<'a> {
    written: &'a Value,
    kind: usize,
    params: &'a Params,
    used: Vec<&'a Param>,
    /// The template's metadata.
    owner: &'a Value,
    /// An object that uses no parameter is made once, for all namespaces.
    constant: Option<Arc<Wanted>>,
}

impl<'a> Resource<'a> {
    pub fn compile(
        written: &'a Value,
        params: &'a Params,
        owner: &'a Value,
    ) -> Result<Self, FieldError> {
        let kind = match position_of(written["kind"].text()) {
            Some(kind) if written["kind"] != "Secret" => kind,
            _ => {
                let fix = "a template cannot hold this kind; remove it, or use copies for a Secret";
                return Err(FieldError::new("kind", fix));
            }
        };
        let used = params.used_in(written)?;
        check_fixed_fields(written, params)?;

        let mut constant = None;
        if used.is_empty() {
            // This resolves the escapes.
            let mut object = written.clone();
            params.fill(&mut object, &Value::Null);
            constant = Some(Arc::new(Wanted::new(object, owner)));
        }

        Ok(Self {
            written,
            kind,
            params,
            used,
            owner,
            constant,
        })
    }

    pub fn is_role(&self) -> bool {
        self.written["kind"] == "Role"
    }

    /// `namespace` is a namespace's metadata. The address is known even if a value is missing.
    pub fn address(&self, namespace: &Value) -> Address {
        let mut name = self.written["metadata"]["name"].clone();
        self.params.fill(&mut name, namespace);

        Address {
            namespace: namespace["name"].text().to_owned(),
            kind: self.kind,
            name: name.text().to_owned(),
        }
    }

    pub fn render(&self, namespace: &Value) -> Result<Arc<Wanted>, RenderError> {
        if let Some(constant) = &self.constant {
            return Ok(Arc::clone(constant));
        }
        for param in &self.used {
            param.value(namespace)?;
        }

        let mut object = self.written.clone();
        self.params.fill(&mut object, namespace);

        let is_system = |subject: &Value| subject["name"].text().starts_with(SYSTEM);
        let subjects = object["subjects"].items();
        for (subject, written) in subjects.iter().zip(self.written["subjects"].items()) {
            if is_system(subject) && !is_system(written) {
                return Err(RenderError::SystemSubject);
            }
        }
        Ok(Arc::new(Wanted::new(object, self.owner)))
    }
}

/// Whoever labels or names a namespace must not choose what is granted there, nor make us delete an
/// object by changing its name.
fn check_fixed_fields(written: &Value, params: &Params) -> Result<(), FieldError> {
    let refuse_references = |field: &str, node: &Value| {
        if params.used_in(node)?.is_empty() {
            return Ok(());
        }
        let fix = "takes no parameter, since a namespace must not choose it; write it out";
        Err(FieldError::new(field, fix))
    };

    for field in ["apiVersion", "roleRef", "rules"] {
        refuse_references(field, &written[field])?;
    }
    for (index, subject) in written["subjects"].items().iter().enumerate() {
        for field in ["apiGroup", "kind"] {
            refuse_references(&format!("subjects[{index}].{field}"), &subject[field])?;
        }
    }

    let name = &written["metadata"]["name"];
    if written["kind"] == "Role" {
        refuse_references("metadata.name", name)?;
    }
    if !params.used_in(name)?.into_iter().all(Param::is_name) {
        let fix = "takes no label or annotation; use the namespace's name, or write it out";
        return Err(FieldError::new("metadata.name", fix));
    }
    Ok(())
}
