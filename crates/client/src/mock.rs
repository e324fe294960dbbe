//! An API server in memory, for tests.

use std::convert::Infallible;

use http::{Request, Response};
use kube::{Client, client::Body};
use serde_json::{Value, json};

pub enum Answer {
    Json(Value),
    NotFound,
    /// The request stays open, as a quiet watch does.
    Silence,
}

/// A client whose requests are answered by their query string.
pub fn client(answer: impl Fn(&str) -> Answer + Send + 'static) -> Client {
    let service = tower::service_fn(move |request: Request<Body>| {
        let answer = answer(request.uri().query().unwrap_or_default());
        async move {
            let (code, body) = match answer {
                Answer::Json(body) => (200, body),
                Answer::NotFound => (404, json!({"status": "Failure", "code": 404})),
                Answer::Silence => std::future::pending().await,
            };
            let body = Body::from(body.to_string().into_bytes());
            Ok::<_, Infallible>(Response::builder().status(code).body(body).unwrap())
        }
    });
    Client::new(service, "default")
}
