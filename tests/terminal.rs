//! On a real terminal and in a pipe: colour, `status --watch`, completions and the manual.

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::support::{Lab, program};

const ESCAPE: char = '\x1b';
const ERASE: &str = "\x1b[J";

/// `script` runs it on a pseudo-terminal, and passes on what that shows.
fn on_terminal(lab: &Lab, arguments: &str, variable: (&str, &str)) -> Child {
    let mut script = Command::new(program("script"));
    script.args(["-qec", &format!("\"$GLEANER\" {arguments}"), "/dev/null"]).current_dir(&lab.folder);
    script.env_clear().env("GLEANER", env!("CARGO_BIN_EXE_gleaner")).env("GLEANER_HOME", lab.state());
    script.envs([("PATH", "/usr/bin:/bin"), ("TERM", "xterm"), variable]);
    script.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap()
}

fn closed_pipe() -> io::PipeWriter {
    io::pipe().unwrap().1
}

fn shown(child: Child) -> String {
    String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap()
}

/// Its one task ends once there is a file named `go`.
fn lab_with_live_sweep() -> Lab {
    let lab = Lab::new();
    lab.run(&["submit", "--name", "slow", "--shell", "until test -e \"$LAB/go\"; do sleep 0.05; done"]).exits(0);
    lab
}

/// Lets the sweep end once `sign` has been shown twice.
fn watched(lab: &Lab, mut watcher: Child, sign: &str) -> String {
    let (mut screen, mut text) = (BufReader::new(watcher.stdout.take().unwrap()), String::new());
    while text.matches(sign).count() < 2 {
        assert_ne!(screen.read_line(&mut text).unwrap(), 0, "{text}");
    }
    lab.write("go", "");
    screen.read_to_string(&mut text).unwrap();
    assert!(watcher.wait().unwrap().success());
    text
}

#[test]
fn colour_is_only_for_terminals_that_want_it() {
    let lab = Lab::new();
    lab.run(&["run", "--param", "x=日本語,b", "--shell", "test {x} = b"]).exits(1);
    let commands = [("results", "\x1b[31mfailed"), ("status 1", "\x1b[31mfailed"), ("check absent.xml", "merror\x1b")];
    for (command, coloured) in commands {
        let colourful = shown(on_terminal(&lab, command, ("TERM", "xterm")));
        assert!(colourful.contains(coloured), "{colourful:?}");
        for variable in [("NO_COLOR", "1"), ("TERM", "dumb")] {
            assert_eq!(shown(on_terminal(&lab, command, variable)), console::strip_ansi_codes(&colourful));
        }
        assert!(!shown(on_terminal(&lab, &format!("{command} 2>&1 | cat"), ("TERM", "xterm"))).contains(ESCAPE));
    }
    assert!(!shown(on_terminal(&lab, "run -- sleep 0.3", ("TERM", "dumb"))).contains(ESCAPE));
}

#[test]
fn watching_redraws_on_a_terminal_and_ends_with_the_sweep() {
    let lab = lab_with_live_sweep();
    let text = watched(&lab, on_terminal(&lab, "status slow --watch --interval 50ms", ("NO_COLOR", "1")), ERASE);
    let frames = Vec::from_iter(text.split(ERASE));
    let (last, earlier) = frames.split_last().unwrap();
    assert!(last.contains("is done"), "{last}");
    for frame in earlier {
        assert!(frame.ends_with(&format!("\x1b[{}A", frame.matches('\n').count())), "{frame:?}");
    }
}

#[test]
fn watching_through_a_pipe_is_plain_and_stops_when_nobody_reads() {
    let lab = lab_with_live_sweep();
    let watch = || lab.command(&["status", "--watch", "--interval", "50ms"]);
    assert!(watch().stdout(closed_pipe()).status().unwrap().success());
    let json = lab.start(&["status", "slow", "--watch", "--interval", "1h"]);
    let text = watched(&lab, watch().spawn().unwrap(), "slow");
    assert!(!text.contains(ESCAPE) && text.lines().last().unwrap().contains(" done "), "{text}");
    let documents = Vec::from_iter(shown(json).lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(documents.last().unwrap()["state"], "done");
}

#[test]
fn a_closed_pipe_makes_no_noise() {
    let lab = Lab::new();
    lab.run(&["run", "--", "echo", "a=1"]).exits(0);
    for command in ["results --csv", "results --json", "status", "logs", "man", "completions zsh", "--help", "init"] {
        let done = lab
            .command(&Vec::from_iter(command.split(' ')))
            .env("HOME", &lab.folder)
            .stdout(closed_pipe())
            .output()
            .unwrap();
        assert_eq!((done.status.code(), &*String::from_utf8_lossy(&done.stderr)), (Some(0), ""), "{command}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let lab = Lab::new();
    lab.write("completions", &lab.printed(&["completions", "bash"]));
    let complete = |words: &str| {
        let script = format!(
            ". ./completions; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _gleaner gleaner \"${{COMP_WORDS[COMP_CWORD]}}\" \"${{COMP_WORDS[COMP_CWORD - 1]}}\"; echo ${{COMPREPLY[@]}}"
        );
        let done = Command::new(program("bash")).args(["-c", &script]).current_dir(&lab.folder).output().unwrap();
        String::from_utf8(done.stdout).unwrap()
    };
    assert_eq!(complete("gleaner res"), "results resume\n");
    assert_eq!(complete("gleaner results --al"), "--all-values --all\n");
    assert_eq!(complete("gleaner age"), "\n");
}

#[test]
fn man_renders_the_manual_without_complaint() {
    let lab = Lab::new();
    lab.write("gleaner.1", &lab.printed(&["man"]));
    let mut man = Command::new(program("man"));
    let done =
        man.args(["--warnings", "-l", "gleaner.1"]).env("MANWIDTH", "120").current_dir(&lab.folder).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&done.stderr), "");
    let page = String::from_utf8_lossy(&done.stdout);
    for part in ["gleaner host drain ws1", "--all-values", "EXIT STATUS", "GLEANER_HOME", "FILES"] {
        assert!(page.contains(part), "{part} is not in\n{page}");
    }
}
