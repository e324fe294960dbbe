//! `snapshot`: the cluster as a `--state` file that is safe to pass on.

mod needed;
mod redact;

use std::collections::HashSet;

use anyhow::ensure;
use serde_json::{Value, json};
use windlass_api::{packed::Packing, version::KubeVersion};
use windlass_preview::{Found, Hidden, Identity, version};

use crate::{
    session::Session,
    source::live,
    terminal::{self, Format},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl windlass snapshot > cluster.yaml
  kubectl windlass explain -f deployment.yaml --state cluster.yaml")]
pub struct Args {
    /// The form of the file
    #[arg(long, short, default_value = "yaml", value_parser = ["yaml", "json"])]
    output: String,
}

pub async fn run(
    args: &Args,
    session: &Session,
    asked: Option<KubeVersion>,
) -> anyhow::Result<bool> {
    let cluster = live::read(session, live::Part::All, Packing::Off, &[]).await?;
    ensure!(
        cluster.hidden == Hidden::default(),
        "a snapshot needs the right to list pods, nodes, storage and policies in every namespace"
    );

    let mut found = cluster.objects;
    if let Some(asked) = asked {
        found.retain(|found| !version::is_record(&found.object));
        found.push(Found::live(version::record(asked)));
    }

    let needed = needed::read(&session.client, &found).await?;
    let has_fuller_copy: HashSet<Identity> = needed.iter().map(Identity::of).collect();
    found.retain(|found| !has_fuller_copy.contains(&Identity::of(&found.object)));

    let engines_read = found
        .into_iter()
        .filter_map(|found| redact::redacted(found.object));
    let items: Vec<Value> = needed.into_iter().chain(engines_read).collect();
    if args.output == "json" {
        Format::Json.print(
            &json!({"apiVersion": "v1", "kind": "List", "items": items}),
            |_| {},
        )?;
    } else {
        terminal::print(&serde_saphyr::to_string_multiple(&items)?)?;
    }
    Ok(true)
}
