//! `gleaner man` and `gleaner completions`, both made from the grammar.

use std::io::{self, Write};

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use serde_json::json;

use crate::args::grammar;
use crate::context::Context;
use crate::exit::{CommandError, CommandResult};
use crate::terminal::{Output, document};

pub(crate) fn completions(shell: Shell, context: Context) -> CommandResult {
    // The script is made from a copy without the hidden commands, as clap would offer those too.
    let whole = grammar();
    let mut visible = Command::new("gleaner")
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments())
        .subcommands(commands_of(&whole));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible, "gleaner", &mut script);
    show(&script, context.output)
}

pub(crate) fn man(context: Context) -> CommandResult {
    show(&page().map_err(CommandError::could_not_run)?, context.output)
}

fn show(text: &[u8], output: Output) -> CommandResult {
    let text = String::from_utf8_lossy(text);
    output.show(|| text.to_string(), || document(json!({ "text": text })))
}

fn commands_of(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|inner| !inner.is_hide_set())
}

/// One page for all commands, so that it can be read without being installed.
fn page() -> io::Result<Vec<u8>> {
    let mut whole = grammar().disable_help_subcommand(true);
    whole.build();
    let mut page = Vec::new();
    let man = Man::new(whole.clone()).title("GLEANER").date("\"\"").manual("User Commands");
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    page.write_all(include_bytes!("manual/description.roff"))?;
    man.render_options_section(&mut page)?;
    writeln!(page, ".SH COMMANDS")?;
    for command in commands_of(&whole) {
        describe(command, &mut page)?;
    }
    page.write_all(include_bytes!("manual/reference.roff"))?;
    Ok(page)
}

fn describe(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    if command.has_subcommands() {
        return commands_of(command).try_for_each(|inner| describe(inner, page));
    }
    // The options that every command has are given once, above.
    let is_common = |arg: &clap::Arg| arg.is_global_set() || arg.get_id() == "help";
    let man = Man::new(command.clone().mut_args(|arg| if is_common(&arg) { arg.hide(true) } else { arg }));
    let mut sections = Vec::new();
    man.render_synopsis_section(&mut sections)?;
    man.render_description_section(&mut sections)?;
    man.render_options_section(&mut sections)?;

    let mut roff = Roff::new();
    roff.control("SS", [command.get_bin_name().unwrap_or_default()]).to_writer(page)?;
    for line in String::from_utf8_lossy(&sections).lines() {
        writeln!(page, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
    }
    let remarks = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    Roff::new().control("PP", []).control("nf", []).text([roman(remarks)]).control("fi", []).to_writer(page)
}
