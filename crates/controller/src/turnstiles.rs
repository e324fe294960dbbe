//! Limits the calls under way by a name, so that a slow source or a greedy namespace holds up no other.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::context::lock;

/// `WIDTH` calls of each name pass at once.
#[derive(Default)]
pub struct Turnstiles<const WIDTH: usize>(Mutex<HashMap<String, Weak<Semaphore>>>);

impl<const WIDTH: usize> Turnstiles<WIDTH> {
    pub async fn enter(&self, name: &str, patience: Duration) -> Option<OwnedSemaphorePermit> {
        let turnstile = {
            let mut all = lock(&self.0);
            all.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
                let new = Arc::new(Semaphore::new(WIDTH));
                if all.len() == all.capacity() {
                    all.retain(|_, own| own.strong_count() > 0);
                }
                all.insert(name.to_owned(), Arc::downgrade(&new));
                new
            })
        };
        timeout(patience, turnstile.acquire_owned())
            .await
            .ok()?
            .ok()
    }
}
