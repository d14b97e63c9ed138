//! The documentation's examples run, or at least are understood, and its links lead somewhere.

mod how_to;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::support::{Lab, Login, Pool, contents};

fn page(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn pages() -> Vec<PathBuf> {
    let names = contents(&page("docs")).into_iter().filter(|name| name.ends_with(".md"));
    names.map(|name| page("docs").join(name)).chain(["README.md", "CONTRIBUTING.md"].map(page)).collect()
}

/// Each with its language.
fn blocks(page: &Path) -> Vec<(String, String)> {
    let text = fs::read_to_string(page).unwrap();
    let fenced = text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    fenced.map(|(language, code)| (language.into(), code.into())).collect()
}

/// Where `gleaner` is on the PATH, and `ws1` and `ws2` are hosts. The working folder is empty.
fn workplace() -> (Lab, Pool) {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 2]));
    let config = fs::read_to_string(pool.config()).unwrap();
    lab.write("../bin/config", &config.replace("Host h0", "Host ws1").replace("Host h1", "Host ws2"));
    lab.write("../bin/ssh", "#!/bin/sh\nPATH=${PATH#*:} exec ssh -F \"${0%/*}/config\" \"$@\"\n");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_gleaner"), lab.folder.join("../bin/gleaner")).unwrap();
    (lab, pool)
}

/// Runs a script in a [`workplace`], up to its first command that fails.
fn try_shell(lab: &Lab, script: &str) -> Output {
    let (model, mut shell) = (lab.command(&[]), Command::new("sh"));
    shell
        .args(["-ec", script])
        .current_dir(&lab.folder)
        .envs(model.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let programs = lab.folder.with_file_name("bin");
    shell.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap())).output().unwrap()
}

#[track_caller]
fn shell(lab: &Lab, script: &str) -> Output {
    let done = try_shell(lab, script);
    assert!(done.status.success(), "{script}\n{}", String::from_utf8_lossy(&done.stderr));
    done
}

#[test]
fn the_tutorial_finds_pi() {
    let (lab, _pool) = workplace();
    for (language, code) in blocks(&page("docs/tutorial.md")) {
        match language.as_str() {
            "xml" => lab.write(code.split_whitespace().nth(1).unwrap(), &code),
            _ => drop(shell(&lab, &code)),
        }
    }
    assert!((lab.read("mean.txt").trim().parse::<f64>().unwrap() - std::f64::consts::PI).abs() < 0.1);
    assert_eq!((contents(&lab.folder.join("out")).len(), lab.read("pi.csv").lines().count()), (12, 17));
}

#[test]
fn the_readmes_commands_and_the_translations_from_gnu_parallel_run() {
    let (lab, _pool) = workplace();
    for (name, text) in [
        ("names.txt", "b\na\nb\n"),
        ("rows.csv", "rate\n0.5\n"),
        ("model/a", ""),
        ("requirements.txt", ""),
        ("train.py", "import sys\nprint('loss:', sys.argv[2])\n"),
        ("sim", "#!/bin/sh\necho $1 >out/$1.csv\n"),
    ] {
        lab.write(name, text);
    }
    let (moving, readme) = (fs::read_to_string(page("docs/moving.md")).unwrap(), blocks(&page("README.md")));
    let translations =
        moving.split('`').filter(|code| code.contains("gleaner run --")).map(|code| code.replace("\\|", "|"));
    let scripts = readme.iter().filter(|(language, _)| language == "sh").map(|(_, code)| code.replace("\\\n", ""));
    let text = String::from_iter(scripts);
    let commands =
        text.lines().filter(|line| line.starts_with("gleaner") && !line.starts_with("gleaner ui")).map(String::from);
    let all = Vec::from_iter(translations.chain(commands));
    all.iter().for_each(|command| drop(shell(&lab, command)));
    assert!(all.len() >= 10);
    assert_eq!([lab.read("names.txt.out"), lab.read("out/9.csv")], ["a\nb\n", "9\n"]);
}

#[test]
fn every_command_in_the_docs_has_only_flags_that_exist_and_all_xml_is_understood() {
    let (lab, mut checked) = (Lab::new(), 0);
    for (language, code) in pages().iter().flat_map(|page| blocks(page)) {
        let code = code.replace("\\\n", "");
        for line in code.lines().filter_map(|line| line.trim_start_matches("$ ").strip_prefix("gleaner ")) {
            let words = shlex::split(line).unwrap();
            let own =
                words.iter().map(String::as_str).take_while(|word| *word != "--" && !word.starts_with(['|', '>']));
            lab.printed(&Vec::from_iter(own.chain(["--help"])));
            checked += 1;
        }
        if language == "xml" {
            let section = [("<host", "compute"), ("<task ", "tasks"), ("<sweep", "tasks"), ("<repeat", "tasks")]
                .into_iter()
                .find(|(start, _)| code.starts_with(start));
            let inside = section.map_or(code.clone(), |(_, section)| format!("<{section}>{code}</{section}>"));
            lab.write("s.xml", &if code.contains("<apst>") { inside } else { format!("<apst>{inside}</apst>") });
            // A fragment may name hosts, files and variables that are elsewhere.
            let is_absence = |message: &str| {
                ["there is no", "there are no", "cannot read", "is not set"].iter().any(|sign| message.contains(sign))
            };
            let errors = lab.run(&["check", "s.xml"]).json["errors"].as_array().cloned().unwrap_or_default();
            assert!(errors.iter().all(|error| is_absence(crate::text(&error["message"]))), "{code}\n{errors:?}");
        }
    }
    assert!(checked > 30);
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let anchor = |line: &str| {
        let words = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        Some(words.replace(|letter: char| !letter.is_alphanumeric() && letter != '-', ""))
    };
    let mut broken = Vec::new();
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for link in
            text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                || fs::read_to_string(&target).unwrap().lines().filter_map(anchor).any(|known| known == heading);
            if !target.exists() || !heading.is_empty() && !has_heading() {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
