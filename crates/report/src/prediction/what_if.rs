//! What fewer hosts, one more, or another start would do.

use gleaner_model::{HostId, Probability, Seconds};
use gleaner_predict::Distribution;
use gleaner_scheduler::forecast::what_if::WhatIf;
use gleaner_spec::Sweep;
use serde_json::{Value, json};

use super::forecast::seconds;
use crate::render::text::table;
use crate::{Clock, count, printable};

const HOSTS_NAMED: usize = 12;

pub(super) fn text(sweep: &Sweep, what_if: &WhatIf, deadline: Option<Seconds>, clock: &Clock) -> String {
    let WhatIf { confidence, fewest, all, one_more, best_start: (delay, delayed), latest_start } = what_if;
    let name = |host: &HostId| sweep.hosts[host.index()].name.as_str();
    let level = format!("{}%", (confidence.value() * 1e4).round() / 100.0);
    let scale = *delay + all.quantile(*confidence);
    let row = |what: String, time: &Distribution, delay: Seconds| {
        let times = [Probability::P50, *confidence].map(|level| time.quantile(level).to_string());
        let chance = deadline.map(|deadline| time.chance_by(deadline - delay).to_string());
        [what]
            .into_iter()
            .chain(times)
            .chain([clock.at(delay + time.quantile(*confidence), scale)])
            .chain(chance)
            .collect()
    };
    let mut rows: Vec<Vec<String>> = vec![row("all hosts, from now".into(), all, Seconds::ZERO)];
    if let Some((hosts, time)) = fewest {
        rows.push(row(format!("only {}", count(hosts.len(), "host")), time, Seconds::ZERO));
    }
    if let Some((like, time)) = one_more {
        rows.push(row(format!("one more like {}", name(like)), time, Seconds::ZERO));
    }
    if *delay > Seconds::ZERO {
        rows.push(row(format!("start {}", clock.at(*delay, scale)), delayed, *delay));
    }
    let at_most = format!("{level} within");
    let done_by = format!("{level} done by");
    let header = ["What if", "takes", &at_most, &done_by, "deadline"];
    let mut text = format!("\n{}\n", table(&header[..4 + usize::from(deadline.is_some())], rows));

    text += &match (fewest, deadline) {
        (Some((hosts, _)), _) => {
            let names = Vec::from_iter(hosts.iter().take(HOSTS_NAMED).map(name)).join(", ");
            format!(
                "The fewest hosts that meet the deadline with {level} confidence: {names}{}.\n",
                if hosts.len() > HOSTS_NAMED { ", ..." } else { "" }
            )
        }
        (None, Some(_)) => format!("Even all hosts do not meet the deadline with {level} confidence.\n"),
        (None, None) => "Add --deadline to find the fewest hosts that meet it.\n".into(),
    };
    if let Some(latest) = latest_start {
        text += &format!("The latest start that still does is {}.\n", clock.at(*latest, *latest));
    }
    text += &if *delay > Seconds::ZERO {
        format!(
            "It is shortest if it starts {}, when the hosts have more to spare. Starting now still ends sooner.\n",
            clock.at(*delay, scale)
        )
    } else {
        "The best time to start is now.\n".into()
    };
    printable(&text)
}

pub(super) fn json(sweep: &Sweep, what_if: &WhatIf, deadline: Option<Seconds>) -> Value {
    let name = |host: &HostId| &sweep.hosts[host.index()].name;
    let answer = |mut fields: Value, time: &Distribution, delay: Seconds| {
        fields["seconds"] = seconds(time);
        fields["deadline_probability"] = json!(deadline.map(|deadline| time.chance_by(deadline - delay)));
        fields
    };
    let (delay, delayed) = &what_if.best_start;
    json!({
        "confidence": what_if.confidence,
        "all_hosts": answer(json!({}), &what_if.all, Seconds::ZERO),
        "fewest_hosts": what_if.fewest.as_ref().map(|(hosts, time)| {
            answer(json!({ "count": hosts.len(), "hosts": Vec::from_iter(hosts.iter().map(name)) }), time, Seconds::ZERO)
        }),
        "one_more_host": what_if.one_more.as_ref().map(|(like, time)| answer(json!({ "like": name(like) }), time, Seconds::ZERO)),
        "best_start": answer(json!({ "start": delay }), delayed, *delay),
        "latest_start": what_if.latest_start,
    })
}
