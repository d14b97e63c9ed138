//! Mutated files and frames must be read or refused: no panic, and no error without a cause.

use gleaner_protocol::{Frame, Request, ToAgent};
use jiff::tz::TimeZone;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::history::trace;
use crate::source::Rules;
use crate::{Problems, SourcePart, SweepSource, deadline};

const SWEEP: &str = r#"<?xml version="1.0"?><!DOCTYPE apst SYSTEM "apst.dtd"><apst xmlns="urn:x">
<storage><disk id="d" datadir="~/s" bandwidth="10M" latency="5ms"><scp server="a"/></disk></storage>
<compute cpus="2" setup="true"><host id="a" disk="d" memory="8G" speed="1.5" cores="4" available="Mon-Fri 19:00-07:00, Sat" lease="1h"
 gpus="2" accepts="cost &lt;= 1h or not checkpoint"><attribute name="site" value="lab"/>
<ssh server="a" port="22"/></host><host id="b"><command prefix="env"/></host><resource id="lic" count="2" host="a b"/></compute>
<gridinfo><mg1 host="a" utilization="0.3" arrival-rate="0.01" service-deviation="60s"/><trace host="b" file="load.csv"/></gridinfo>
<files><file id="mesh" size="1G" transfer="no"><copy disk="d"/></file><file id="mid" download="no"/></files>
<tasks retries="1"><env name="E" value="${USER}"/><task id="first" shell="echo 'a' &gt; mid" output="mid" cost="5m..3h" groups="g"/>
<sweep><param name="x" range="0.1..0.3" step="0.1"/><zip><param name="y" values="a 'b c'"/><table file="t.csv"/></zip>
<task id="s{x}{y}" executable="sim" arguments="{x} {{y}} '{n}'" input="mid mesh" stdout="o/{x}-{n}" cost="{n}s" cpus="2" memory="1G"
 gpus="0.5" uses="lic=2" requires="memory >= {x}G and site in ('lab', '{y}')" rank="-speed"
 timeout="1h" after="g" host="a" priority="-1" checkpoint="state SIGUSR1"><cost host="a" value="4s"/></task></sweep>
<sweep><sample count="3" seed="1"><param name="u" uniform="-1..1"/><param name="l" loguniform="1e-3..1"/><param name="i" int="1..3"/>
<param name="c" choice="a b"/></sample><param name="f" values="t load"/><param name="k" range="1..{i}" step="x2"/>
<task shell="a $(b '{f:all}'.x {u:opt}) {l:stem} {k:all}" input="{f:all}.csv" stdout="p/{u}{i}{c:name:opt}"/></sweep><task commands="t.csv" in-place="yes"/>
<!-- last --><task shell="cat o/* $(( 1 ))" input="o/*" stdout="all"/></tasks></apst>"#;
const DAX: &str = r#"<adag><job id="a" name="p" runtime="2.5"><argument>-i <file name="f"/></argument><uses file="f" link="output" size="10"/></job>
<job id="b" name="q" runtime="1"><uses file="f" link="input" size="10"/></job><child ref="b"><parent ref="a"/></child></adag>"#;
const WORKFLOW: &str = r#"{"schemaVersion":"1.5","workflow":{"specification":{"tasks":[{"name":"p","id":"a","parents":[],"children":["b"],
"outputFiles":["f"]},{"name":"q","id":"b","parents":["a"],"children":[],"inputFiles":["f"]}],"files":[{"id":"f","sizeInBytes":10}]},
"execution":{"tasks":[{"id":"a","runtimeInSeconds":2.5,"coreCount":1},{"id":"b","runtimeInSeconds":1,"memoryInBytes":100}]}}}"#;
const EXPRESSION: &str = "not ( memory / cpus < {x}G or gpus == 0 ) and name like 'w[sx]*{x}' and arch not in ( 'a' , '${USER}' ) and - 1e-3 * 2 <= 90s";
const TABLE: &str = "Runs\nn;note\n1,5;\"a;b\"\n\n2;é\n";
const TRACE: &str =
    "time,busy,interval\n1704067200,0.5,300\n\"13/01/2024 8:00 PM\",30%,\n2024-01-14T00:00:00+01:00,,5m\n";
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "", " ", "\n", "\"", "'", "<", ">", "/>", "&", "&#0;", "&amp;", "{", "}", "{x}", "{n}", "${", "$(", "`", "\\", ",", ";", ":", ".", "..", "../", "-",
    "*", "[", "é", "日", "\u{feff}", "0", "-1", "0.0", "1e-300", "1e308", "NaN", "inf", "4294967296", "99999999999999999999999999999999",
    "0.0000000000000000000000000001", "1e12d", "24:00", "Sun-Mon", "a", "b", "d", "g", "mid", "first", "null", "[]", "<sweep>", "<![CDATA[",
    "(", ")", "not", "in", "and", "like", "==", "/",
];

