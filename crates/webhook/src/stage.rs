//! The paths that we serve, and the stage of admission that each stands for.

use windlass_admission::{Entry, Stage};

#[derive(Clone, Copy)]
pub struct Route {
    pub path: &'static str,
    pub stage: Stage,
}

pub const ROUTES: [Route; 5] = [
    Route {
        path: "/mutate/once",
        stage: Stage::MutateOnce,
    },
    Route {
        path: "/mutate",
        stage: Stage::Mutate,
    },
    Route {
        path: "/validate",
        stage: Stage::Validate(None),
    },
    Route {
        path: "/validate/enforce",
        stage: Stage::Validate(Some(Entry::Enforce)),
    },
    Route {
        path: "/validate/advise",
        stage: Stage::Validate(Some(Entry::Advise)),
    },
];
