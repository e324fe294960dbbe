//! Limits the calls under way by a name, so that a slow source or a greedy namespace holds up no
//! other.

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
    /// Returns `None` if there is no place within `longest_wait`.
    pub async fn enter(&self, name: &str, longest_wait: Duration) -> Option<OwnedSemaphorePermit> {
        let permit = self.semaphore(name).acquire_owned();
        timeout(longest_wait, permit).await.ok()?.ok()
    }

    fn semaphore(&self, name: &str) -> Arc<Semaphore> {
        let mut semaphores = lock(&self.0);
        if let Some(semaphore) = semaphores.get(name).and_then(Weak::upgrade) {
            return semaphore;
        }

        // Unused names are swept out only when the map would otherwise grow.
        if semaphores.len() == semaphores.capacity() {
            semaphores.retain(|_, semaphore| semaphore.strong_count() > 0);
        }
        let semaphore = Arc::new(Semaphore::new(WIDTH));
        semaphores.insert(name.to_owned(), Arc::downgrade(&semaphore));
        semaphore
    }
}
