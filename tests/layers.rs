//! Holds the lines that `docs/architecture.md` draws.

use std::fs;
use std::path::Path;

use crate::support::contents;

const CORE: [&str; 9] =
    ["domain", "spec", "predict", "schedule", "queue", "engine", "simulate", "forecast", "dispatch"];
const EDGE: [&str; 10] =
    ["protocol", "agent", "actuators", "store", "documents", "service", "report", "web", "api", "cli"];

/// Each file of a layer, without its tests.
fn sources(layer: &str) -> Vec<(String, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer);
    let names = contents(&folder).into_iter().filter(|name| name.ends_with(".rs") && !name.contains("tests"));
    let read = |name: String| {
        let text = fs::read_to_string(folder.join(&name)).unwrap();
        (format!("{layer}/{name}"), text.split("#[cfg(test)]\nmod tests").next().unwrap().to_owned())
    };
    let sources: Vec<_> = names.map(read).collect();
    assert!(!sources.is_empty(), "there is no layer {layer}");
    sources
}

#[test]
fn a_layer_uses_only_those_before_it() {
    let layers = [&CORE[..], &EDGE].concat();
    for (position, layer) in layers.iter().enumerate() {
        for (name, text) in sources(layer) {
            let paths = text.split("crate::").skip(1).map(|rest| {
                rest.strip_prefix('{').map_or(rest.split([':', ';']).next(), |group| group.split(';').next())
            });
            for word in paths.flatten().flat_map(|path| path.split(|letter: char| !letter.is_alphanumeric())) {
                assert!(!layers[position + 1..].contains(&word), "{name} uses {word}");
            }
        }
    }
}

#[test]
fn the_core_has_no_clock_no_network_and_no_unseeded_order() {
    let forbidden = [
        "tokio",
        "Instant",
        "SystemTime",
        "::now(",
        "::system(",
        "std::net",
        "std::process",
        "std::env",
        "std::thread",
        "HashMap",
        "HashSet",
        "RandomState",
        "rand::rng",
    ];
    for (name, text) in CORE.into_iter().flat_map(sources) {
        assert_eq!(forbidden.iter().find(|word| text.contains(**word)), None, "in {name}");
    }
}
