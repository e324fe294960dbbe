//! One attestation that a requirement asks for.

use std::fmt;

use serde_json::Value;
use windlass_api::{decode::FieldError, v1alpha1::AttestationRequirement};
use windlass_expr::{Activation, Environment, Program};

use crate::evidence::SIGNATURE_PREDICATE;

#[derive(Debug)]
pub(crate) struct WantedAttestation {
    pub predicate_type: String,
    condition: Option<Condition>,
}

#[derive(Debug)]
struct Condition {
    source: String,
    environment: Environment,
    program: Program,
}

impl WantedAttestation {
    pub fn compile(written: &AttestationRequirement) -> Result<Self, FieldError> {
        let predicate_type = written.predicate_type.clone();
        if predicate_type == SIGNATURE_PREDICATE {
            let fix = "is that of a signature, which is required anyway; remove the entry";
            return Err(FieldError::new("predicateType", fix));
        }
        if !predicate_type.contains(':') {
            let fix = "is no URI; in place of cosign's short name, give the type in full, \
                such as https://slsa.dev/provenance/v1";
            return Err(FieldError::new("predicateType", fix));
        }

        let condition = written.expression.as_deref().map(Condition::compile);
        Ok(Self {
            predicate_type,
            condition: condition.transpose()?,
        })
    }

    /// The error reads on from "an attestation". It quotes nothing of the predicate, which a tenant
    /// may not be allowed to read. `predicate` is called only if there is an expression.
    pub fn check<'a>(&self, predicate: impl FnOnce() -> &'a Value) -> Result<(), &'static str> {
        let Some(condition) = &self.condition else {
            return Ok(());
        };

        let globals = [predicate()];
        let mut activation = Activation::new(&condition.environment, &globals);
        match activation
            .eval(&condition.program)
            .map(|value| value.as_bool())
        {
            Ok(Some(true)) => Ok(()),
            Ok(Some(false)) => Err("for which the expression is false"),
            Ok(None) => Err("for which the expression is neither true nor false"),
            Err(_) => Err("on which the expression fails, as it does on a missing field"),
        }
    }
}

impl fmt::Display for WantedAttestation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an attestation of {}", self.predicate_type)?;
        match &self.condition {
            Some(condition) => write!(f, " with `{:.200}`", condition.source),
            None => Ok(()),
        }
    }
}

impl Condition {
    fn compile(source: &str) -> Result<Self, FieldError> {
        let environment = Environment::new(&["predicate"]);
        let program = environment
            .compile(source)
            .map_err(|error| FieldError::new("expression", error.to_string()))?;

        if program.reads_authorizer() || !environment.lookups([&program]).0.is_empty() {
            let fix = "its result is kept, so it may read only `predicate`; remove the lookup";
            return Err(FieldError::new("expression", fix));
        }
        Ok(Self {
            source: source.trim().to_owned(),
            environment,
            program,
        })
    }
}
