//! The names that a rule's expressions may begin with.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use super::{
    Translated,
    term::{Shape, Term},
};
use crate::{
    cel::{self, Cel, Variables, literal},
    constraints::request_field,
    kinds::Kinds,
};

#[derive(Clone)]
pub(crate) struct Scope<'a> {
    pub kinds: &'a Kinds,
    pub variables: Rc<Variables>,
    /// The resources that the rule looks up.
    pub lookups: Rc<RefCell<BTreeSet<String>>>,
    shape: Shape<'a>,
    /// What `request.object` stands for, which in a DELETE is the old object.
    pub subject: Cel,
    /// Whether every object that the rule matches is a pod.
    pub is_for_pods: bool,
    /// The operation, if the rule is for only one.
    pub operation: Option<&'a str>,
    /// A name that is not bound is a field of this.
    pub fallback: Option<Term<'a>>,
    /// A later one hides an earlier one.
    bindings: Vec<(String, Term<'a>)>,
    /// How many `foreach` loops enclose it.
    pub depth: usize,
}

impl<'a> Scope<'a> {
    pub fn new(kinds: &'a Kinds, shape: Shape<'a>, is_for_pods: bool) -> Self {
        Self {
            kinds,
            variables: Rc::default(),
            lookups: Rc::default(),
            shape,
            subject: cel::name("object"),
            is_for_pods,
            operation: None,
            fallback: None,
            bindings: Vec::new(),
            depth: 0,
        }
    }

    pub fn object(&self) -> Term<'a> {
        Term::new(self.subject.clone(), self.shape.clone())
    }

    pub fn bind(&mut self, name: &str, term: Term<'a>) {
        self.bindings.push((name.to_owned(), term));
    }

    /// The scope inside a `foreach`.
    pub fn within(&self, element: Term<'a>, index: Option<&Cel>) -> Self {
        let mut inner = self.clone();
        for suffix in [String::new(), self.depth.to_string()] {
            inner.bind(&format!("element{suffix}"), element.clone());
            if let Some(index) = index {
                let index = Term::new(index.clone(), Shape::Number);
                inner.bind(&format!("elementIndex{suffix}"), index);
            }
        }
        inner.depth += 1;
        inner
    }

    pub fn find(&self, name: &str) -> Translated<Term<'a>> {
        if let Some((_, term)) = self.bindings.iter().rfind(|(bound, _)| bound == name) {
            return Ok(term.clone());
        }

        if let Some(fallback) = &self.fallback {
            return Ok(fallback.field(name));
        }

        let account = |field| {
            let user = cel::name("request")
                .optional_field("userInfo")
                .optional_field("username");
            let account = cel::call(
                "parseServiceAccount",
                [user.method("orValue", [literal("")])],
            );
            Term::new(account.field(field), Shape::Word)
        };
        match name {
            // People write "" for an empty string, and JMESPath reads it as a key that nothing has.
            "" => Ok(Term::constant(serde_json::Value::Null)),
            "request" => Ok(Term::new(cel::name("request"), Shape::Request)),
            "serviceAccountName" => Ok(account("Name")),
            "serviceAccountNamespace" => Ok(account("Namespace")),
            "images" if self.is_for_pods => {
                Ok(Term::new(self.subject.field("spec"), Shape::Images))
            }
            "images" => {
                Err("images is known only in a rule on pods alone; split the rule".to_owned())
            }
            _ => Err(format!(
                "{name:?} is not known here; declare it in the context, or write the rule in CEL"
            )),
        }
    }

    pub fn request_field(&self, key: &str) -> Translated<Term<'a>> {
        let request = Term::new(cel::name("request"), Shape::Map(Vec::new()));
        match key {
            "object" => Ok(self.object()),
            "oldObject" => {
                let old = Term::new(cel::name("oldObject"), self.shape.clone());
                let exists = old.value.binary("!=", literal(serde_json::Value::Null));
                Ok(old.only_if(exists))
            }
            "operation" => {
                let operation = self
                    .operation
                    .map_or_else(|| request.value.field(key), literal);
                Ok(Term::new(operation, Shape::Word))
            }
            "name" | "namespace" | "subResource" => Ok(Term::new(request_field(key), Shape::Word)),
            "roles" | "clusterRoles" => Err(format!(
                "request.{key} is not known to Windlass; ask the authorizer in a CEL rule"
            )),
            _ => Ok(request.field(key)),
        }
    }
}
