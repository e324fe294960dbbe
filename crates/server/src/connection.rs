//! Clients for the API server, with a rate limit, deadlines and a fence for writes.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use http::{Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use tower::{BoxError, ServiceExt};
use windlass_client::rest::Url;

use crate::{
    Flags,
    leadership::Leadership,
    limiter::Limiter,
    metrics::{Counter, Labelled, Metrics},
    transport::{self, Sharing, Transport},
};

/// How long the API server has to begin its answer.
const DEADLINE: Duration = Duration::from_secs(30);
const THROTTLED_RETRIES: usize = 3;

/// How a client's requests stand to the rate limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Never waits: lease renewals, and lookups that an admission request is waiting for.
    Urgent,
    Normal,
    /// Uses what `Normal` leaves, and at least one request a second: events and other reports.
    Spare,
}

/// One connection pool and one rate limit, behind any number of clients.
#[derive(Clone)]
pub struct Connection {
    config: Arc<Config>,
    transport: Transport,
    limiter: Arc<Limiter>,
    requests: Labelled<2, Counter, String>,
}

impl Connection {
    pub(crate) async fn open(flags: &Flags, metrics: &Metrics) -> anyhow::Result<Self> {
        let options = KubeConfigOptions::default();
        let from_file = match &flags.kubeconfig {
            Some(path) => Kubeconfig::read_from(path).map(Some),
            None => Kubeconfig::from_env(),
        };
        let mut config = match from_file.context("cannot read the kubeconfig")? {
            Some(file) => Config::from_custom_kubeconfig(file, &options)
                .await
                .context("bad kubeconfig")?,
            None => {
                Config::incluster().context("not in a cluster; set --kubeconfig or KUBECONFIG")?
            }
        };

        // The API server takes the field manager's name from this.
        config.headers.push((
            header::USER_AGENT,
            concat!("windlass/", env!("CARGO_PKG_VERSION")).parse()?,
        ));

        Ok(Self {
            transport: transport::open(&config, Sharing::Exclusive)
                .context("cannot make a client")?,
            config: Arc::new(config),
            limiter: Arc::new(Limiter::new(
                flags.kube_api_qps.unwrap_or(50.0),
                flags.kube_api_burst.unwrap_or(100),
            )),
            requests: metrics.add(
                "rest_client_requests",
                "Requests to the API server, by status code and method",
            ),
        })
    }

    pub(crate) fn default_namespace(&self) -> &str {
        &self.config.default_namespace
    }

    /// Returns the same pool under a separate rate limit, which takes nothing from this one.
    pub fn apart(&self, qps: f64) -> Self {
        Self {
            limiter: Arc::new(Limiter::new(qps, (qps as u32).max(1))),
            ..self.clone()
        }
    }

    /// Returns the same rate limit over one HTTP/2 connection, for many short requests.
    pub fn multiplexed(&self) -> anyhow::Result<Self> {
        let transport =
            transport::open(&self.config, Sharing::Multiplexed).context("cannot make a client")?;
        let connection = Self {
            transport,
            ..self.clone()
        };

        // Until one handshake has shown that the server speaks HTTP/2, each request would dial
        // for itself.
        let client = connection.client(Lane::Urgent);
        tokio::spawn(async move {
            Url::raw("/version")
                .get::<serde::de::IgnoredAny>(&client)
                .await
        });
        Ok(connection)
    }

    pub fn client(&self, lane: Lane) -> Client {
        self.build(lane, None)
    }

    /// A client that sends a write only while this process leads, however long the write waited.
    pub fn fenced_client(&self, lane: Lane, leadership: &Leadership) -> Client {
        self.build(lane, Some(leadership.clone()))
    }

    fn build(&self, lane: Lane, fence: Option<Leadership>) -> Client {
        let connection = Arc::new(self.clone());
        let service = tower::service_fn(move |request| {
            let connection = Arc::clone(&connection);
            let fence = fence.clone();
            async move { connection.send(request, lane, fence.as_ref()).await }
        });
        Client::new(service, self.default_namespace())
    }

    /// Only a 429 is retried here: the server did nothing, so any request is safe to repeat.
    async fn send(
        &self,
        request: Request<Body>,
        lane: Lane,
        fence: Option<&Leadership>,
    ) -> Result<Response<Incoming>, BoxError> {
        let (parts, body) = request.into_parts();
        let mut retries = if lane == Lane::Urgent {
            0
        } else {
            THROTTLED_RETRIES
        };

        loop {
            match lane {
                Lane::Urgent => {}
                Lane::Normal => self.limiter.acquire().await,
                Lane::Spare => self.limiter.acquire_spare().await,
            }

            if parts.method != Method::GET
                && fence.is_some_and(|leadership| !leadership.is_leader())
            {
                return Err("this replica is not the leader".into());
            }

            let attempt = Request::from_parts(
                parts.clone(),
                body.try_clone().ok_or("streamed request body")?,
            );
            let outcome =
                tokio::time::timeout(DEADLINE, self.transport.clone().oneshot(attempt)).await;
            let code = match &outcome {
                Ok(Ok(response)) => response.status().as_str().to_owned(),
                _ => "<error>".to_owned(),
            };
            self.requests
                .get_or_create(&[("code", code), ("method", parts.method.to_string())])
                .inc();

            let response = outcome??;
            if response.status() != StatusCode::TOO_MANY_REQUESTS || retries == 0 {
                return Ok(response);
            }

            retries -= 1;
            tokio::time::sleep(retry_after(&response)).await;
        }
    }
}

fn retry_after(response: &Response<Incoming>) -> Duration {
    let value = response.headers().get(header::RETRY_AFTER);
    let seconds = value.and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    Duration::from_secs(seconds.unwrap_or(1).min(10))
}
