//! `gleaner service install` and `uninstall`: a systemd user unit that keeps the service running on this machine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use clap::Subcommand;
use gleaner_home::{is_on_network, this_machine};
use gleaner_protocol::shell::stderr_summary;
use gleaner_report::printable;
use gleaner_spec::Problem;
use serde_json::json;

use crate::context::{Context, state_paths};
use crate::exit::{CommandError, CommandResult};
use crate::terminal::document;

const UNIT: &str = "gleaner.service";
const TEMPLATE: &str = include_str!("../../../deploy/gleaner.service");

#[derive(Subcommand)]
pub(crate) enum ServiceCommand {
    /// Have systemd keep the service running on this machine, and on no other that shares your home
    Install {
        /// Flags for `gleaner serve`, as in `-- --listen 8642`
        #[arg(last = true, value_name = "FLAG")]
        flags: Vec<String>,
    },
    /// Stop that service, and remove its unit
    Uninstall,
}

pub(crate) fn run(command: ServiceCommand, context: Context) -> CommandResult {
    let configuration = env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let configuration = configuration.or_else(|| Some(env::home_dir()?.join(".config")));
    let file = configuration.ok_or_else(|| Problem::new("HOME is not set"))?.join("systemd/user").join(UNIT);
    // Without a user manager, nothing is to be written.
    systemctl(&["show", "--property=Version"])?;
    let text = match command {
        ServiceCommand::Install { flags } => install(&file, &flags)?,
        ServiceCommand::Uninstall => uninstall(&file)?,
    };
    context.output.show(|| printable(&text), || document(json!({ "unit": file })))
}

fn install(file: &Path, flags: &[String]) -> Result<String, CommandError> {
    let home = state_paths()?.home;
    let program = env::current_exe().map_err(CommandError::could_not_run)?;
    let machine = this_machine();
    let write = || {
        fs::create_dir_all(file.parent().unwrap_or(file))?;
        fs::write(file, unit(&machine, &program, flags, &home))
    };
    write().map_err(|error| CommandError::cannot_write(file, error))?;
    systemctl(&["daemon-reload"])?;
    systemctl(&["enable", UNIT])?;
    systemctl(&["restart", UNIT])?;
    let mut text = format!(
        "The service runs under systemd on {machine} alone. `gleaner shutdown` now restarts it, as after an upgrade.\n"
    );
    if !Command::new("loginctl")
        .args(["--no-ask-password", "enable-linger"])
        .output()
        .is_ok_and(|done| done.status.success())
    {
        text += "It will stop when you log out, as `loginctl enable-linger` failed; ask an administrator to run that for you.\n";
    }
    if is_on_network(&home) {
        text += &format!(
            "{} is on a network disk; a GLEANER_HOME on a local one is faster, and needs no ticket.\n",
            home.display()
        );
    }
    Ok(text)
}

fn uninstall(file: &Path) -> Result<String, CommandError> {
    if !file.exists() {
        return Ok("No unit is installed.\n".into());
    }
    systemctl(&["disable", "--now", UNIT])?;
    fs::remove_file(file).map_err(|error| CommandError::cannot_write(file, error))?;
    systemctl(&["daemon-reload"])?;
    Ok("The unit is removed. Commands start the service when they need it.\n".into())
}

/// The unit of `deploy/`, for that machine, program and state folder.
fn unit(machine: &str, program: &Path, flags: &[String], home: &Path) -> String {
    // In a unit, `%` begins a specifier, and in a command's arguments `$` begins a variable.
    let quoted = |word: &str| {
        format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('%', "%%"))
    };
    let flags = String::from_iter(flags.iter().map(|flag| format!(" {}", quoted(&flag.replace('$', "$$")))));
    let line = |line: &str| match line.split('=').next() {
        Some("#ConditionHost") => format!("ConditionHost={machine}\n"),
        Some("ExecStart") => {
            let [program, home] =
                [program.display().to_string(), format!("GLEANER_HOME={}", home.display())].map(|it| quoted(&it));
            format!("ExecStart={program} serve{flags}\nEnvironment={home}\n")
        }
        _ => format!("{line}\n"),
    };
    TEMPLATE.lines().skip_while(|line| !line.starts_with('[')).map(line).collect()
}

fn systemctl(arguments: &[&str]) -> Result<(), CommandError> {
    let cause = match Command::new("systemctl").arg("--user").args(arguments).output() {
        Ok(done) if done.status.success() => return Ok(()),
        Ok(done) => stderr_summary(&String::from_utf8_lossy(&done.stderr)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => "this machine has no systemd".into(),
        Err(error) => error.to_string(),
    };
    Err(CommandError::could_not_run(format!(
        "`systemctl --user {}` failed: {cause}; without systemd, start `gleaner serve` from cron or tmux",
        arguments.join(" ")
    )))
}
