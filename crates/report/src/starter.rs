//! The file that `gleaner init` writes.

use std::path::Path;

use crate::{count, printable};

pub struct Alias {
    pub name: String,
    /// What ssh would connect to.
    pub machine: String,
}

/// The starter file. Every host is commented out, as an alias may well be a production server.
pub fn xml(aliases: &[Alias], ssh_config: Option<&Path>) -> String {
    let example = [Alias { name: "me@server.example.org".into(), machine: String::new() }];
    let aliases = if aliases.is_empty() { &example } else { aliases };
    let config = ssh_config.map(|path| format!(" config=\"{}\"", text(&path.to_string_lossy()))).unwrap_or_default();
    let mut local = String::from("local");
    while aliases.iter().any(|alias| alias.name == local) {
        local.push('_');
    }
    let mut hosts = format!("    <!-- <host id=\"{local}\"/> --> <!-- this machine -->\n");
    for (position, Alias { name, machine }) in aliases.iter().enumerate() {
        let name = text(name);
        let twin = aliases[..position].iter().find(|other| other.machine == *machine);
        let remark = twin.map(|twin| format!(" <!-- the same address as {} -->", text(&twin.name))).unwrap_or_default();
        hosts += &format!("    <!-- <host id=\"{name}\"><ssh server=\"{name}\"{config}/></host> -->{remark}\n");
    }
    include_str!("starter.xml").replace("HOSTS\n", &hosts)
}

/// `name` escaped so that it means the same in an attribute whether that is in a comment, where `--` may not stand, or
/// not.
fn text(name: &str) -> String {
    quick_xml::escape::escape(printable(name)).replace("--", "-&#45;").replace("${", "$${")
}

pub fn next_steps(file: &str, aliases: usize) -> String {
    let word = shlex::try_quote(file).unwrap_or(file.into());
    let hosts = match aliases {
        0 => "No ssh alias was found, so it shows how to add a host.".into(),
        _ => format!("It has {} from your ssh config, commented out until you choose.", count(aliases, "host")),
    };
    printable(&format!(
        "Wrote {file}. {hosts}\nAs it is, it runs on this machine:\n\n  gleaner run {word}\n  gleaner results --value square\n"
    ))
}
