//! The request that a case stands for: who makes it, and what it does.

use windlass_api::decode::FieldError;
use windlass_preview::{self as preview, Caller, Found, Place, State};

use super::suite::{Case, Operation, User};
use crate::connection;

pub fn caller(case: &Case, connection: &connection::Flags) -> Caller {
    let user_info = match &case.user {
        Some(User {
            username,
            groups,
            uid,
            extra,
        }) => {
            let mut user_info = connection::user_info(username, groups.clone(), uid.as_deref());
            if !extra.is_empty() {
                user_info["extra"] = serde_json::json!(extra);
            }
            Some(user_info)
        }
        None => connection.offline_caller(),
    };

    Caller {
        permissions: case.permissions.clone(),
        ..Caller::named(user_info)
    }
}

/// The case is written at `field` of the suite at `place`.
pub fn set_operation(
    state: &mut State,
    case: &Case,
    inputs: &[Found],
    place: &Place,
    field: &str,
) -> anyhow::Result<()> {
    match (case.operation(), &case.old_object) {
        (Operation::Delete, _) => state.operation = preview::Operation::Delete,
        (Operation::Update, Some(old)) => {
            let field = format!("{field}.oldObject");
            let (identity, _) = state.identify(old);

            if let Some(other) = inputs
                .iter()
                .find(|input| state.identify(&input.object).0 != identity)
            {
                let advice = format!(
                    "is not the {}; give both the same apiVersion, kind, namespace and name",
                    state.identify(&other.object).0
                );
                return Err(place.fault(&FieldError::new(field, advice)).into());
            }
            state.replace(place.inner(&field, old.clone()))?;
        }
        _ => state.operation = preview::Operation::Apply,
    }
    Ok(())
}
