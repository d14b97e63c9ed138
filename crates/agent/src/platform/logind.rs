//! Whether systemd will kill the agent when its login ends.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use super::{scope, user_name};

/// Where logind's settings are. Those in later folders win.
const FOLDERS: [&str; 4] = ["/usr/lib/systemd", "/usr/local/lib/systemd", "/run/systemd", "/etc/systemd"];

/// Whether the agent is among a login's processes, as it is until it enters a scope of its own.
pub(crate) fn is_in_login() -> bool {
    fs::read_to_string("/proc/self/cgroup").is_ok_and(|groups| groups.contains("/session-"))
}

/// What to tell the user if so, for an agent that a login has started.
pub(crate) fn warning() -> Option<String> {
    // The login has looked the name up already, and a directory service may be slow.
    let user = env::var("USER").unwrap_or_else(|_| user_name(rustix::process::getuid().as_raw()));
    // A scope lasts as long as the user's own systemd, which outlives logins if the user lingers.
    if scope::is_entered() && Path::new("/var/lib/systemd/linger").join(&user).exists() {
        return None;
    }
    let folders = || FOLDERS.iter().map(Path::new);
    let main = folders().map(|folder| folder.join("logind.conf")).rfind(|file| file.exists());
    let additions = folders().filter_map(|folder| fs::read_dir(folder.join("logind.conf.d")).ok()).flatten().flatten();
    let additions = BTreeMap::from_iter(additions.map(|file| (file.file_name(), file.path())));
    let files =
        main.into_iter().chain(additions.into_values()).filter(|file| file.extension() == Some("conf".as_ref()));
    let settings = Vec::from_iter(files.filter_map(|file| fs::read_to_string(file).ok())).join("\n");
    kills(&settings, &user).then(|| {
        let own_remedy = if scope::is_entered() { "run `loginctl enable-linger` there, or " } else { "" };
        format!(
            "systemd kills a login's processes when it ends (KillUserProcesses), so tasks here are lost with the \
             connection; {own_remedy}ask for your account to be put in KillExcludeUsers"
        )
    })
}

fn kills(settings: &str, user: &str) -> bool {
    let values = |name: &str| {
        let pairs = settings.lines().filter_map(|line| line.split_once('='));
        Vec::from_iter(pairs.filter(|(key, _)| key.trim() == name).map(|(_, value)| value.trim()))
    };
    // Lists add up, and an empty one begins again.
    let users = |name| {
        let values = values(name);
        Vec::from_iter(values.iter().rev().take_while(|list| !list.is_empty()).flat_map(|list| list.split_whitespace()))
    };
    let spared = users("KillExcludeUsers");
    let only = users("KillOnlyUsers");
    // The file shows the distribution's default as a comment.
    let switch = values("KillUserProcesses").pop().or_else(|| values("#KillUserProcesses").pop());
    let is_on = switch.is_some_and(|switch| ["yes", "true", "on", "1"].contains(&switch.to_lowercase().as_str()));
    let is_spared = spared.contains(&user) || user == "root" && values("KillExcludeUsers").is_empty();
    !is_spared && if only.is_empty() { is_on } else { only.contains(&user) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_last_setting_wins_and_lists_of_users_win_over_it() {
        for (settings, kills) in [
            ("#KillUserProcesses=no", false),
            ("#KillUserProcesses=yes", true),
            ("KillUserProcesses=yes\nKillUserProcesses = no\n#KillUserProcesses=yes", false),
            ("KillUserProcesses=yes\nKillExcludeUsers=bo ann\nKillExcludeUsers=cy", false),
            ("KillUserProcesses=yes\nKillExcludeUsers=ann\nKillExcludeUsers=", true),
            ("KillUserProcesses=no\nKillOnlyUsers=ann", true),
        ] {
            assert_eq!(super::kills(settings, "ann"), kills, "{settings}");
        }
    }
}
