//! `matches`, `find`, `findAll` and `regex.replace`.

use std::{cell::RefCell, sync::Arc};

use regex::Regex;

use super::{Declaration, global, method, scan, strings::limit};
use crate::{
    meter::{Meter, Result, failure},
    pattern,
    pattern_cache::{CompiledPattern, PatternCache},
    value::Val,
};

/// A limit on a pattern's compiled size, and what it costs to try within it.
struct Tier {
    bytes: usize,
    cost: usize,
}

/// Most patterns fit the first, and compile in well under a millisecond.
const TIERS: [Tier; 2] = [
    Tier {
        bytes: 32 << 10,
        cost: 1000,
    },
    Tier {
        bytes: 1 << 20,
        cost: 50_000,
    },
];
const HUGE_COMPILE_COST: usize = 600_000;

pub(super) const FUNCTIONS: &[Declaration] = &[
    global("matches", 2..=2, |meter, args| {
        Search::Matches.run_computed(meter, args)
    }),
    method("matches", 2..=2, |meter, args| {
        Search::Matches.run_computed(meter, args)
    }),
    method("find", 2..=2, |meter, args| {
        Search::Find.run_computed(meter, args)
    }),
    method("findAll", 2..=3, |meter, args| {
        Search::FindAll.run_computed(meter, args)
    }),
    global("regex.replace", 3..=3, replace),
];

thread_local! {
    /// This saves time from one activation to the next, and never changes what one is charged.
    static THREAD_CACHE: RefCell<PatternCache> = RefCell::default();
}

/// Returns a pattern that comes from `params` or an object. An activation pays for compiling it at
/// its first use, even if the thread has it compiled, so no verdict depends on earlier requests.
fn computed_pattern(meter: &mut Meter, source: &str) -> Result<Arc<CompiledPattern>> {
    if let Some(pattern) = meter.paid_patterns.get(source) {
        return Ok(pattern);
    }
    meter.charge(source.len())?;

    let pattern = match THREAD_CACHE.with_borrow_mut(|cache| cache.get(source)) {
        Some(pattern) => {
            meter.charge(pattern.cost)?;
            pattern
        }
        None => {
            let pattern = Arc::new(compile(meter, source)?);
            THREAD_CACHE.with_borrow_mut(|cache| cache.insert(source, &pattern));
            pattern
        }
    };

    meter.paid_patterns.insert(source, &pattern);
    Ok(pattern)
}

/// In the replacement, a backslash and a digit stand for a group, and two backslashes for one.
fn replace<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let source = scan(meter, &args[1])?;
    let pattern = computed_pattern(meter, source)?;
    meter.charge(args[0].weight().saturating_mul(1 + source.len() / 16))?;
    let text = args[0].text()?;
    let replacement = args[2].text()?;

    let mut replaced = String::new();
    let mut end = 0;
    for groups in pattern.regex.captures_iter(text) {
        meter.charge(1 + text.len() / 1000 + replacement.len())?;
        let found = groups.get_match();
        replaced += &text[end..found.start()];
        end = found.end();

        let mut letters = replacement.chars();
        while let Some(letter) = letters.next() {
            if letter != '\\' {
                replaced.push(letter);
                continue;
            }
            match letters.next() {
                Some('\\') => replaced.push('\\'),
                Some(digit) if let Some(index) = digit.to_digit(10) => {
                    let group = groups
                        .get(index as usize)
                        .map_or("", |group| group.as_str());
                    meter.charge_bytes(group.len())?;
                    replaced += group;
                }
                _ => return Err(failure("a backslash needs a digit or another backslash")),
            }
        }
    }
    Ok((replaced + &text[end..]).into())
}

/// Tries ever larger limits on the size, and charges for each try before it is made.
fn compile(meter: &mut Meter, source: &str) -> Result<CompiledPattern> {
    let mut cost = 0;

    for tier in TIERS {
        meter.charge(tier.cost)?;
        cost += tier.cost;

        match pattern::build(source, tier.bytes) {
            Ok(regex) => {
                return Ok(CompiledPattern {
                    regex,
                    cost,
                    is_huge: false,
                });
            }
            Err(regex::Error::CompiledTooBig(_)) => {}
            Err(error) => return Err(failure(pattern::describe(source, &error))),
        }
    }

    meter.charge(HUGE_COMPILE_COST)?;
    Ok(CompiledPattern {
        regex: pattern::compile(source).map_err(failure)?,
        cost: cost + HUGE_COMPILE_COST,
        is_huge: true,
    })
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Search {
    Matches,
    Find,
    FindAll,
}

impl Search {
    pub(crate) fn named(name: &str) -> Option<Self> {
        match name {
            "matches" => Some(Self::Matches),
            "find" => Some(Self::Find),
            "findAll" => Some(Self::FindAll),
            _ => None,
        }
    }

    pub(crate) fn run<'a>(
        self,
        meter: &mut Meter,
        regex: &Regex,
        text: &Val<'a>,
        count: Option<&Val<'a>>,
    ) -> Result<Val<'a>> {
        meter.charge(text.weight().saturating_mul(1 + regex.as_str().len() / 16))?;
        let text = text.text()?;

        match self {
            Self::Matches => Ok(regex.is_match(text).into()),
            Self::Find => {
                let found = regex.find(text).map_or("", |found| found.as_str());
                Ok(found.to_owned().into())
            }
            Self::FindAll => regex
                .find_iter(text)
                .take(limit(count)?)
                .map(|found| {
                    // Each search may read to the end of the text.
                    meter.charge(1 + text.len() / 1000)?;
                    Ok(found.as_str().to_owned())
                })
                .collect(),
        }
    }

    /// Runs a search whose pattern is not a literal, and so was not compiled with the expression.
    fn run_computed<'a>(self, meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
        let source = scan(meter, &args[1])?;
        let pattern = computed_pattern(meter, source)?;
        self.run(meter, &pattern.regex, &args[0], args.get(2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::EXPRESSION_BUDGET;

    /// What a new activation is charged for using a pattern so many times.
    fn cost_of(source: &str, uses: usize) -> u64 {
        let mut meter = Meter::new(EXPRESSION_BUDGET);
        for _ in 0..uses {
            computed_pattern(&mut meter, source).unwrap();
        }
        EXPRESSION_BUDGET - meter.remaining
    }

    #[test]
    fn an_activation_pays_once_for_a_pattern_whether_or_not_the_thread_has_it() {
        for (source, compile_cost) in [("a+", 1000), (r"\pL{3}", 51_000), (r"\pL{40}", 651_000)] {
            let expected = compile_cost + source.len() as u64;

            assert_eq!(cost_of(source, 1), expected, "{source}");
            assert!(THREAD_CACHE.with_borrow_mut(|cache| cache.get(source).is_some()));
            assert_eq!(cost_of(source, 1), expected, "{source}");
            assert_eq!(cost_of(source, 100), expected, "{source}");
        }
    }
}
