//! A server in front of a registry, which a test can make ask for a login, misbehave or hang.

use std::{
    convert::Infallible,
    net::TcpListener,
    sync::{Arc, Mutex},
};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, HeaderName, Method, Request, Response, Uri},
};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo},
};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    runtime::Runtime,
};
use tokio_rustls::TlsAcceptor;

use crate::{programs::free_port, webhook::Authority};

#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    /// It includes the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    pub fn authorization(&self) -> Option<&str> {
        self.headers.get("authorization")?.to_str().ok()
    }
}

pub enum Reply {
    Forward,
    /// It forwards the call, and leaves this header out of the answer.
    ForwardWithout(&'static str),
    Hang,
    With(Response<Body>),
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self::With(
            Response::builder()
                .status(status)
                .body(Body::empty())
                .unwrap(),
        )
    }

    fn change(mut self, change: impl FnOnce(&mut Response<Body>)) -> Self {
        if let Self::With(response) = &mut self {
            change(response);
        }
        self
    }

    pub fn header(self, name: &'static str, value: &str) -> Self {
        self.change(|response| {
            let name = HeaderName::from_static(name);
            response.headers_mut().append(name, value.parse().unwrap());
        })
    }

    pub fn body(self, body: String) -> Self {
        self.change(|response| *response.body_mut() = body.into())
    }

    pub fn json(self, body: &Value) -> Self {
        self.header("content-type", "application/json")
            .body(body.to_string())
    }
}

type Behaviour = Arc<dyn Fn(&Call) -> Reply + Send + Sync>;

struct Shared {
    upstream: String,
    client: Client<hyper_util::client::legacy::connect::HttpConnector, Body>,
    behaviour: Mutex<Behaviour>,
    calls: Mutex<Vec<Call>>,
}

/// It stops listening when it is dropped.
pub struct Front {
    pub host: String,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

impl Front {
    pub fn of(upstream: &str) -> Self {
        Self::start(free_port(), upstream, None)
    }

    /// For a behaviour that forwards nothing.
    pub fn alone() -> Self {
        Self::of("")
    }

    /// With an `authority`, it serves TLS.
    pub fn start(port: u16, upstream: &str, authority: Option<&Authority>) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let shared = Arc::new(Shared {
            upstream: upstream.to_owned(),
            client: Client::builder(TokioExecutor::new()).build_http(),
            behaviour: Mutex::new(Arc::new(|_| Reply::Forward)),
            calls: Mutex::default(),
        });

        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let tls = authority.map(|authority| TlsAcceptor::from(authority.server_config()));
        runtime.spawn(accept(listener, tls, Arc::clone(&shared)));

        Self {
            host: format!("127.0.0.1:{port}"),
            shared,
            _runtime: runtime,
        }
    }

    pub fn behave(&self, behaviour: impl Fn(&Call) -> Reply + Send + Sync + 'static) {
        *self.shared.behaviour.lock().unwrap() = Arc::new(behaviour);
    }

    /// The calls since this was last asked.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.shared.calls.lock().unwrap())
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, shared: Arc<Shared>) {
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();

    while let Ok((socket, _)) = listener.accept().await {
        let shared = Arc::clone(&shared);
        let tls = tls.clone();
        tokio::spawn(async move {
            let Some(tls) = tls else {
                return serve(socket, &shared).await;
            };
            if let Ok(stream) = tls.accept(socket).await {
                serve(stream, &shared).await;
            }
        });
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, shared: &Shared) {
    let service = service_fn(|request| async { Ok::<_, Infallible>(shared.answer(request).await) });
    let _ = http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

impl Shared {
    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let call = Call {
            method: head.method,
            path: head.uri.to_string(),
            headers: head.headers,
            body: body.collect().await.unwrap_or_default().to_bytes(),
        };
        self.calls.lock().unwrap().push(call.clone());

        let behaviour = Arc::clone(&self.behaviour.lock().unwrap());
        match behaviour(&call) {
            Reply::With(response) => response,
            Reply::Hang => std::future::pending().await,
            Reply::Forward => self.forward(call).await,
            Reply::ForwardWithout(header) => {
                let mut response = self.forward(call).await;
                response.headers_mut().remove(header);
                response
            }
        }
    }

    async fn forward(&self, call: Call) -> Response<Body> {
        let uri: Uri = format!("http://{}{}", self.upstream, call.path)
            .parse()
            .unwrap();
        let mut request = Request::new(Body::from(call.body));
        *request.method_mut() = call.method;
        *request.uri_mut() = uri;
        *request.headers_mut() = call.headers;

        self.client.request(request).await.unwrap().map(Body::new)
    }
}
