//! From a mutation as it is written to a [`Mutation`].

use serde::Deserialize;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, typed},
    json::drop_nulls,
    v1alpha1,
};
use windlass_expr::Environment;

use super::{Mutation, Patch, PatchType, Reinvocation, conform::Empties};
use crate::cel::{
    Compiler, Expression, FailurePolicy, GLOBALS, HeadSpec, Named, constraints::Constraints,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Written {
    param_kind: Value,
    match_constraints: Constraints,
    match_conditions: Vec<Named>,
    variables: Vec<Named>,
    failure_policy: FailurePolicy,
    mutations: Vec<WrittenPatch>,
    reinvocation_policy: Reinvocation,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenPatch {
    patch_type: PatchType,
    apply_configuration: Option<Source>,
    json_patch: Option<Source>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Source {
    expression: String,
}

struct Spec {
    head: HeadSpec,
    reinvocation: Reinvocation,
    /// The error says why the spec as it was written cannot be read.
    patches: Result<Vec<WrittenPatch>, FieldError>,
}

impl Mutation {
    /// Adds what is wrong to `faults`. Returns `None` if the mutation names no requests.
    pub fn compile(mut written: v1alpha1::Mutation, faults: &mut Vec<FieldError>) -> Option<Self> {
        drop_nulls(&mut written.spec);
        let mut spec = match read_spec(&written) {
            Ok(spec) => spec,
            Err(fault) => {
                faults.push(fault.clone());
                Spec {
                    head: HeadSpec::salvage(&written.spec)?,
                    reinvocation: Reinvocation::Never,
                    patches: Err(fault),
                }
            }
        };
        faults.extend(spec.head.match_constraints.leave_out_deletes().err());

        let mut compiler = Compiler::new(Environment::for_mutations(&GLOBALS), spec.head, faults);
        let patches: Vec<Patch> = match &spec.patches {
            Ok(patches) => (0..)
                .zip(patches)
                .map(|(index, patch)| compile_patch(&mut compiler, index, patch))
                .collect(),
            Err(fault) => vec![unreadable(fault)],
        };

        let expressions = Vec::from_iter(patches.iter().map(|patch| &patch.expression));
        let address = format!("mutations/{}", written.name);
        Some(Self {
            head: compiler.finish(address, written.params, &expressions, &[]),
            reinvocation: spec.reinvocation,
            empties: if written.keep_empty {
                Empties::Keep
            } else {
                Empties::Drop
            },
            patches,
        })
    }
}

fn read_spec(mutation: &v1alpha1::Mutation) -> Result<Spec, FieldError> {
    let written: Written = typed(&mutation.spec).map_err(|error| error.under("spec"))?;
    let head = HeadSpec {
        param_kind: written.param_kind,
        match_constraints: written.match_constraints,
        match_conditions: written.match_conditions,
        variables: written.variables,
        failure_policy: written.failure_policy,
    };

    head.check(&mutation.params)?;
    if written.mutations.is_empty() {
        return Err(FieldError::new(
            "spec.mutations",
            "is empty; give an applyConfiguration or a jsonPatch",
        ));
    }
    Ok(Spec {
        head,
        reinvocation: written.reinvocation_policy,
        patches: Ok(written.mutations),
    })
}

fn compile_patch(compiler: &mut Compiler<'_>, index: usize, written: &WrittenPatch) -> Patch {
    let (key, source, other) = match written.patch_type {
        PatchType::ApplyConfiguration => (
            "applyConfiguration",
            &written.apply_configuration,
            &written.json_patch,
        ),
        PatchType::JsonPatch => (
            "jsonPatch",
            &written.json_patch,
            &written.apply_configuration,
        ),
    };
    let field = format!("spec.mutations[{index}]");

    let (Some(source), None) = (source, other) else {
        let fault = FieldError::new(
            field,
            format!("does not suit its patchType; give {key} alone"),
        );
        let patch = unreadable(&fault);
        compiler.faults.push(fault);
        return patch;
    };
    Patch {
        patch_type: written.patch_type,
        expression: compiler.expression(format!("{field}.{key}.expression"), &source.expression),
    }
}

fn unreadable(fault: &FieldError) -> Patch {
    Patch {
        patch_type: PatchType::JsonPatch,
        expression: Expression::unreadable(fault.to_string()),
    }
}
