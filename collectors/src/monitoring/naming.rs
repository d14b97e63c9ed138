//! Finding a host among the names that a monitoring system uses.

use std::net::IpAddr;

/// A machine, as a source knows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub name: String,
    /// The machine's address, or what it calls itself.
    pub aliases: Vec<String>,
}

impl Instance {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), aliases: Vec::new() }
    }
}

/// The indexes of the instances that fit best. An earlier one of `names` wins, and then a closer likeness.
pub fn candidates(names: &[String], instances: &[&Instance]) -> Vec<usize> {
    let likenesses: [fn(&str, &Instance) -> bool; 4] = [
        |name, instance| instance.name == name,
        |name, instance| without_port(&instance.name).eq_ignore_ascii_case(name),
        |name, instance| instance.aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name)),
        |name, instance| {
            let mut known = instance.aliases.iter().map(String::as_str).chain([without_port(&instance.name)]);
            known.any(|known| is_short_for(name, known) || is_short_for(known, name))
        },
    ];
    let mut fits = names.iter().flat_map(|name| {
        likenesses.map(|is_like| Vec::from_iter((0..instances.len()).filter(|&at| is_like(name, instances[at]))))
    });
    fits.find(|fit| !fit.is_empty()).unwrap_or_default()
}

fn without_port(name: &str) -> &str {
    match name.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() && name.parse::<IpAddr>().is_err() => {
            host.trim_matches(['[', ']'])
        }
        _ => name,
    }
}

fn is_short_for(short: &str, full: &str) -> bool {
    full.parse::<IpAddr>().is_err() && full.split_once('.').is_some_and(|(first, _)| first.eq_ignore_ascii_case(short))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_domains_and_aliases_are_seen_through_and_nothing_else() {
        let mut instances =
            ["ws1:9100", "ws1.far.org:9100", "ws10.lab:9100", "10.0.0.7:9100", "[::1]:9100", "db.a", "db.b"]
                .map(Instance::named);
        instances[3].aliases.push("gpu.lab".into());
        let find =
            |names: &[&str]| candidates(&Vec::from_iter(names.iter().map(|&name| name.into())), &instances.each_ref());
        for (name, found) in [("WS1", 0), ("ws1.far.org", 1), ("ws10", 2), ("10.0.0.7", 3), ("gpu", 3), ("::1", 4)] {
            assert_eq!(find(&[name]), [found], "{name}");
        }
        assert_eq!(find(&["db"]), [5, 6]);
        assert_eq!(find(&["nobody", "ws10", "ws1"]), [2]);
        assert!(find(&["ws", "10", "ws10.other", "ws1:9200", ".*"]).is_empty());
    }
}
