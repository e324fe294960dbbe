//! Compiles the CEL of a rule or a mutation. What does not compile is noted, and fails when it is
//! reached.

use serde::Deserialize;
use serde_json::Value;
use windlass_api::decode::{FieldError, typed};
use windlass_expr::Environment;

use super::{Expression, FailurePolicy, Head, constraints::Constraints, reads::Reads};

/// The fields that a ValidatingAdmissionPolicy and a MutatingAdmissionPolicy both have.
#[derive(Default)]
pub(crate) struct HeadSpec {
    pub param_kind: Value,
    pub match_constraints: Constraints,
    pub match_conditions: Vec<Named>,
    pub variables: Vec<Named>,
    pub failure_policy: FailurePolicy,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Named {
    name: String,
    expression: String,
}

impl HeadSpec {
    pub fn check(&self, params: &Value) -> Result<(), FieldError> {
        self.match_constraints
            .check()
            .map_err(|error| error.under("spec.matchConstraints"))?;

        if !self.param_kind.is_null() && params.is_null() {
            return Err(FieldError::new(
                "params",
                "is missing, and the spec has a paramKind; put the parameter object here",
            ));
        }
        Ok(())
    }

    /// A spec that cannot be read as a whole may still say which requests it is for, and how it
    /// fails.
    pub fn salvage(written: &Value) -> Option<Self> {
        Some(Self {
            match_constraints: Constraints::salvage(&written["matchConstraints"])?,
            match_conditions: typed(&written["matchConditions"]).unwrap_or_default(),
            failure_policy: typed(&written["failurePolicy"]).unwrap_or_default(),
            ..Self::default()
        })
    }
}

pub(crate) struct Compiler<'a> {
    environment: Environment,
    spec: HeadSpec,
    conditions: Vec<Expression>,
    pub faults: &'a mut Vec<FieldError>,
}

impl<'a> Compiler<'a> {
    pub fn new(
        mut environment: Environment,
        mut spec: HeadSpec,
        faults: &'a mut Vec<FieldError>,
    ) -> Self {
        // A variable that does not compile stays undefined, so those that read it fail too.
        for (index, Named { name, expression }) in spec.variables.iter().enumerate() {
            if let Err(error) = environment.define(name, expression) {
                let field = format!("spec.variables[{index}].expression");
                faults.push(FieldError::new(field, error.to_string()));
            }
        }

        let conditions = std::mem::take(&mut spec.match_conditions);
        let mut compiler = Self {
            environment,
            spec,
            conditions: Vec::new(),
            faults,
        };
        for (index, condition) in conditions.iter().enumerate() {
            let field = format!("spec.matchConditions[{index}].expression");
            let compiled = compiler.expression(field, &condition.expression);
            compiler.conditions.push(compiled);
        }
        compiler
    }

    pub fn expression(&mut self, field: String, source: &str) -> Expression {
        let program = self
            .environment
            .compile(source)
            .map_err(|error| error.to_string());
        if let Err(why) = &program {
            self.faults.push(FieldError::new(field, why));
        }

        Expression {
            source: source.trim().to_owned(),
            program,
        }
    }

    /// The outcome depends on the `deciding` expressions, and only its words on the `messages`.
    pub fn finish(
        self,
        address: String,
        params: Value,
        deciding: &[&Expression],
        messages: &[&Expression],
    ) -> Head {
        let deciding = self.conditions.iter().chain(deciding.iter().copied());
        let programs = deciding
            .clone()
            .map(|expression| expression.program.as_ref().ok());
        let reads = Reads::of(&self.environment, programs);

        let all = deciding.chain(messages.iter().copied());
        let lookups = self
            .environment
            .lookups(all.flat_map(|expression| &expression.program));

        Head {
            address: address.into(),
            field: String::new(),
            constraints: self.spec.match_constraints,
            reads,
            lookups,
            failure_policy: self.spec.failure_policy,
            environment: self.environment,
            params,
            conditions: self.conditions,
        }
    }
}
