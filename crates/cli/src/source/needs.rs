//! Asks a live cluster what the admission engine cannot know: schemas, and who may do what.

use kube::Client;
use serde_json::{Value, json};
use windlass_admission::Need;
use windlass_api::{json::Lenient, resources};
use windlass_client::{ApiError, ApiResult, openapi::Index, rest::Url};
use windlass_preview::{Found, State};

use crate::terminal;

/// An answer can lead an expression to its next question.
const MAX_ROUNDS: usize = 32;

/// Gives the state every answer that the manifests need, as far as the cluster tells.
pub async fn resolve(
    client: &Client,
    state: &mut State,
    manifests: &[Found],
) -> anyhow::Result<()> {
    let mut asked = Vec::new();

    for _ in 0..MAX_ROUNDS {
        let mut needs = state.open_needs(manifests)?;
        needs.retain(|need| {
            matches!(need, Need::Access(_) | Need::Schema(_)) && !asked.contains(need)
        });
        if needs.is_empty() {
            break;
        }

        for need in needs {
            if let Err(error) = resolve_one(client, state, &need).await {
                terminal::warn(&match &need {
                    Need::Schema(api_version) => {
                        format!("the schemas of {api_version} cannot be read: {error}")
                    }
                    _ => format!("the authorizer cannot be asked: {error}"),
                });
            }
            asked.push(need);
        }
    }
    Ok(())
}

async fn resolve_one(client: &Client, state: &mut State, need: &Need) -> ApiResult<()> {
    match need {
        Need::Schema(api_version) => {
            let index = Index::read(client).await?;
            if let Some(document) = index.document(client, api_version).await? {
                state.namespaces_mut().schemas.add_document(document);
            }
        }
        Need::Access(spec) => {
            let status = access(client, spec, state.caller.user_info.as_ref()).await?;
            state.caller.answers.push((need.clone(), status));
        }
        _ => {}
    }
    Ok(())
}

/// Anyone may ask about themselves, whereas asking about others takes a right.
async fn access(client: &Client, spec: &Value, caller: Option<&Value>) -> ApiResult<Value> {
    let is_about_caller = caller.is_some_and(|caller| {
        spec["user"] == caller["username"] && spec["groups"] == caller["groups"]
    });

    let mut review = json!({"spec": spec});
    let mut resource = resources::ACCESS_REVIEWS;
    if is_about_caller {
        resource = resources::SELF_ACCESS_REVIEWS;
        for key in ["user", "uid", "groups", "extra"] {
            review["spec"].unset(key);
        }
    }

    match Url::all(resource).post::<Value>(client, &review).await {
        Ok(mut answer) => Ok(answer.slot("status").take()),
        // The expression has asked something that makes no sense, which `errored()` tells it.
        Err(ApiError::BadRequest(why) | ApiError::Invalid(why)) => {
            Ok(json!({"allowed": false, "evaluationError": why}))
        }
        Err(error) => Err(error),
    }
}
