//! Answers a registry's challenge, by basic authentication or through its token service.

use std::time::Duration;

use reqwest::{
    Method, Response, StatusCode,
    header::{HeaderValue, WWW_AUTHENTICATE},
};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    credentials::Credentials,
    error::Error,
    transport::{Reach, Request, Transport, read_body},
};

const MAX_TOKEN_ANSWER: usize = 256 << 10;
/// The token spec gives this to a token that states no lifetime.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(60);
/// After this long, changed credentials are in use.
const MAX_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub(crate) struct Login {
    pub authorization: HeaderValue,
    pub expires: Instant,
    pub is_anonymous: bool,
}

enum Challenge {
    Basic,
    Bearer {
        realm: String,
        service: Option<String>,
    },
}

struct Token {
    text: String,
    lifetime: Duration,
}

/// The error for a registry that does not let us in.
pub(crate) fn refusal(is_anonymous: bool) -> Error {
    if is_anonymous {
        Error::NeedsCredentials
    } else {
        Error::RefusesCredentials
    }
}

/// `refused` is the registry's own 401.
pub(crate) async fn log_in(
    transport: &Transport,
    repository: &str,
    refused: &Response,
) -> Result<Login, Error> {
    let credentials = match &transport.config.docker_config_file {
        Some(file) => Credentials::read(file, &transport.host, repository)?,
        None => None,
    };

    let challenge = challenge_of(refused).ok_or(refusal(credentials.is_none()))?;

    let mut lifetime = DEFAULT_LIFETIME;
    let authorization = match (challenge, &credentials) {
        (_, Some(Credentials::Bearer(token))) => secret_header("Bearer", token)?,
        (Challenge::Basic, Some(Credentials::Basic(encoded))) => secret_header("Basic", encoded)?,
        (Challenge::Basic, _) => return Err(Error::NeedsCredentials),
        (Challenge::Bearer { realm, service }, credentials) => {
            // The scope is ours and not the challenge's, so that no token can do more than pull.
            let mut parameters = vec![("scope", format!("repository:{repository}:pull"))];
            parameters.extend(service.map(|service| ("service", service)));

            let request = Request {
                method: Method::GET,
                url: transport.follow(refused.url(), &realm, Reach::NamedHosts)?,
                accept: "application/json",
                reach: Reach::KnownHosts,
            };
            let token = fetch_token(transport, request, parameters, credentials.as_ref()).await?;
            lifetime = token.lifetime;
            secret_header("Bearer", &token.text)?
        }
    };

    Ok(Login {
        authorization,
        expires: Instant::now() + lifetime,
        is_anonymous: credentials.is_none(),
    })
}

/// Prefers a token, if the registry offers both ways.
fn challenge_of(refused: &Response) -> Option<Challenge> {
    let headers = refused.headers().get_all(WWW_AUTHENTICATE);
    let offered = headers
        .iter()
        .filter_map(|header| header.to_str().ok())
        .flat_map(|header| http_auth::ChallengeParser::new(header).map_while(Result::ok));

    let mut chosen = None;
    for challenge in offered {
        let parameter = |wanted: &str| {
            let mut parameters = challenge.params.iter();
            let (_, value) = parameters.find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
            Some(value.to_unescaped())
        };

        if challenge.scheme.eq_ignore_ascii_case("basic") {
            chosen = Some(Challenge::Basic);
        } else if challenge.scheme.eq_ignore_ascii_case("bearer")
            && let Some(realm) = parameter("realm")
        {
            let service = parameter("service");
            return Some(Challenge::Bearer { realm, service });
        }
    }
    chosen
}

async fn fetch_token(
    transport: &Transport,
    mut request: Request,
    mut parameters: Vec<(&str, String)>,
    credentials: Option<&Credentials>,
) -> Result<Token, Error> {
    let response = if let Some(Credentials::Refresh(token)) = credentials {
        parameters.push(("grant_type", "refresh_token".to_owned()));
        parameters.push(("client_id", "windlass".to_owned()));
        parameters.push(("refresh_token", token.clone()));

        let post = transport.client()?.post(request.url).form(&parameters);
        post.send().await?
    } else {
        request.url.query_pairs_mut().extend_pairs(parameters);
        let authorization = match credentials {
            Some(Credentials::Basic(encoded)) => Some(secret_header("Basic", encoded)?),
            _ => None,
        };
        transport.send(&request, authorization.as_ref()).await?
    };

    match response.status() {
        StatusCode::OK => read_token(response).await,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(refusal(credentials.is_none())),
        StatusCode::TOO_MANY_REQUESTS => Err(Error::Throttled),
        status => Err(Error::Status(status)),
    }
}

async fn read_token(response: Response) -> Result<Token, Error> {
    let body = read_body(response, MAX_TOKEN_ANSWER).await?;
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();

    let text = ["token", "access_token"]
        .into_iter()
        .filter_map(|field| answer[field].as_str())
        .find(|text| !text.is_empty())
        .ok_or(Error::BadAnswer("no token from its token service"))?;
    let lifetime = answer["expires_in"].as_u64().map(Duration::from_secs);

    Ok(Token {
        text: text.to_owned(),
        lifetime: lifetime.map_or(DEFAULT_LIFETIME, |stated| {
            stated.clamp(DEFAULT_LIFETIME, MAX_LIFETIME)
        }),
    })
}

fn secret_header(scheme: &str, secret: &str) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::try_from(format!("{scheme} {secret}"))
        .map_err(|_| Error::RefusesCredentials)?;
    value.set_sensitive(true);
    Ok(value)
}
