//! Limits the calls under way to each source, so that a slow one holds up no other.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use tokio::{sync::Semaphore, time::timeout};
use windlass_service::outside::DEADLINE;

use crate::context::lock;

const CALLS_AT_ONCE: usize = 32;

#[derive(Default)]
pub struct Turnstiles(Mutex<HashMap<String, Weak<Semaphore>>>);

impl Turnstiles {
    pub async fn pass<T>(
        &self,
        source: &str,
        call: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let turnstile = {
            let mut all = lock(&self.0);
            all.get(source).and_then(Weak::upgrade).unwrap_or_else(|| {
                let new = Arc::new(Semaphore::new(CALLS_AT_ONCE));
                all.retain(|_, own| own.strong_count() > 0);
                all.insert(source.to_owned(), Arc::downgrade(&new));
                new
            })
        };
        let Ok(_place) = timeout(DEADLINE * 3, turnstile.acquire()).await else {
            return Err(format!("{source} is too slow for the Autoscalers that use it"));
        };
        timeout(DEADLINE, call).await.unwrap_or_else(|_| Err(format!("no answer within {DEADLINE:?}")))
    }
}
