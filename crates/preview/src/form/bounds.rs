//! Checks the numbers, lengths and patterns of an OpenAPI schema.
//!
//! The schema's CEL rules are left to the API server.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex, PoisonError},
};

use regex::Regex;
use serde_json::Value;
use windlass_api::{decode::FieldError, json::Lenient};

pub fn check(value: &Value, schema: &Value) -> Result<(), FieldError> {
    match value {
        Value::Number(number) if let Some(number) = number.as_f64() => {
            check_range(number, &schema["minimum"], &schema["maximum"], "")?;
        }
        Value::String(text) => {
            let length = text.chars().count() as f64;
            check_range(
                length,
                &schema["minLength"],
                &schema["maxLength"],
                " characters",
            )?;
            if let Some(pattern) = schema["pattern"].as_str() {
                check_pattern(text, pattern)?;
            }
        }
        Value::Array(items) => {
            let length = items.len() as f64;
            check_range(length, &schema["minItems"], &schema["maxItems"], " items")?;
            for (index, item) in items.iter().enumerate() {
                check(item, &schema["items"])
                    .map_err(|error| error.under(&format!("[{index}]")))?;
            }
        }
        _ => {
            for (key, child) in value.entries() {
                let declared = schema["properties"].get(key);
                let child_schema = declared.unwrap_or(&schema["additionalProperties"]);
                check(child, child_schema).map_err(|error| error.under(key))?;
            }
        }
    }
    Ok(())
}

fn check_range(size: f64, min: &Value, max: &Value, unit: &str) -> Result<(), FieldError> {
    if let Some(min) = min.as_f64()
        && size < min
    {
        return Err(FieldError::new(".", format!("give at least {min}{unit}")));
    }
    if let Some(max) = max.as_f64()
        && size > max
    {
        return Err(FieldError::new(".", format!("give at most {max}{unit}")));
    }
    Ok(())
}

/// A pattern that does not compile accepts any text.
fn check_pattern(text: &str, pattern: &str) -> Result<(), FieldError> {
    static COMPILED: LazyLock<Mutex<HashMap<String, Option<Regex>>>> =
        LazyLock::new(Mutex::default);

    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    let regex = compiled
        .entry(pattern.to_owned())
        .or_insert_with(|| Regex::new(pattern).ok());

    if regex.as_ref().is_some_and(|regex| !regex.is_match(text)) {
        let advice = format!("{text:?} is not valid; make it match {pattern}");
        return Err(FieldError::new(".", advice));
    }
    Ok(())
}
