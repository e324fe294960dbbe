//! Reads reviews within a bound on their number and their bytes, and refuses the rest at once.

use std::time::Duration;

use axum::body::Body;
use futures::StreamExt;
use http::StatusCode;
use hyper::body::Body as _;
use tokio::sync::{Semaphore, SemaphorePermit};

/// An object and its old self, each at the API server's limit of 3 MiB, and room to spare.
const MAX_REVIEW_BYTES: usize = 8 << 20;
const MAX_BYTES_AT_ONCE: usize = 48 << 20;
/// About a tenth of a second's work. An API server runs fewer writes than this at once by default.
const MAX_REVIEWS_AT_ONCE: usize = 512;
const BODY_LIMIT: Duration = Duration::from_secs(10);

pub type Refusal = (StatusCode, String);

pub struct Intake {
    bytes: Semaphore,
    reviews: Semaphore,
}

/// Holds its share of both bounds until it is dropped.
pub struct Received<'a> {
    pub body: Vec<u8>,
    _shares: [SemaphorePermit<'a>; 2],
}

fn busy<E>(_: E) -> Refusal {
    (
        StatusCode::TOO_MANY_REQUESTS,
        "this replica has more reviews than it can answer; add replicas".to_owned(),
    )
}

impl Default for Intake {
    fn default() -> Self {
        Self { bytes: Semaphore::new(MAX_BYTES_AT_ONCE), reviews: Semaphore::new(MAX_REVIEWS_AT_ONCE) }
    }
}

impl Intake {
    /// Bytes count as they arrive, and a review once it is whole, so a slow sender holds only what it has sent.
    pub async fn receive(&self, body: Body) -> Result<Received<'_>, Refusal> {
        let too_large =
            || (StatusCode::PAYLOAD_TOO_LARGE, format!("a review may hold at most {MAX_REVIEW_BYTES} bytes"));
        if body.size_hint().lower() > MAX_REVIEW_BYTES as u64 {
            return Err(too_large());
        }
        let (mut whole, mut share, mut chunks) =
            (Vec::new(), self.bytes.try_acquire_many(0).map_err(busy)?, body.into_data_stream());
        let read = async {
            while let Some(chunk) = chunks.next().await {
                let chunk =
                    chunk.map_err(|_| (StatusCode::BAD_REQUEST, "the review was cut short".to_owned()))?;
                if whole.len() + chunk.len() > MAX_REVIEW_BYTES {
                    return Err(too_large());
                }
                share.merge(self.bytes.try_acquire_many(chunk.len() as u32).map_err(busy)?);
                whole.extend_from_slice(&chunk);
            }
            Ok(())
        };
        let late = |_| (StatusCode::REQUEST_TIMEOUT, "the review did not arrive in time".to_owned());
        tokio::time::timeout(BODY_LIMIT, read).await.map_err(late)??;
        let turn = self.reviews.try_acquire().map_err(busy)?;
        // Lets the reviews that wait in sockets be counted before this one takes the thread.
        tokio::task::yield_now().await;
        Ok(Received { body: whole, _shares: [share, turn] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn past_either_bound_a_review_is_refused_until_others_are_done() {
        for (size, count) in
            [(1, MAX_REVIEWS_AT_ONCE), (MAX_REVIEW_BYTES, MAX_BYTES_AT_ONCE / MAX_REVIEW_BYTES)]
        {
            let intake = Intake::default();
            let receive = async || intake.receive(vec![0; size].into()).await;
            let mut held = futures::future::try_join_all((0..count).map(|_| receive())).await.unwrap();
            assert_eq!(receive().await.err().unwrap().0, StatusCode::TOO_MANY_REQUESTS);
            held.pop();
            assert!(receive().await.is_ok());
        }
    }
}
