//! Asks registries about the images that policies want to be signed.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use windlass_admission::Need;
use windlass_preview::{Found, Images, State};
use windlass_registry::{Checker, Config, Flags, Lifetimes};
use windlass_signature::{Failure, ImageAnswers};

use crate::terminal;

/// No answer is looked up twice in one run.
const LIFETIMES: Lifetimes = Lifetimes {
    verified: Duration::from_secs(24 * 3600),
    other: Duration::from_secs(24 * 3600),
};
/// A pinned image can bring another rule or exception into play, and so another question.
const MAX_ROUNDS: usize = 4;

/// Returns `None` if no registry is to be called.
pub fn checker(
    flags: &Flags,
    state: &State,
    is_live: bool,
) -> anyhow::Result<Option<Arc<Checker>>> {
    let mut config = match &state.registry_settings {
        Some(chart) => Config::of_chart(&chart.registries, chart.trusted_root.as_deref())?,
        None => Config::default(),
    };
    config.take_flags(flags)?;

    let may_call = is_live || flags.registry_config.is_some();
    if !may_call || !state.policies.has_signatures() {
        return Ok(None);
    }
    Ok(Some(Checker::new(config, LIFETIMES, |_, _| {})?))
}

/// Gives the state the answers that the manifests need. That a registry does not answer this
/// machine says nothing of what it tells the webhook, so such an image stays unchecked.
pub async fn resolve(
    checker: &Arc<Checker>,
    state: &mut State,
    manifests: &[Found],
) -> anyhow::Result<()> {
    let mut answers = ImageAnswers::default();
    let mut asked = Vec::new();
    let mut outages = BTreeSet::new();

    for _ in 0..MAX_ROUNDS {
        let mut questions = Vec::new();
        for need in state.open_needs(manifests)? {
            if let Need::Image(question, _) = need
                && !asked.contains(&question)
            {
                asked.push(question.clone());
                questions.push(question);
            }
        }
        if questions.is_empty() {
            break;
        }

        for (step, answer) in checker.ask_all(questions).await.0 {
            if let Err(Failure::Unavailable(why)) = answer {
                outages.insert(why);
            } else {
                answers.0.insert(step, answer);
            }
        }
        state.namespaces_mut().images = Images::Asked(answers.clone());
    }

    outages.iter().for_each(|why| terminal::warn(why));
    Ok(())
}
