//! `gleaner init`.

use serde_json::{Value, json};

use crate::support::{Finished, Lab};
use crate::text;

fn init(lab: &Lab, arguments: &[&str]) -> Finished {
    Finished::of(lab.command(&[&["--json", "init"], arguments].concat()).env("HOME", &lab.folder).spawn().unwrap())
}

/// After taking every host out of its comment.
fn hosts_on_offer(lab: &Lab) -> Value {
    let line =
        |line: &str| line.strip_prefix("    <!-- <host").map(|rest| format!("<host{}", rest.replacen("-->", "", 1)));
    let lines = Vec::from_iter(lab.read("sweep.xml").lines().map(|whole| line(whole).unwrap_or(whole.into())));
    lab.write("all.xml", &lines.join("\n"));
    let checked = lab.run(&["check", "all.xml"]).exits(0);
    checked["hosts"].as_array().unwrap().iter().map(|host| text(&host["id"])).collect()
}

#[test]
fn aliases_are_offered_but_the_file_runs_here() {
    let lab = Lab::new();
    lab.write(
        ".ssh/config",
        "Include conf.d/* ~/missing\r\nHOST a \"b\" # two\n  HostName both.invalid\nhost=c--d\nHost = local *.lab !x ws?\n\
         Host forge\n\tUser git\nHost gh\n HostName ssh.github.com\nHost work-code 'x&y' -oBad a\nHost *-code\n user=git\n\
         Host last\nMatch host z\n User git\n Include hidden\n",
    );
    lab.write(".ssh/conf.d/lab", "Host first\nInclude config\n");
    lab.write(".ssh/hidden", "Host hidden\n");
    let done = init(&lab, &[]);
    assert!(done.stderr.contains("`x&y`"), "{}", done.stderr);
    assert_eq!(done.exits(0)["aliases"], json!(["first", "a", "b", "c--d", "local", "last"]));
    let xml = lab.read("sweep.xml");
    assert!(!xml.replace("<!--", "").replace("-->", "").contains("--") && xml.contains("the same address as a"));
    assert_eq!(hosts_on_offer(&lab), json!(["local_", "first", "a", "b", "c--d", "local", "last"]));

    let hosts = lab.run(&["check", "sweep.xml"]).exits(0)["hosts"].clone();
    assert_eq!((hosts.as_array().unwrap().len(), text(&hosts[0]["id"])), (1, "local"));
    assert_eq!(lab.run(&["run", "sweep.xml"]).exits(0)["done"], 5);
    assert_eq!(lab.run(&["results", "--value", "square"]).exits(0)["results"][4]["values"]["square"], 25);
}

#[test]
fn a_config_that_is_given_is_named_in_the_file_and_has_to_exist() {
    let (lab, name) = (Lab::new(), "a--><b & \"c\" ${d}");
    init(&lab, &["--ssh-config", name]).exits(2);
    lab.write(name, "Host ws1\n");
    init(&lab, &["--ssh-config", name]).exits(0);
    assert!(lab.read("sweep.xml").contains("/a-&#45;&gt;&lt;b &amp; &quot;c&quot; $${d}\"/>"));
    assert_eq!(hosts_on_offer(&lab), json!(["local", "ws1"]));
}

#[test]
fn a_file_is_replaced_only_by_force() {
    let lab = Lab::new();
    lab.write("mine.xml", "precious");
    init(&lab, &["mine.xml"]).exits(2);
    assert_eq!(lab.read("mine.xml"), "precious");
    assert_eq!(init(&lab, &["mine.xml", "--force"]).exits(0)["aliases"], json!([]));
    assert_eq!(lab.run(&["check", "mine.xml"]).exits(0)["warnings"], json!([]));
}
