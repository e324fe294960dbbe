//! Completion, in a shell and through kubectl.

use clap::{Command, ValueEnum};
use clap_complete::Shell;

use crate::terminal;

/// kubectl runs a program of this name to complete `kubectl windlass`.
const SHIM: &str = "#!/bin/sh\nexec kubectl-windlass __complete \"$@\"\n";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # For `kubectl windlass`, in any shell where kubectl completes
  kubectl windlass completion kubectl > ~/.local/bin/kubectl_complete-windlass
  chmod +x ~/.local/bin/kubectl_complete-windlass

  # For `kubectl-windlass`
  source <(kubectl windlass completion bash)")]
pub struct Args {
    #[arg(value_parser = ["kubectl", "bash", "zsh", "fish", "powershell"])]
    shell: String,
}

pub fn script(args: &Args, mut command: Command) -> anyhow::Result<bool> {
    let mut text = Vec::new();
    match Shell::from_str(&args.shell, false) {
        Ok(shell) => clap_complete::generate(shell, &mut command, "kubectl-windlass", &mut text),
        Err(_) => text.extend(SHIM.bytes()),
    }
    Ok(terminal::print(&String::from_utf8(text)?).map(|()| true)?)
}

/// kubectl's protocol: a candidate on each line, and then `:4`, or `:0` to have files completed.
pub fn candidates(words: &[String], mut root: Command) -> anyhow::Result<bool> {
    root.build();
    let (partial, before) = words
        .split_last()
        .map_or(("", words), |(last, rest)| (last.as_str(), rest));
    let command = before.iter().fold(&root, |command, word| {
        command.find_subcommand(word).unwrap_or(command)
    });
    let spellings = |own: &clap::Arg| {
        own.get_long()
            .map(|long| format!("--{long}"))
            .into_iter()
            .chain(own.get_short().map(|short| format!("-{short}")))
    };
    let is_last = |own: &&clap::Arg| {
        own.get_action().takes_values() && spellings(own).any(|flag| Some(&flag) == before.last())
    };
    let mut found = match command.get_arguments().find(is_last) {
        Some(flag) => Vec::from_iter(
            flag.get_possible_values()
                .iter()
                .map(|own| own.get_name().to_owned()),
        ),
        None if partial.starts_with('-') => command
            .get_arguments()
            .filter(|own| !own.is_hide_set())
            .filter_map(|own| spellings(own).next())
            .collect(),
        None => command
            .get_subcommands()
            .filter(|own| !own.is_hide_set())
            .map(|own| own.get_name().to_owned())
            .collect(),
    };
    found.retain(|own| own.starts_with(partial));
    found.push(if found.is_empty() { ":0\n" } else { ":4\n" }.to_owned());
    Ok(terminal::print(&found.join("\n")).map(|()| true)?)
}
