//! Does to a patched object what the API server's decoder would: refuses what it could not read,
//! and drops what it would not keep. Only what the patch has changed is looked at.

use serde_json::{Map, Value};
use windlass_api::{
    json::Lenient,
    openapi::{Form, Type},
    quantity::Quantity,
    stored::is_custom,
};

use super::{Flaw, merge::unknown_field};
use crate::patch::origins;

/// What becomes of an empty map or list in a built-in kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Empties {
    Drop,
    Keep,
}

pub(super) fn check(
    before: &Value,
    after: &mut Value,
    schema: Type<'_>,
    empties: Empties,
) -> Result<(), Flaw> {
    let decoder = Decoder {
        is_built_in: !is_custom(before["apiVersion"].text()),
        empties,
    };
    decoder.check(before, after, schema)
}

#[derive(Clone, Copy)]
struct Decoder {
    /// A built-in kind is decoded into Go's types, which cannot tell empty from absent.
    is_built_in: bool,
    empties: Empties,
}

impl Decoder {
    fn check(self, before: &Value, after: &mut Value, schema: Type<'_>) -> Result<(), Flaw> {
        if before == after {
            return Ok(());
        }

        let wanted = match (schema.form(), &mut *after) {
            (Form::Any, _) => return Ok(()),
            (Form::Map, Value::Object(entries)) => return self.check_map(before, entries, schema),
            (Form::List, Value::Array(items)) => {
                return self.check_list(before.items(), items, schema);
            }
            (Form::Text, Value::String(_))
            | (Form::Number, Value::Number(_))
            | (Form::Bool, Value::Bool(_)) => return Ok(()),
            (Form::Integer, value) if value.is_i64() => return Ok(()),
            (Form::Integer, value)
                if let Some(number) = value.as_f64()
                    && number.fract() == 0.0 =>
            {
                *value = (number as i64).into();
                return Ok(());
            }
            (Form::Quantity, value) if Quantity::from_json(value).is_some() => return Ok(()),
            (Form::Map, _) => "a map",
            (Form::List, _) => "a list",
            (Form::Text, _) => "a string",
            (Form::Integer, _) => "a whole number",
            (Form::Number, _) => "a number",
            (Form::Bool, _) => "true or false",
            (Form::Quantity, _) => "a quantity, such as 500m or 1Gi",
        };
        Err(Flaw::new(format!("has the wrong type; give {wanted}")))
    }

    fn check_map(
        self,
        before: &Value,
        entries: &mut Map<String, Value>,
        schema: Type<'_>,
    ) -> Result<(), Flaw> {
        let drops_empty = self.is_built_in && self.empties == Empties::Drop;
        let mut dropped = Vec::new();
        for (name, child) in entries.iter_mut() {
            if before.get(name) == Some(child) {
                continue;
            }
            let Some(child_schema) = schema.entry(name) else {
                return Err(unknown_field(name, schema));
            };

            let is_text_entry = schema.is_dictionary() && child_schema.form() == Form::Text;
            if child.is_null() && is_text_entry && self.is_built_in {
                *child = "".into();
            } else if child.is_null() || (drops_empty && is_empty(child, child_schema)) {
                dropped.push(name.clone());
            } else {
                self.check(&before[name], child, child_schema)
                    .map_err(|flaw| flaw.under_field(name))?;
            }
        }

        for name in dropped {
            entries.remove(&name);
        }
        Ok(())
    }

    fn check_list(
        self,
        before: &[Value],
        items: &mut [Value],
        schema: Type<'_>,
    ) -> Result<(), Flaw> {
        for (index, origin) in origins(before, items).into_iter().enumerate() {
            let old_item = origin.map_or(&Value::Null, |origin| &before[origin]);
            self.check(old_item, &mut items[index], schema.item())
                .map_err(|flaw| flaw.under_index(index))?;
        }
        Ok(())
    }
}

/// An empty struct, such as `emptyDir: {}`, means something.
fn is_empty(value: &Value, schema: Type<'_>) -> bool {
    match value {
        Value::Array(items) => items.is_empty() && schema.form() == Form::List,
        Value::Object(entries) => entries.is_empty() && schema.is_dictionary(),
        _ => false,
    }
}
