//! A digest of what ssh could offer a gateway. While it stays the same, another login would be refused like the last.

use std::path::Path;

use tokio::process::Command;

use super::route::{Gateway, query};

const KEY_FILES: [&str; 2] = ["identityfile", "certificatefile"];
const METHODS: [&str; 7] = [
    "identitiesonly",
    "pkcs11provider",
    "preferredauthentications",
    "pubkeyauthentication",
    "pubkeyacceptedalgorithms",
    "gssapiauthentication",
    "hostbasedauthentication",
];

pub(super) async fn digest(gateway: &Gateway<'_>) -> blake3::Hash {
    let hop = gateway.hop();
    let environment = gateway.environment();
    let home = environment.get("HOME").map_or("", String::as_str);
    let at_home = |path: &str| match path.strip_prefix('~').or(path.strip_prefix("%d")) {
        Some(rest) => format!("{home}{rest}"),
        None => path.to_owned(),
    };
    let mut hasher = blake3::Hasher::new();
    for keyword in METHODS {
        hasher.update(format!("{:?}\n", hop.setting(keyword)).as_bytes());
    }
    let mut files = Vec::from_iter(KEY_FILES.into_iter().flat_map(|keyword| hop.settings(keyword)));
    if gateway.is_opaque() {
        // The hop's settings are not those of the ssh inside its ProxyCommand, so any edit may be the cure.
        files.push(hop.config_file().unwrap_or("~/.ssh/config"));
    }
    for file in files {
        if let Ok(metadata) = Path::new(&at_home(file)).metadata() {
            // The mode counts, as ssh passes over a key that others can read.
            hasher.update(format!("{file} {:?} {:?}\n", metadata.modified().ok(), metadata.permissions()).as_bytes());
        }
    }

    let mut agent_keys = Command::new("ssh-add");
    agent_keys.arg("-L");
    if let Some(agent) = hop.settings("identityagent").next().filter(|&agent| agent != "SSH_AUTH_SOCK") {
        let variable = agent.strip_prefix('$').and_then(|name| environment.get(name));
        agent_keys.env("SSH_AUTH_SOCK", variable.cloned().unwrap_or_else(|| at_home(agent)));
    }
    let mut listings = vec![agent_keys];
    if hop.setting("gssapiauthentication") == Some("yes") {
        listings.push(Command::new("klist"));
    }
    for listing in listings {
        // With no agent, no key or no Kerberos, the listing fails, and there is nothing to count.
        if let Ok(output) = query(environment, listing).await
            && output.status.success()
        {
            hasher.update(&output.stdout);
        }
    }
    hasher.finalize()
}
