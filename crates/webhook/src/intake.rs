//! Reads reviews within a bound on their number and their bytes, and refuses the rest at once.

use std::{num::NonZero, pin::pin, task::Poll, time::Duration};

use axum::body::Body;
use futures::StreamExt;
use http::StatusCode;
use hyper::body::Body as _;
use tokio::sync::{Semaphore, SemaphorePermit};
use windlass_admission::wire;

/// An object and its old self. etcd stores 1.5 MiB of each, and JSON may spell a byte with six.
const MAX_REVIEW_BYTES: usize = 24 << 20;
/// Decoded reviews count with their weight. Judging one makes up to three copies.
const MAX_BYTES_AT_ONCE: usize = 48 << 20;
/// About a tenth of a second's work. An API server runs fewer writes than this at once by default.
const MAX_REVIEWS_AT_ONCE: usize = 512;
const BODY_LIMIT: Duration = Duration::from_secs(10);

pub type Refusal = (StatusCode, String);

pub struct Intake {
    bytes: Semaphore,
    reviews: Semaphore,
    workers: Semaphore,
}

/// How many reviews are judged at once. At least two, so that a slow one never holds up all others.
pub fn workers() -> usize {
    std::thread::available_parallelism()
        .map_or(2, NonZero::get)
        .clamp(2, 4)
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
        Self {
            bytes: Semaphore::new(MAX_BYTES_AT_ONCE),
            reviews: Semaphore::new(MAX_REVIEWS_AT_ONCE),
            workers: Semaphore::new(workers()),
        }
    }
}

impl Intake {
    /// Bytes count as they arrive, and a review once it is whole, so a slow sender holds only what it has sent.
    pub async fn receive(&self, body: Body) -> Result<Received<'_>, Refusal> {
        let too_large = || {
            (
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a review may hold at most {MAX_REVIEW_BYTES} bytes"),
            )
        };
        if body.size_hint().lower() > MAX_REVIEW_BYTES as u64 {
            return Err(too_large());
        }
        let mut kept = self
            .bytes
            .try_acquire_many(0)
            .ok()
            .map(|share| (Vec::new(), share));
        let (mut size, mut chunks) = (0, body.into_data_stream());
        let read = async {
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|_| {
                    (
                        StatusCode::BAD_REQUEST,
                        "the review was cut short".to_owned(),
                    )
                })?;
                size += chunk.len();
                if size > MAX_REVIEW_BYTES {
                    return Err(too_large());
                }
                // Without room the rest is read and dropped: the API server tries again after a 429, but not
                // after a connection that was closed while it wrote.
                kept = kept.take().and_then(|(mut whole, mut share)| {
                    share.merge(self.bytes.try_acquire_many(chunk.len() as u32).ok()?);
                    whole.extend_from_slice(&chunk);
                    Some((whole, share))
                });
            }
            Ok(())
        };
        let late = |_| {
            (
                StatusCode::REQUEST_TIMEOUT,
                "the review did not arrive in time".to_owned(),
            )
        };
        tokio::time::timeout(BODY_LIMIT, read)
            .await
            .map_err(late)??;
        let (whole, share) = kept.ok_or(()).map_err(busy)?;
        let turn = self.reviews.try_acquire().map_err(busy)?;
        Ok(Received {
            body: whole,
            _shares: [share, turn],
        })
    }

    /// Takes the room for decoding a review that has been received.
    pub fn make_room(&self, body: &[u8]) -> Result<SemaphorePermit<'_>, Refusal> {
        let weight = wire::weight(body);
        if weight > MAX_BYTES_AT_ONCE {
            return Err((
                StatusCode::PAYLOAD_TOO_LARGE,
                "a review may hold at most about 60,000 maps; make the object smaller".to_owned(),
            ));
        }
        self.bytes
            .try_acquire_many((weight - body.len()) as u32)
            .map_err(busy)
    }

    /// In order of arrival. A review that waits for a lookup gives its worker to the next.
    pub async fn in_turn<T>(&self, work: impl Future<Output = T>) -> T {
        let (worker, mut work) = (self.workers.acquire().await, pin!(work));
        let first = futures::poll!(&mut work);
        drop(worker);
        match first {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => work.await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use super::*;

    #[test]
    fn a_short_review_that_would_decode_to_too_much_is_refused() {
        let list = |item: &str| format!("[{}0]", item.repeat(100_000));
        let intake = Intake::default();
        assert_eq!(
            intake
                .make_room(list(r#"{"key":"a"},"#).as_bytes())
                .err()
                .unwrap()
                .0,
            StatusCode::PAYLOAD_TOO_LARGE
        );
        assert!(
            intake
                .make_room(list(r#""{\"key\":\"a\"},\\","#).as_bytes())
                .is_ok()
        );
    }

    #[tokio::test]
    async fn a_review_that_runs_out_of_room_frees_its_share_and_is_read_to_its_end() {
        let intake = Arc::new(Intake::default());
        let _others = intake
            .bytes
            .try_acquire_many(MAX_BYTES_AT_ONCE as u32 - 10)
            .unwrap();
        let (seen, free) = mpsc::channel();
        let watched = Arc::clone(&intake);
        let chunks = futures::stream::iter(0..5).map(move |_| {
            seen.send(watched.bytes.available_permits())
                .map(|()| "1234")
        });
        let refusal = intake
            .receive(Body::from_stream(chunks))
            .await
            .err()
            .unwrap();
        assert_eq!(refusal.0, StatusCode::TOO_MANY_REQUESTS);
        assert_eq!(Vec::from_iter(free.try_iter()), [10, 6, 2, 10, 10]);
    }

    #[tokio::test]
    async fn past_either_bound_a_review_is_refused_until_others_are_done() {
        for (size, count) in [
            (1, MAX_REVIEWS_AT_ONCE),
            (MAX_REVIEW_BYTES, MAX_BYTES_AT_ONCE / MAX_REVIEW_BYTES),
        ] {
            let intake = Intake::default();
            let receive = async || intake.receive(vec![0; size].into()).await;
            let mut held = futures::future::try_join_all((0..count).map(|_| receive()))
                .await
                .unwrap();
            assert_eq!(
                receive().await.err().unwrap().0,
                StatusCode::TOO_MANY_REQUESTS
            );
            held.pop();
            assert!(receive().await.is_ok());
        }
    }
}
