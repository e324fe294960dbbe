//! Completion, in a shell and through kubectl.

use clap::{Arg, Command, ValueEnum};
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
    terminal::print(&String::from_utf8(text)?)?;
    Ok(true)
}

/// Answers in kubectl's protocol: a candidate on each line, and then `:4`, or only `:0` to have
/// files completed.
pub fn candidates(words: &[String], mut root: Command) -> anyhow::Result<bool> {
    root.build();
    let (partial, before) = match words.split_last() {
        Some((last, rest)) => (last.as_str(), rest),
        None => ("", words),
    };
    let mut command = &root;
    for word in before {
        command = command.find_subcommand(word).unwrap_or(command);
    }

    let mut lines = next_words(command, before.last(), partial);
    lines.retain(|candidate| candidate.starts_with(partial));
    let directive = if lines.is_empty() { ":0\n" } else { ":4\n" };
    lines.push(directive.to_owned());

    terminal::print(&lines.join("\n"))?;
    Ok(true)
}

/// Lists the values of the flag that `previous` names, or else the flags or the subcommands.
fn next_words(command: &Command, previous: Option<&String>, partial: &str) -> Vec<String> {
    let awaits_value = |flag: &&Arg| {
        flag.get_action().takes_values()
            && previous.is_some_and(|word| spellings(flag).contains(word))
    };

    if let Some(flag) = command.get_arguments().find(awaits_value) {
        let values = flag.get_possible_values();
        values
            .iter()
            .map(|value| value.get_name().to_owned())
            .collect()
    } else if partial.starts_with('-') {
        command
            .get_arguments()
            .filter(|flag| !flag.is_hide_set())
            .filter_map(|flag| spellings(flag).into_iter().next())
            .collect()
    } else {
        command
            .get_subcommands()
            .filter(|subcommand| !subcommand.is_hide_set())
            .map(|subcommand| subcommand.get_name().to_owned())
            .collect()
    }
}

/// The long spelling comes first.
fn spellings(flag: &Arg) -> Vec<String> {
    let long = flag.get_long().map(|long| format!("--{long}"));
    let short = flag.get_short().map(|short| format!("-{short}"));
    long.into_iter().chain(short).collect()
}
