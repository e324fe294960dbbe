//! A value that a policy reads: its CEL, its type as far as is known, and whether it may be absent.

use std::rc::Rc;

use serde_json::{Value, json};
use windlass_api::openapi::{Form, Type};

use crate::cel::{self, Cel, literal};

#[derive(Clone)]
pub(crate) enum Shape<'a> {
    /// Nothing is known, as in a custom resource whose definition was not given.
    Any,
    /// A string or a number, such as a quantity.
    Scalar,
    Bool,
    Number,
    Text,
    /// A string that can hold no wildcard, such as an operation.
    Word,
    List(Rc<Shape<'a>>),
    /// It has one of these types. With none, nothing is known of its fields.
    Map(Vec<Type<'a>>),
    /// A whole object, of one of these types, with the type of its metadata.
    Object(Vec<Type<'a>>, Option<Type<'a>>),
    /// The result of a lookup, whose `items` have this shape.
    Items(Rc<Shape<'a>>),
    Request,
    /// Kyverno's `images`, whose value is a pod's spec.
    Images,
    /// One list of `images`, whose value is the containers.
    ImagesOf,
    /// One entry of `images`, whose value is the reference.
    Image,
}

impl<'a> Shape<'a> {
    fn of(types: Vec<Type<'a>>) -> Self {
        let Some(form) = types.first().map(|first| first.form()) else {
            return Self::Any;
        };
        match form {
            _ if types.iter().any(|other| other.form() != form) => Self::Any,
            Form::Any => Self::Any,
            Form::Quantity => Self::Scalar,
            Form::Bool => Self::Bool,
            Form::Integer | Form::Number => Self::Number,
            Form::Text => Self::Text,
            Form::Map => Self::Map(types),
            Form::List => Self::of(types.into_iter().map(Type::item).collect()).list(),
        }
    }

    fn of_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::Any,
            Value::Bool(_) => Self::Bool,
            Value::Number(_) => Self::Number,
            Value::String(_) => Self::Text,
            Value::Array(items) => {
                let shapes = items.iter().map(Self::of_value);
                shapes
                    .reduce(|one, other| one.or(&other))
                    .unwrap_or(Self::Any)
                    .list()
            }
            Value::Object(_) => Self::Map(Vec::new()),
        }
    }

    pub fn list(self) -> Self {
        Self::List(Rc::new(self))
    }

    pub fn item(&self) -> Self {
        match self {
            Self::List(item) => Self::clone(item),
            _ => Self::Any,
        }
    }

    pub fn types(&self) -> &[Type<'a>] {
        match self {
            Self::Map(types) | Self::Object(types, _) => types,
            _ => &[],
        }
    }

    pub fn entry(&self, key: &str) -> Self {
        match self {
            Self::Object(_, metadata) if key == "metadata" => Self::Map(Vec::from_iter(*metadata)),
            Self::Object(..) if key == "kind" || key == "apiVersion" => Self::Word,
            Self::Items(item) if key == "items" => Self::List(Rc::clone(item)),
            _ => Self::of(
                self.types()
                    .iter()
                    .filter_map(|map| map.entry(key))
                    .collect(),
            ),
        }
    }

    /// Whether every valid value has this field.
    fn requires(&self, key: &str) -> bool {
        // The schemas of the built-in kinds do not say what is required.
        let all_have = |name| {
            self.all_types(|map| {
                map.entry(name)
                    .is_some_and(|list| list.form() == Form::List)
            })
        };
        let is_pod = |root: &Type<'a>| {
            root.entry("spec")
                .is_some_and(|spec| Self::Map(vec![spec]).requires("containers"))
        };

        match (self, key) {
            (Self::Object(..), "metadata" | "kind" | "apiVersion") => true,
            (Self::Object(..), "spec") if self.all_types(is_pod) => true,
            (Self::Items(_), _) => key == "items",
            (_, "containers") if all_have("ephemeralContainers") => true,
            (_, "name" | "image") if all_have("volumeDevices") => true,
            _ => self.all_types(|map| map.required_fields().iter().any(|name| name == key)),
        }
    }

    fn all_types(&self, test: impl Fn(&Type<'a>) -> bool) -> bool {
        !self.types().is_empty() && self.types().iter().all(test)
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text | Self::Word)
    }

    pub fn is_scalar(&self) -> bool {
        self.is_text() || matches!(self, Self::Scalar | Self::Bool | Self::Number)
    }

    /// The value of this shape that JMESPath takes for false, apart from null.
    pub fn falsy(&self) -> Option<Value> {
        match self {
            Self::Bool => Some(json!(false)),
            Self::Text | Self::Word | Self::Scalar => Some(json!("")),
            Self::List(_) => Some(json!([])),
            Self::Map(_) => Some(json!({})),
            _ => None,
        }
    }

    /// The shape of what has either.
    pub fn or(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Bool, Self::Bool) | (Self::Number, Self::Number) | (Self::Word, Self::Word) => {
                self.clone()
            }
            (Self::List(one), Self::List(other)) => one.or(other).list(),
            (Self::Map(one), Self::Map(other)) if !one.is_empty() && !other.is_empty() => {
                Self::Map([one.as_slice(), other].concat())
            }
            (Self::Map(_), Self::Map(_)) => Self::Map(Vec::new()),
            _ if self.is_text() && other.is_text() => Self::Text,
            _ if self.is_scalar() && other.is_scalar() => Self::Scalar,
            _ => Self::Any,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Term<'a> {
    /// It means something only where the term is present.
    pub value: Cel,
    pub shape: Shape<'a>,
    pub presence: Presence<'a>,
    /// The last field that led here, after which a variable for its items is named.
    pub label: Rc<str>,
}

