//! Lists what policies look up, once, for a program that keeps no watch.

use std::sync::Arc;

use kube::Client;
use serde_json::Value;
use windlass_admission::Lookups;
use windlass_client::{ApiError, ApiResult, rest::Url};
use windlass_expr::lookup::{Collection, Source, Wanted};

const NOT_SERVED: &str =
    "the cluster does not serve them; install their definition, or correct the lookup";
const UNREADABLE: &str = "one of them nests too deeply, so the list would be incomplete";

pub fn url_of(source: &Source) -> Url {
    let namespace = source.namespace.as_deref().unwrap_or_default();
    Url::discovered(&source.api_version, &source.resource, namespace)
}

/// A source that is out of reach gets a reason in place of its objects. `if_forbidden` is the
/// reason, and the fix, for one that the client may not list.
pub async fn list(client: &Client, wanted: &Wanted, if_forbidden: &str) -> ApiResult<Lookups> {
    let mut lookups = Lookups::default();

    for (source, projection) in &wanted.0 {
        let mut collected = Ok(Collection::new(projection.clone()));
        let keep = |object: Option<Value>| match (&mut collected, object) {
            (Ok(collection), Some(object)) => {
                if let Err(too_large) = collection.insert(object) {
                    collected = Err(too_large.to_string());
                }
            }
            (Ok(_), None) => collected = Err(UNREADABLE.to_owned()),
            (Err(_), _) => {}
        };

        let url = url_of(source);
        let listed = url.list_with(client, |raw| projection.parse_object(raw), keep);
        let loaded = match listed.await {
            Ok(true) => collected.map(Arc::new),
            Ok(false) => Err(NOT_SERVED.to_owned()),
            Err(ApiError::Forbidden(_)) => Err(if_forbidden.to_owned()),
            Err(error) if error.is_out_of_reach() => Err(error.to_string()),
            Err(error) => return Err(error),
        };
        lookups.0.insert(source.clone(), loaded);
    }
    Ok(lookups)
}
