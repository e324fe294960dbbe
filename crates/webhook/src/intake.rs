//! Reads reviews within a bound on their number and their bytes, and refuses the rest at once.

use std::{num::NonZero, pin::pin, task::Poll, time::Duration};

use axum::body::Body;
use futures::StreamExt;
use http::StatusCode;
use hyper::body::Body as _;
use tokio::sync::{Semaphore, SemaphorePermit};
use windlass_admission::wire;

/// A review holds an object and its old self. etcd stores 1.5 MiB of each, and JSON may spell a
/// byte with six.
const MAX_REVIEW_BYTES: usize = 24 << 20;
/// Decoded reviews count with their weight. Judging one makes up to three copies.
const MAX_BYTES_AT_ONCE: usize = 48 << 20;
/// This is about a tenth of a second's work. By default, an API server runs fewer writes at once.
const MAX_REVIEWS_AT_ONCE: usize = 512;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// An HTTP error that is sent in place of a verdict.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }

    fn busy() -> Self {
        let message = "this replica has more reviews than it can answer; add replicas";
        Self::new(StatusCode::TOO_MANY_REQUESTS, message)
    }

    fn too_large() -> Self {
        let message = format!("a review may hold at most {MAX_REVIEW_BYTES} bytes");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }
}

/// Returns how many reviews are judged at once. It is at least two, so that a slow one never holds
/// up all others.
pub fn workers() -> usize {
    std::thread::available_parallelism()
        .map_or(2, NonZero::get)
        .clamp(2, 4)
}

/// A whole review, which holds its share of both bounds until it is dropped.
pub struct Received<'a> {
    pub body: Vec<u8>,
    _byte_permits: SemaphorePermit<'a>,
    _review_permit: SemaphorePermit<'a>,
}

/// The part of a body that has arrived, with a permit for each of its bytes.
struct Buffer<'a> {
    bytes: Vec<u8>,
    permits: SemaphorePermit<'a>,
}

pub struct Intake {
    bytes: Semaphore,
    reviews: Semaphore,
    workers: Semaphore,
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
    /// Bytes count as they arrive, and a review once it is whole, so a slow sender holds only what
    /// it has sent.
    pub async fn receive(&self, body: Body) -> Result<Received<'_>, Refusal> {
        if body.size_hint().lower() > MAX_REVIEW_BYTES as u64 {
            return Err(Refusal::too_large());
        }

        let Ok(outcome) = tokio::time::timeout(BODY_TIMEOUT, self.read(body)).await else {
            let message = "the review did not arrive in time";
            return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, message));
        };
        let buffer = outcome?;

        let review_permit = self.reviews.try_acquire().map_err(|_| Refusal::busy())?;
        Ok(Received {
            body: buffer.bytes,
            _byte_permits: buffer.permits,
            _review_permit: review_permit,
        })
    }

    /// When the room runs out, the rest of the body is still read, and dropped. The API server
    /// tries again after a 429, but not after a connection that was closed while it wrote.
    async fn read(&self, body: Body) -> Result<Buffer<'_>, Refusal> {
        let mut buffer = self.try_reserve(0).map(|permits| Buffer {
            bytes: Vec::new(),
            permits,
        });
        let mut size = 0;
        let mut chunks = body.into_data_stream();

        while let Some(chunk) = chunks.next().await {
            let Ok(chunk) = chunk else {
                return Err(Refusal::new(
                    StatusCode::BAD_REQUEST,
                    "the review was cut short",
                ));
            };
            size += chunk.len();
            if size > MAX_REVIEW_BYTES {
                return Err(Refusal::too_large());
            }

            if let Some(buffer) = &mut buffer
                && let Some(permits) = self.try_reserve(chunk.len())
            {
                buffer.permits.merge(permits);
                buffer.bytes.extend_from_slice(&chunk);
            } else {
                buffer = None;
            }
        }

        buffer.ok_or_else(Refusal::busy)
    }

    /// Reserves the further bytes that a received review takes once it is decoded.
    pub fn reserve_for_decoding(&self, body: &[u8]) -> Result<SemaphorePermit<'_>, Refusal> {
        let weight = wire::weight(body);
        if weight > MAX_BYTES_AT_ONCE {
            let message = "a review may hold at most about 60,000 maps; make the object smaller";
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }

        self.try_reserve(weight - body.len())
            .ok_or_else(Refusal::busy)
    }

    fn try_reserve(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.bytes.try_acquire_many(bytes as u32).ok()
    }

    /// Runs `work` once a worker is free, in order of arrival. The worker is held only for the
    /// first poll, so a review that waits for a lookup gives its worker to the next.
    pub async fn run_on_worker<T>(&self, work: impl Future<Output = T>) -> T {
        let worker = self.workers.acquire().await;
        let mut work = pin!(work);
        let first_poll = futures::poll!(&mut work);
        drop(worker);

        match first_poll {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => work.await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use futures::{future::try_join_all, stream};

    use super::*;

    #[test]
    fn a_short_review_that_would_decode_to_too_much_is_refused() {
        let list_of = |item: &str| format!("[{}0]", item.repeat(100_000));
        let maps = list_of(r#"{"key":"a"},"#);
        let strings = list_of(r#""{\"key\":\"a\"},\\","#);
        let intake = Intake::default();

        let refusal = intake.reserve_for_decoding(maps.as_bytes()).unwrap_err();
        assert_eq!(refusal.status, StatusCode::PAYLOAD_TOO_LARGE);
        assert!(intake.reserve_for_decoding(strings.as_bytes()).is_ok());
    }

    #[tokio::test]
    async fn a_review_that_runs_out_of_room_frees_its_share_and_is_read_to_its_end() {
        let intake = Arc::new(Intake::default());
        let _other_reviews = intake.try_reserve(MAX_BYTES_AT_ONCE - 10).unwrap();

        let (sender, free_before_each_chunk) = mpsc::channel();
        let watched = Arc::clone(&intake);
        let chunks = stream::iter(0..5).map(move |_| {
            let free = watched.bytes.available_permits();
            sender.send(free).map(|()| "1234")
        });
        let outcome = intake.receive(Body::from_stream(chunks)).await;

        assert_eq!(outcome.err().unwrap().status, StatusCode::TOO_MANY_REQUESTS);
        assert_eq!(
            Vec::from_iter(free_before_each_chunk.try_iter()),
            [10, 6, 2, 10, 10]
        );
    }

    #[tokio::test]
    async fn past_either_bound_a_review_is_refused_until_others_are_done() {
        for (size, count) in [
            (1, MAX_REVIEWS_AT_ONCE),
            (MAX_REVIEW_BYTES, MAX_BYTES_AT_ONCE / MAX_REVIEW_BYTES),
        ] {
            let intake = Intake::default();
            let receive = async || intake.receive(vec![0; size].into()).await;
            let mut held = try_join_all((0..count).map(|_| receive())).await.unwrap();

            let refusal = receive().await.err().unwrap();
            assert_eq!(refusal.status, StatusCode::TOO_MANY_REQUESTS);

            held.pop();
            assert!(receive().await.is_ok());
        }
    }
}
