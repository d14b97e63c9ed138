//! `gleaner man` and `gleaner completions`, both made from the grammar.

use std::io::{self, Write};

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use gleaner_report as report;
use gleaner_service::now;
use serde_json::json;

use super::examples::grammar;
use super::output::{Output, Refusal, Status};

pub(super) fn completions(shell: Shell, output: Output) -> Result<Status, Refusal> {
    // Hidden commands would be offered too.
    let whole = grammar();
    let mut visible = Command::new("gleaner")
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments())
        .subcommands(commands_of(&whole));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible, "gleaner", &mut script);
    show(&script, output)
}

pub(super) fn man(output: Output) -> Result<Status, Refusal> {
    show(&page().map_err(Refusal::could_not_run)?, output)
}

fn show(text: &[u8], output: Output) -> Result<Status, Refusal> {
    let text = String::from_utf8_lossy(text);
    output.show(|| text.to_string(), || report::document(now(), json!({ "text": text }))).map(|()| Status::Done)
}

fn commands_of(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|inner| !inner.is_hide_set())
}

/// One page for all commands, so that it can be read without being installed.
fn page() -> io::Result<Vec<u8>> {
    let (mut whole, mut page) = (grammar().disable_help_subcommand(true), Vec::new());
    whole.build();
    let man = Man::new(whole.clone()).title("GLEANER").date("\"\"").manual("User Commands");
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    page.write_all(include_bytes!("manual/description.roff"))?;
    man.render_options_section(&mut page)?;
    writeln!(page, ".SH COMMANDS")?;
    commands_of(&whole).try_for_each(|command| describe(command, &mut page))?;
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
