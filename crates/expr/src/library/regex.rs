//! `matches`, `find` and `findAll`.

use std::{cell::RefCell, collections::HashMap};

use regex::Regex;

use super::{Declaration, global, method, scan, strings::limit};
use crate::{
    meter::{Meter, Result, failure},
    pattern,
    value::Val,
};

/// Patterns that come from `params` or an object are kept, up to this many for each thread.
const CACHED_PATTERNS: usize = 32;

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
];

type Cache = HashMap<String, Regex>;

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

fn compile_into(cache: &mut Cache, meter: &mut Meter, source: &str) -> Result<()> {
    meter.charge(source.len())?;

    let regex = match compile_by_tier(meter, source)? {
        Some(regex) => regex,
        None => {
            meter.charge(HUGE_COMPILE_COST)?;
            // To bound memory, the cache holds only one pattern of this size.
            cache.clear();
            pattern::compile(source).map_err(failure)?
        }
    };

    if cache.len() == CACHED_PATTERNS {
        cache.clear();
    }
    cache.insert(source.to_owned(), regex);
    Ok(())
}

/// Returns `None` if the pattern is larger than every tier.
fn compile_by_tier(meter: &mut Meter, source: &str) -> Result<Option<Regex>> {
    for tier in TIERS {
        meter.charge(tier.cost)?;
        match pattern::build(source, tier.bytes) {
            Ok(regex) => return Ok(Some(regex)),
            Err(regex::Error::CompiledTooBig(_)) => {}
            Err(error) => return Err(failure(pattern::describe(source, &error))),
        }
    }
    Ok(None)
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

        CACHE.with_borrow_mut(|cache| {
            if !cache.contains_key(source) {
                compile_into(cache, meter, source)?;
            }
            self.run(meter, &cache[source], &args[0], args.get(2))
        })
    }
}
