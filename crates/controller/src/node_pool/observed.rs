//! What a pass reads afresh, beside what the watches keep in the world.

use std::collections::HashSet;

use jiff::Timestamp;

use super::provider::Listing;

pub struct Observed {
    pub listing: Listing,
    /// The provider IDs of the cordoned nodes on which the API server itself has just shown no pod
    /// but fixtures.
    pub drained: HashSet<String>,
    pub now: Timestamp,
}
