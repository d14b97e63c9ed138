//! What a PBS queue's attributes say of a job. PBS has no dry run, so nothing else shows that it would refuse one.

use std::collections::BTreeMap;

use gleaner_protocol::shell::quote;

use super::JobRequest;
use super::limits::{Amount, Bound, bytes_in, time_in};

/// Text that prints the attributes of the job's queue, and the user's name and groups in the same form.
pub(super) fn survey(request: &JobRequest) -> String {
    let in_options = request.queue.options.windows(2).rev().find(|pair| pair[0] == "-q").map(|pair| &pair[1]);
    let default = "$(qstat -f -B 2>/dev/null | sed -n 's/^ *default_queue = //p')";
    let queue = request.queue.name.as_ref().or(in_options).map_or(default.into(), |name| quote(name));
    format!(
        r#"queue={queue}; [ -z "$queue" ] || qstat -f -Q "$queue" 2>/dev/null
        echo "user = $(id -un)"; echo "groups = $(id -Gn)""#
    )
}

/// A long value goes on in further lines, even in the midst of a word.
fn attributes(printed: &str) -> BTreeMap<&str, String> {
    let mut attributes = Vec::<(&str, String)>::new();
    for line in printed.lines().map(str::trim) {
        match (line.split_once(" = ").filter(|(name, _)| !name.contains(' ')), attributes.last_mut()) {
            (Some((name, value)), _) => attributes.push((name, value.into())),
            (None, Some((_, value))) => *value += line,
            (None, None) => {}
        }
    }
    attributes.into_iter().collect()
}

/// Whether an access list lets the name in. The first entry that matches decides, and a lone `+` lets in all others. Which
/// host the server takes a job to come from is not known here, so an entry for one host is read in the user's favour.
fn admits(list: &str, name: &str) -> bool {
    let entries = || list.split(',').map(str::trim);
    let verdict = |entry: &str| {
        let is_denial = entry.starts_with('-');
        let entry = entry.trim_start_matches(['+', '-']);
        let (own, host) = entry.split_once('@').unwrap_or((entry, "*"));
        ([name, "*"].contains(&own) && (!is_denial || host == "*")).then_some(!is_denial)
    };
    entries().find_map(verdict).unwrap_or_else(|| entries().any(|entry| entry == "+"))
}

/// What keeps the queue from taking or starting jobs, judging by what `survey` printed.
pub(super) fn advice(request: &JobRequest, printed: &str) -> Vec<String> {
    let attributes = attributes(printed);
    let value = |name: &str| attributes.get(name).map(String::as_str);
    let is = |name| value(name).map(|value| value.starts_with(['T', 't', 'Y', 'y', '1']));
    let mut advice = Vec::new();
    if is("enabled") == Some(false) {
        advice.push("the queue is disabled, and takes no jobs; name another `queue`, or ask the site".to_owned());
    } else if is("started") == Some(false) {
        advice.push("the queue is stopped; jobs will wait until the site starts it".into());
    }
    if is("from_route_only") == Some(true) {
        advice.push("the queue takes jobs only from a routing queue; name that one as the `queue`".into());
    }

    let (user, groups) = (value("user").unwrap_or_default(), value("groups").unwrap_or_default());
    let lists = [("acl_user_enable", "acl_users", user), ("acl_group_enable", "acl_groups", groups)];
    let in_force = lists.into_iter().filter(|(switch, list, _)| is(*switch) == Some(true) && value(list).is_some());
    let (open, closed): (Vec<_>, Vec<_>) = in_force
        .partition(|(_, list, names)| names.split(' ').any(|name| admits(value(list).unwrap_or_default(), name)));
    // Torque can be told that either list will do.
    if open.is_empty() || is("acl_logic_or") != Some(true) {
        advice.extend(closed.iter().map(|(_, list, _)| {
            format!("the queue's {list} does not let {user} submit jobs; name another `queue`, or ask the site")
        }));
    }

    let resources =
        [("walltime", Amount::Walltime), ("ncpus", Amount::Cpus), ("mem", Amount::Memory), ("ngpus", Amount::Gpus)];
    for (resource, amount) in resources {
        for (bound, prefix) in [(Bound::Most, "resources_max"), (Bound::Least, "resources_min")] {
            let name = format!("{prefix}.{resource}");
            // The queue's default counts for a job that asks for no GPUs.
            let has_default =
                amount == Amount::Gpus && request.gpus().is_none() && value("resources_default.ngpus").is_some();
            let limit = value(&name).filter(|_| !has_default).and_then(|text| match amount {
                Amount::Walltime => time_in(text).map(|time| time.0),
                Amount::Memory => bytes_in(text),
                _ => text.parse().ok(),
            });
            advice.extend(limit.and_then(|limit| amount.breach(request, bound, limit, &name)));
        }
    }
    advice
}
