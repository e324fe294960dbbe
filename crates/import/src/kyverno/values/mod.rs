//! Kyverno's `{{ variables }}` and the JMESPath in them, as CEL.

mod context;
mod functions;
mod images;
mod query;
mod scope;
mod template;
mod term;

pub(super) use self::{
    context::declare,
    query::{query_list, substitute},
    scope::Scope,
    template::{Piece, pieces},
    term::{Presence, Shape, Term},
};

/// The error says what cannot be translated, and the caller adds the field.
pub(super) type Translated<T> = Result<T, String>;
