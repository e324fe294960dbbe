//! Answers an expression's lookups and access checks from the facts.

use std::cell::RefCell;

use serde_json::Value;
use windlass_api::json::Lenient;
use windlass_expr::{
    AccessCheck, AccessDecision, Error, Host, failure,
    lookup::{Collection, Source, Wanted},
};

use crate::{Facts, Need};

pub(super) struct Asker<'a> {
    wanted: &'a Wanted,
    caller: &'a Value,
    facts: &'a Facts<'a>,
    pub unanswered: RefCell<Vec<Need>>,
}

impl<'a> Asker<'a> {
    pub fn new(wanted: &'a Wanted, caller: &'a Value, facts: &'a Facts<'a>) -> Self {
        Self {
            wanted,
            caller,
            facts,
            unanswered: RefCell::default(),
        }
    }
}

impl Host for Asker<'_> {
    fn collection(&self, source: &Source) -> Result<&Collection, Error> {
        self.facts
            .lookups
            .get(source, self.wanted)
            .map_err(|unavailable| Error::Failed(unavailable.to_string().into()))
    }

    fn authorize(&self, check: &AccessCheck) -> Result<AccessDecision, Error> {
        let need = Need::Access(check.review_spec(self.caller));
        let Some(status) = self.facts.answers.get(&need) else {
            self.unanswered.borrow_mut().push(need);
            return Err(failure("only a cluster's authorizer can answer this"));
        };
        if status.is_null() {
            return Err(failure("the authorizer did not answer"));
        }

        Ok(AccessDecision {
            is_allowed: status["allowed"] == true,
            reason: status["reason"].text().to_owned(),
            error: status["evaluationError"].text().to_owned(),
        })
    }
}