#[derive(Clone)]
pub(crate) enum Presence<'a> {
    Always,
    /// A path, with its form as an optional. Where a key is missing, Kyverno fails as `value` does.
    Path(Cel),
    /// It is null unless this holds. For a list, `value` is then empty.
    If(Cel),
    /// It is the first term if the condition holds, and else the second, which has another shape.
    Either(Cel, Rc<[Term<'a>; 2]>),
    /// A list of these terms, some of which may be null.
    Tuple(Rc<[Term<'a>]>),
}

impl<'a> Term<'a> {
    pub fn new(value: Cel, shape: Shape<'a>) -> Self {
        Self {
            value,
            shape,
            presence: Presence::Always,
            label: "items".into(),
        }
    }

    pub fn constant(value: Value) -> Self {
        let is_present = literal(!value.is_null());
        Self::new(literal(value.clone()), Shape::of_value(&value)).only_if(is_present)
    }

    pub fn only_if(self, condition: Cel) -> Self {
        if condition.is(true) {
            return self;
        }
        let presence = Presence::If(cel::all([condition, self.is_present()]));
        Self { presence, ..self }
    }

    pub fn either(condition: Cel, first: Self, second: Self) -> Self {
        if let Some(Value::Bool(holds)) = condition.constant() {
            return if *holds { first } else { second };
        }

        let is_empty_list = |term: &Self| term.value == cel::empty_list();
        let shape = match &first.shape {
            Shape::List(_) if is_empty_list(&second) => first.shape.clone(),
            shape => shape.or(&second.shape),
        };
        let value = cel::choose(&condition, first.value.clone(), second.value.clone());
        let label = Rc::clone(&first.label);

        let are_apart = matches!(shape, Shape::Any) && !matches!(first.shape, Shape::Any);
        let presence = match (&first.presence, &second.presence) {
            (Presence::Always, Presence::Always) if !are_apart => Presence::Always,
            _ => Presence::Either(condition, Rc::new([first, second])),
        };
        Self {
            value,
            shape,
            presence,
            label,
        }
    }

    /// The same term, where it is known to be present.
    pub fn present(&self) -> Self {
        match self.presence {
            Presence::Path(_) | Presence::If(_) => Self {
                presence: Presence::Always,
                ..self.clone()
            },
            _ => self.clone(),
        }
    }

    pub fn is_present(&self) -> Cel {
        match &self.presence {
            Presence::Always | Presence::Tuple(_) => literal(true),
            Presence::Path(optional) => optional.is_present(),
            Presence::If(condition) => condition.clone(),
            Presence::Either(condition, terms) => {
                cel::choose(condition, terms[0].is_present(), terms[1].is_present())
            }
        }
    }

    pub fn or_default(&self, default: Cel) -> Cel {
        let is_safe_list = matches!(self.shape, Shape::List(_)) && default == cel::empty_list();
        match &self.presence {
            Presence::Always | Presence::Tuple(_) => self.value.clone(),
            Presence::Path(optional) => optional.method("orValue", [default]),
            Presence::If(_) if is_safe_list => self.value.clone(),
            Presence::If(condition) => cel::choose(condition, self.value.clone(), default),
            Presence::Either(condition, terms) => cel::choose(
                condition,
                terms[0].or_default(default.clone()),
                terms[1].or_default(default),
            ),
        }
    }

    /// The value, for a use that fails in Kyverno if there is none.
    pub fn required(&self) -> Cel {
        match &self.presence {
            Presence::If(_) => self.or_default(literal(Value::Null)),
            Presence::Either(condition, terms) => {
                cel::choose(condition, terms[0].required(), terms[1].required())
            }
            _ => self.value.clone(),
        }
    }

    /// The list, or an empty one.
    pub fn items(&self) -> Cel {
        self.or_default(cel::empty_list())
    }

    pub fn item(&self, variable: &Cel) -> Self {
        Self::new(variable.clone(), self.shape.item())
    }

    pub fn field(&self, key: &str) -> Self {
        let mut field = self.member(literal(key), self.shape.entry(key));
        field.label = key.into();

        if self.shape.requires(key) && matches!(self.presence, Presence::Always) {
            field.presence = Presence::Always;
        }
        field
    }

    /// The entry at a key or an index.
    pub fn member(&self, key: Cel, shape: Shape<'a>) -> Self {
        let optional = match &self.presence {
            Presence::Path(optional) => optional.clone(),
            Presence::Always | Presence::Tuple(_) => self.value.clone(),
            _ if matches!(self.shape, Shape::List(_)) => self.items(),
            _ => self.or_default(literal(json!({}))),
        };
        Self {
            value: self.value.member(key.clone(), false),
            presence: Presence::Path(optional.member(key, true)),
            shape,
            label: Rc::clone(&self.label),
        }
    }

    /// JMESPath takes null, false and whatever is empty for false.
    pub fn is_truthy(&self) -> Cel {
        if let Presence::Either(condition, terms) = &self.presence {
            return cel::choose(condition, terms[0].is_truthy(), terms[1].is_truthy());
        }

        match (&self.shape, self.shape.falsy()) {
            (Shape::Bool, _) => self.or_default(literal(false)),
            (Shape::Any, _) => {
                let falsy = literal(json!([false, "", [], {}]));
                self.or_default(literal(false)).binary("in", falsy).not()
            }
            (_, Some(falsy)) => self
                .or_default(literal(falsy.clone()))
                .binary("!=", literal(falsy)),
            (_, None) => self.is_present(),
        }
    }

    /// A scalar as a string.
    pub fn as_text(&self) -> Cel {
        match self.value.constant() {
            _ if self.shape.is_text() => self.required(),
            Some(Value::Number(number)) => literal(number.to_string()),
            Some(Value::Bool(flag)) => literal(flag.to_string()),
            _ => cel::call("string", [self.required()]),
        }
    }

    /// Decides for each of the shapes that the term can have.
    pub fn cases<E>(&self, decide: &mut dyn FnMut(&Self) -> Result<Cel, E>) -> Result<Cel, E> {
        let Presence::Either(condition, terms) = &self.presence else {
            return decide(self);
        };
        Ok(cel::choose(
            condition,
            terms[0].cases(decide)?,
            terms[1].cases(decide)?,
        ))
    }
}
