//! What a `ProxyJump` or a `ProxyCommand` runs. ssh gives it none of its own command-line options.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use gleaner_home::private_folder;

use super::OPTIONS;

/// The letters of ssh's flags that take a value.
const TAKE_VALUES: &str = "BbcDEeFIiJLlmOoPpQRSWw";
/// Flags that would overrule `OPTIONS`, or hide ssh's messages.
const DROPPED: &str = "AEfMqtvwXYy";

/// One run of ssh, taken apart.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct SshCommandLine {
    pub(super) program: String,
    /// All options but `-J` and `-W`.
    pub(super) options: Vec<String>,
    /// The value of `-J`.
    pub(super) jumps: Option<String>,
    /// The value of `-W`.
    pub(super) forward: Option<String>,
    pub(super) destination: String,
    pub(super) command: Vec<String>,
}

/// What the `%` tokens of a `ProxyCommand` stand for.
pub(super) struct ProxyTokens<'a> {
    pub(super) hostname: &'a str,
    pub(super) port: &'a str,
    pub(super) user: &'a str,
    pub(super) alias: &'a str,
    pub(super) home: Option<&'a str>,
}

impl ProxyTokens<'_> {
    /// The word with its tokens replaced, or `None` if it has an unknown one.
    fn expand(&self, word: &str) -> Option<String> {
        let mut expanded = String::new();
        let mut rest = word;
        if let Some(path) = word.strip_prefix("~/") {
            expanded = format!("{}/", self.home?);
            rest = path;
        }
        while let Some((before, after)) = rest.split_once('%') {
            expanded += before;
            expanded += match after.get(..1)? {
                "%" => "%",
                "h" => self.hostname,
                "p" => self.port,
                "r" => self.user,
                "n" => self.alias,
                _ => return None,
            };
            rest = &after[1..];
        }
        Some(expanded + rest)
    }
}

impl SshCommandLine {
    /// The ssh that `self` would run for a `ProxyJump` of `[user@]host[:port],...`, as `ssh -G` prints it.
    pub(super) fn jump(&self, jumps: &str, tokens: &ProxyTokens) -> Self {
        let (earlier, last) = jumps.rsplit_once(',').map_or((None, jumps), |(earlier, last)| (Some(earlier), last));
        let last = tokens.expand(last).unwrap_or_else(|| last.into());
        let mut options = Vec::new();
        if let Some(config) = self.config() {
            options.extend(["-F".into(), config.into()]);
        }
        let mut host = last.as_str();
        if let Some((user, rest)) = host.rsplit_once('@') {
            options.extend(["-l".into(), user.into()]);
            host = rest;
        }
        if let Some((rest, port)) = host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
            options.extend(["-p".into(), port.into()]);
            host = rest;
        }
        Self {
            program: self.program.clone(),
            options,
            jumps: earlier.map(String::from),
            forward: Some(format!("[{}]:{}", tokens.hostname, tokens.port)),
            destination: host.trim_matches(['[', ']']).into(),
            command: Vec::new(),
        }
    }

    /// Takes a `ProxyCommand` apart, if it is one run of ssh with nothing in it that only a shell could work out.
    pub(super) fn parse(proxy_command: &str, tokens: &ProxyTokens) -> Option<Self> {
        let text = proxy_command.trim_end();
        let text = text.strip_suffix("2>/dev/null").or(text.strip_suffix("2> /dev/null")).unwrap_or(text);
        if text.contains(['$', '`', '|', ';', '&', '<', '>', '(', '*', '?']) {
            return None;
        }
        let words: Vec<String> = shlex::split(text)?.iter().map(|word| tokens.expand(word)).collect::<Option<_>>()?;
        let mut words = words.into_iter();
        let program = words.next().filter(|program| program == "ssh" || program.ends_with("/ssh"))?;
        let mut command_line = Self { program, ..Self::default() };
        let mut are_flags_over = false;
        // ssh takes flags both before and after the destination, up to the first word of the command.
        while let Some(word) = words.next() {
            match word.strip_prefix('-').filter(|_| !are_flags_over) {
                Some("-") => are_flags_over = true,
                Some(flags) => {
                    if !command_line.add_flags(flags, &mut words) {
                        return None;
                    }
                }
                None if command_line.destination.is_empty() => command_line.destination = word,
                None => {
                    command_line.command.push(word);
                    are_flags_over = true;
                }
            }
        }
        Some(command_line).filter(|command_line| !command_line.destination.is_empty())
    }

    /// Takes in a word of flags without its `-`, such as `qW`. Returns false if the last flag lacks its value.
    fn add_flags(&mut self, flags: &str, words: &mut impl Iterator<Item = String>) -> bool {
        for (offset, flag) in flags.char_indices() {
            let value = match &flags[offset + flag.len_utf8()..] {
                _ if !TAKE_VALUES.contains(flag) => None,
                "" => match words.next() {
                    None => return false,
                    word => word,
                },
                attached => Some(attached.to_owned()),
            };
            let is_last = value.is_some();
            match flag {
                'J' => self.jumps = value,
                'W' => self.forward = value,
                _ if DROPPED.contains(flag) => {}
                _ => self.options.extend([format!("-{flag}")].into_iter().chain(value)),
            }
            if is_last {
                break;
            }
        }
        true
    }

    /// The value of `-F`.
    pub(super) fn config(&self) -> Option<&str> {
        self.options.windows(2).rfind(|pair| pair[0] == "-F").map(|pair| pair[1].as_str())
    }
}

