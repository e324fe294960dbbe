//! From source to [`Program`]. This file parses within safe limits, and `lower` does the rest.

mod lookup;
mod lower;

use std::thread;

use cel::{common::ast::IdedExpr, parser::PrattParser};

use crate::program::Program;

const MAX_SOURCE_BYTES: usize = 100_000;
const MAX_NODES: usize = 4096;
/// The parser's tree can be as deep as its source is long, and is walked and dropped recursively,
/// so a source longer than this is parsed on a stack of its own.
const SHALLOW_BYTES: usize = 256;
const DEEP_STACK_BYTES: usize = 64 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CompileError {
    #[error("syntax error at line {line}, column {column}: {message}")]
    Syntax {
        line: isize,
        column: isize,
        message: String,
    },
    #[error("{0}")]
    Invalid(String),
}

type Result<T> = std::result::Result<T, CompileError>;

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(CompileError::Invalid(message.into()))
}

/// The names that expressions may use: globals, and `variables.<name>`.
#[derive(Debug)]
pub struct Environment {
    globals: &'static [&'static str],
    /// Whether expressions may build `Object{}` and `JSONPatch{}`.
    has_patch_types: bool,
    pub(crate) variables: Vec<Variable>,
}

#[derive(Debug)]
pub(crate) struct Variable {
    name: String,
    pub(crate) program: Program,
}

impl Environment {
    /// An activation gives the globals' values in this order. There can be at most 32 globals.
    pub fn new(globals: &'static [&'static str]) -> Self {
        Self {
            globals,
            has_patch_types: false,
            variables: Vec::new(),
        }
    }

    /// An environment whose expressions may build `Object{}` and `JSONPatch{}`.
    pub fn for_mutations(globals: &'static [&'static str]) -> Self {
        Self {
            has_patch_types: true,
            ..Self::new(globals)
        }
    }

    /// Adds a variable, which may read the earlier ones and is evaluated at most once, when read.
    pub fn define(&mut self, name: &str, source: &str) -> Result<()> {
        if self.variables.iter().any(|variable| variable.name == name) {
            return invalid(format!(
                "the variable {name:?} is defined twice; rename one"
            ));
        }

        let program = self.compile(source)?;
        self.variables.push(Variable {
            name: name.to_owned(),
            program,
        });
        Ok(())
    }

    pub fn compile(&self, source: &str) -> Result<Program> {
        if source.len() > MAX_SOURCE_BYTES {
            return invalid(format!(
                "longer than {MAX_SOURCE_BYTES} bytes; split it into variables"
            ));
        }
        if source.len() <= SHALLOW_BYTES {
            return self.parse_and_lower(source);
        }

        thread::scope(|scope| {
            // Failing to start a thread is like running out of memory, and is no fault of the
            // expression. It panics because a policy that was taken for broken has no effect.
            let compiler = thread::Builder::new()
                .stack_size(DEEP_STACK_BYTES)
                .spawn_scoped(scope, || self.parse_and_lower(source))
                .expect("the process cannot start a thread");

            match compiler.join() {
                Ok(outcome) => outcome,
                Err(_) => invalid("the parser failed on this expression; write it another way"),
            }
        })
    }

    fn parse_and_lower(&self, source: &str) -> Result<Program> {
        let ast = parse(source)?;
        lower::lower(self, &ast)
    }
}

fn parse(source: &str) -> Result<IdedExpr> {
    let parser = PrattParser::new()
        .enable_optional_syntax(true)
        .enable_ident_escape_syntax(true)
        .max_expression_node_count(MAX_NODES);

    parser.parse(source).map_err(|failure| {
        let first = failure.errors.first();
        let (line, column) = first.map_or((0, 0), |error| error.pos);
        let message = first.map_or("", |error| error.msg.as_str());
        CompileError::Syntax {
            line,
            column,
            message: message.trim_start_matches("Syntax error: ").to_owned(),
        }
    })
}
