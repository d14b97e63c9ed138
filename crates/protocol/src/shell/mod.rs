//! The part of the protocol that is spoken by a host's `sh`.

/// What `copy_input` in `host.sh` prints when an input has to be sent again. The agent uses the same words.
pub const DAMAGED_INPUT: &str = "the disk's copy is damaged or gone";

/// The shell text that defines the functions of `host.sh`.
pub fn functions() -> String {
    format!("setup_runner={}\n{}", quote(include_str!("setup.bash")), include_str!("host.sh"))
}

/// One line of shell that calls a function. Every argument stays one word, whatever it holds.
pub fn call(function: &str, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoted = arguments.into_iter().map(|argument| format!(" {}", quote(argument.as_ref())));
    function.to_owned() + &quoted.collect::<String>()
}

/// The word as a shell reads it back, whatever it holds.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// What to show of a command's stderr.
pub fn stderr_summary(stderr: &str) -> String {
    let lines: Vec<&str> = stderr.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    if lines.is_empty() { "the connection closed".into() } else { lines[lines.len().saturating_sub(2)..].join("; ") }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn an_agent_that_is_installed_is_replaced_only_if_it_is_damaged() {
        let cache = tempfile::tempdir().unwrap();
        let agent = cache.path().join("gleaner/agents/a/gleaner");
        let install = || {
            let script = functions() + "try_agent a; printf 'exit 0' | install_agent a 6 1";
            Command::new("sh").args(["-c", &script]).env("XDG_CACHE_HOME", cache.path()).output().unwrap();
            assert_eq!(fs::read_to_string(&agent).unwrap(), "exit 0");
            // While this is open, its inode cannot be used again.
            fs::File::open(&agent).unwrap()
        };
        let [first, second] = [install(), install()];
        assert_eq!(first.metadata().unwrap().ino(), second.metadata().unwrap().ino());
        fs::write(&agent, "exit").unwrap();
        install();
    }
}