/// Writes the two programs that restrain a `ProxyCommand` which cannot be taken apart, such as a script. `ssh` goes
/// first on its `PATH`, and `askpass` is for any ssh that it reaches in another way.
pub(super) fn write_guards(folder: &Path) -> io::Result<()> {
    let options = OPTIONS.map(|option| format!("-o {option}")).join(" ");
    let ssh = include_str!("ssh.sh").replace("OPTIONS", &options);
    private_folder(folder)?;
    for (name, text) in [("ssh", ssh.as_str()), ("askpass", include_str!("askpass.sh"))] {
        let path = folder.join(name);
        if std::fs::read_to_string(&path).is_ok_and(|present| present == text) {
            continue;
        }
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(0o700))?;
        file.into_temp_path().persist(path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKENS: ProxyTokens =
        ProxyTokens { hostname: "n1.lab", port: "22", user: "me", alias: "n1", home: Some("/home/me") };

    fn shown(command_line: &SshCommandLine) -> String {
        let SshCommandLine { options, jumps, forward, destination, command, .. } = command_line;
        let (jumps, forward) = (jumps.as_deref().unwrap_or_default(), forward.as_deref().unwrap_or_default());
        [&options.join(" "), jumps, forward, destination, &command.join(" ")].join("|")
    }

    #[test]
    fn a_proxy_command_that_is_one_ssh_is_taken_apart() {
        for (command, parts) in [
            ("ssh -qAW %h:%p %r@gw 2>/dev/null", "||n1.lab:22|me@gw|"),
            ("/usr/bin/ssh gw -p2222 -J a,b -i ~/key -W '[%n]:%p'", "-p 2222 -i /home/me/key|a,b|[n1]:22|gw|"),
            ("ssh -C -- gw nc -q 0 %h %p", "-C|||gw|nc -q 0 n1.lab 22"),
        ] {
            assert_eq!(shown(&SshCommandLine::parse(command, &TOKENS).unwrap()), parts);
        }
        for command in
            ["nc -x proxy %h %p", "ssh $GW -W %h:%p", "sh -c 'ssh gw'", "ssh gw -W", "ssh -W %k:22 gw", "ssh"]
        {
            assert_eq!(SshCommandLine::parse(command, &TOKENS), None, "{command}");
        }
    }

    #[test]
    fn the_last_jump_is_reached_through_the_others_with_the_same_config() {
        let outer =
            SshCommandLine { options: ["-F", "c", "-p", "1"].map(String::from).into(), ..SshCommandLine::default() };
        assert_eq!(shown(&outer.jump("a,b:2,me@x@[::1]:3", &TOKENS)), "-F c -l me@x -p 3|a,b:2|[n1.lab]:22|::1|");
        assert_eq!(shown(&outer.jump("[::1]", &TOKENS)), "-F c||[n1.lab]:22|::1|");
    }
}