/// `GLEANER_FUZZ` is how many times longer to go on.
#[expect(clippy::disallowed_methods, reason = "the environment only says how many seeds run")]
fn mutants(sample: &[u8], rounds: u64) -> impl Iterator<Item = Vec<u8>> {
    let factor = std::env::var("GLEANER_FUZZ").map_or(1, |factor| factor.parse().unwrap());
    (0..rounds * factor).map(move |seed| {
        let mut random = Pcg64::seed_from_u64(seed);
        let mut bytes = sample.to_vec();
        for _ in 0..random.random_range(1..4) {
            mutate(&mut bytes, &mut random);
        }
        bytes
    })
}

/// Most changes are to a whole value or word, as others seldom get past the first check.
fn mutate(bytes: &mut Vec<u8>, random: &mut Pcg64) {
    let span = |random: &mut Pcg64| {
        let (at, borders) =
            (random.random_range(0..=bytes.len()), *[&b"\""[..], b"\"\n,;:. ", b"<"].choose(random).unwrap());
        let start = bytes[..at].iter().rposition(|byte| borders.contains(byte)).map_or(0, |before| before + 1);
        start..bytes[at..].iter().position(|byte| borders.contains(byte)).map_or(bytes.len(), |length| at + length)
    };
    let (target, other, piece) = (span(random), span(random), PIECES.choose(random).unwrap().as_bytes());
    let (replaced, with) = match random.random_range(0..6) {
        0 => (target.start..target.start, piece.to_vec()),
        1 => (target.end..target.end, piece.to_vec()),
        2 => (target, bytes[other].to_vec()),
        3 => (target.start..target.end.min(target.start + 1), vec![random.random()]),
        _ => (target, piece.to_vec()),
    };
    bytes.splice(replaced, with);
}

fn survive<T>(input: &[u8], read: impl FnOnce() -> T + std::panic::UnwindSafe) -> T {
    std::panic::catch_unwind(read).unwrap_or_else(|_| panic!("on this input:\n{}", String::from_utf8_lossy(input)))
}

/// Whether it was accepted.
fn expands(files: [(&str, &str); 3]) -> bool {
    let folder = std::path::Path::new("/nonexistent");
    let mut source =
        SweepSource::of(SourcePart { folder: folder.into(), files: vec![files[0].0.into()], ..SourcePart::default() });
    if files.iter().any(|(name, text)| source.lookups.insert_text(&folder.join(name).to_string_lossy(), text).is_err())
    {
        return false;
    }
    match source.load(&[("USER".into(), "me".into())].into()) {
        Ok(sweep) => sweep.workload.tasks().take(50).all(|task| !sweep.task(task).argv.is_empty()),
        Err(problems) => {
            assert!(!problems.errors.is_empty() && problems.errors.iter().all(|error| !error.message.is_empty()));
            false
        }
    }
}

#[test]
fn mutated_sweeps_workflows_and_tables_are_read_or_refused() {
    let sweep = [("s.xml", SWEEP), ("t.csv", TABLE), ("load.csv", TRACE)];
    for (which, name, sample) in
        [(0, "s.xml", SWEEP), (0, "w.dax", DAX), (0, "w.json", WORKFLOW), (1, "t.csv", TABLE), (2, "load.csv", TRACE)]
    {
        let accepts = |bytes: &[u8]| {
            let (mut files, text) = (sweep, String::from_utf8_lossy(bytes));
            files[which] = (name, &text);
            survive(bytes, move || expands(files))
        };
        assert!(accepts(sample.as_bytes()), "{name}");
        assert!(mutants(sample.as_bytes(), 500).filter(|bytes| accepts(bytes)).count() >= 10, "{name}");
    }
}

#[test]
fn mutated_expressions_are_evaluated_or_refused() {
    let accepts = |bytes: &[u8]| {
        let text = quick_xml::escape::escape(String::from_utf8_lossy(bytes));
        let sweep = format!(
            r#"<apst><compute><host id="ws1" cpus="2" memory="8G"/></compute><tasks><sweep><param name="x" values="1 2.5"/>
            <task shell="true" requires="{text}" rank="{text}"/></sweep></tasks></apst>"#
        );
        survive(bytes, || expands([("s.xml", &sweep), ("t.csv", TABLE), ("load.csv", TRACE)]))
    };
    assert!(accepts(EXPRESSION.as_bytes()));
    assert!(mutants(EXPRESSION.as_bytes(), 3000).filter(|bytes| accepts(bytes)).count() >= 100);
}

#[test]
fn mutated_times_and_frames_are_read_or_refused() {
    for bytes in ["fri 17:00", "2024-03-31T02:30", "Jan 31, 2024 8:00 PM CET", "1h30m", TRACE]
        .map(str::as_bytes)
        .into_iter()
        .flat_map(|sample| mutants(sample, 500))
    {
        survive(&bytes, || {
            let text = String::from_utf8_lossy(&bytes);
            deadline::parse(&text, gleaner_model::Moment(1.7e9), &TimeZone::UTC).ok();
            trace::parse(&text, "t.csv", &TimeZone::UTC, Rules::CURRENT, &mut Problems::default());
        });
    }
    let frame = Frame::encode(&ToAgent::Call(7, Request::Write { path: "/a b".into(), offset: 9 }), b"data");
    let is_read = |bytes: &Vec<u8>| survive(bytes, || Frame::<ToAgent>::read(&mut &bytes[..]).is_ok());
    assert!(mutants(&frame, 2000).filter(is_read).count() >= 10);
}
