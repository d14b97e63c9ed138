//! The XML that gmond and gmetad send. It holds each host's latest values, and no past.

use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};

use super::{Instance, MonitoringError, Reading, Series};

/// A value is the mean since gmond last collected it, which by default is this many seconds before.
const COLLECTED_EVERY: f64 = 20.0;
/// Ganglia takes a host for dead when its age, `TN`, is this many times its `TMAX`.
const OVERDUE: f64 = 4.0;

pub fn recognizes(text: &str) -> bool {
    text.contains("<GANGLIA_XML")
}

/// gmond declares ISO-8859-1, but passes on names as its configuration spells them.
pub fn decode(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| encoding_rs::mem::decode_latin1(bytes).into_owned(), str::to_owned)
}

/// One reading for each host that is reporting, and none for the others. Ages count back from `now`,
/// or else from the time that the document gives.
pub fn parse(text: &str, now: Option<f64>) -> Result<Vec<Series>, MonitoringError> {
    let mut events = quick_xml::Reader::from_str(text);
    let mut hosts = Vec::<GangliaHost>::new();
    let mut written = None;
    loop {
        let garbled = |cause: String, at: u64| {
            let line = text.bytes().take(at as usize).filter(|&byte| byte == b'\n').count() + 1;
            MonitoringError::Garbled(format!("{cause}, on line {line}"))
        };
        match events.read_event().map_err(|error| garbled(error.to_string(), events.error_position()))? {
            Event::Start(tag) | Event::Empty(tag) => match (tag.local_name().into_inner(), hosts.last_mut()) {
                ("GRID" | "CLUSTER", _) => written = number(&tag, "LOCALTIME").or(written),
                ("HOST", _) => hosts.push(GangliaHost::new(&tag, now.or(written))),
                ("METRIC", Some(host)) => host.add_metric(&tag),
                _ => {}
            },
            Event::End(tag) if tag.local_name().into_inner() == "GANGLIA_XML" => break,
            Event::Eof if recognizes(text) => {
                return Err(garbled("the XML is cut short".into(), events.buffer_position()));
            }
            Event::Eof => return Err(MonitoringError::Garbled("it is not Ganglia's XML".into())),
            _ => {}
        }
    }
    Ok(hosts.into_iter().map(GangliaHost::series).collect())
}

struct GangliaHost {
    instance: Instance,
    /// The time that the host's ages count back from, or `None` if the host is dead.
    now: Option<f64>,
    /// The percentage of idle time, and that value's age.
    idle: Option<(f64, f64)>,
    /// The percentage of time spent waiting for I/O.
    waiting: f64,
}

impl GangliaHost {
    fn new(tag: &BytesStart, now: Option<f64>) -> Self {
        let name = attribute(tag, "NAME").unwrap_or_default();
        let aliases = Vec::from_iter(attribute(tag, "IP"));
        Self { instance: Instance { name, aliases }, now: age(tag).and(now), idle: None, waiting: 0.0 }
    }

    fn add_metric(&mut self, metric: &BytesStart) {
        let value = || number(metric, "VAL").filter(|&percent| percent <= 105.0).zip(age(metric));
        match attribute(metric, "NAME").as_deref() {
            Some("cpu_idle") => self.idle = value(),
            Some("cpu_wio") => self.waiting = value().map_or(0.0, |(percent, _)| percent),
            _ => {}
        }
    }

    fn series(self) -> Series {
        let Self { instance, now, idle, waiting } = self;
        let reading =
            now.zip(idle).map(|(now, (idle, age))| Reading::new(now - age, COLLECTED_EVERY, (idle + waiting) / 100.0));
        Series { instance, readings: Vec::from_iter(reading), downtimes: Vec::new() }
    }
}

/// The age of a host's or a metric's last report, or `None` if the next is overdue.
fn age(tag: &BytesStart) -> Option<f64> {
    number(tag, "TN").filter(|&age| number(tag, "TMAX").is_none_or(|most| age <= OVERDUE * most))
}

fn number(tag: &BytesStart, name: &str) -> Option<f64> {
    attribute(tag, name)?.trim().parse().ok().filter(|number| (0.0..1e11).contains(number))
}

fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let attribute = tag.attributes().flatten().find(|attribute| attribute.key.into_inner() == name)?;
    Some(attribute.normalized_value(XmlVersion::Implicit1_0).ok()?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRID: &[u8] = b"<?xml version='1.0' encoding='ISO-8859-1' standalone='yes'?>
        <!DOCTYPE GANGLIA_XML [ <!ELEMENT GANGLIA_XML (GRID|CLUSTER|HOST)*> <!ATTLIST HOST NAME CDATA #REQUIRED> ]>
        <GANGLIA_XML SOURCE='gmetad'><GRID LOCALTIME='900'>
        <GRID LOCALTIME='800'><METRICS NAME='cpu_idle' SUM='396' NUM='4'/></GRID>
        <CLUSTER LOCALTIME='1000'>
          <HOST NAME='caf\xe9' IP='10.0.0.1' TN='3' TMAX='20'>
            <METRIC NAME='cpu_idle' VAL='50.0' TN='15' TMAX='90'><EXTRA_DATA/></METRIC>
            <METRIC NAME='cpu_wio' VAL='25.0' TN='15' TMAX='90'/></HOST>
          <HOST NAME='dead' TN='81' TMAX='20'><METRIC NAME='cpu_idle' VAL='99' TN='81' TMAX='90'/></HOST>
          <HOST NAME='stale' TN='1' TMAX='20'><METRIC NAME='cpu_idle' VAL='99' TN='361' TMAX='90'/></HOST>
          <HOST NAME='odd' TN='1' TMAX='20'><METRIC NAME='cpu_idle' VAL='nan' TN='1' TMAX='90'/></HOST>
          <HOST NAME='mute' TN='1' TMAX='20'/>
        </CLUSTER></GRID></GANGLIA_XML>";

    #[test]
    fn a_value_is_dated_by_its_age_and_a_silent_host_has_none() {
        let hosts = parse(&decode(GRID), Some(5000.0)).unwrap();
        assert_eq!(hosts[0].instance, Instance { name: "café".into(), aliases: vec!["10.0.0.1".into()] });
        assert_eq!(hosts[0].readings, [Reading::new(4985.0, 20.0, 0.75)]);
        assert_eq!(Vec::from_iter(hosts.iter().map(|host| host.readings.len())), [1, 0, 0, 0, 0]);
        assert_eq!(parse(&decode(GRID), None).unwrap()[0].readings[0].end, 985.0);
    }

    #[test]
    fn no_part_of_a_document_passes_for_the_whole() {
        assert!((0..GRID.len()).all(|length| parse(&decode(&GRID[..length]), None).is_err()));
    }
}
