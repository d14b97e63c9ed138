//! What to ask Prometheus about node_exporter's counters, and how to read its answers.
//!
//! `rate()` needs a window that suits the scrape interval, which is not known. So this asks for the counter
//! of idle time and for when it was scraped, and takes the differences itself. It also asks which scrapes failed.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Downtime, Instance, MonitoringError, Reading};

/// Far below the server's limit of 11,000, so that a slow server still gives something in time.
const STEPS_A_PAGE: i64 = 2000;
/// A machine that has been free for no longer than this and one step has just been started.
const JUST_STARTED: f64 = 600.0;
/// Selects one series for each machine, and one that gives the machine's own name.
pub const MACHINES: [&str; 2] = [r#"node_cpu_seconds_total{cpu="0",mode="idle"}"#, "node_uname_info"];

/// The times of one `query_range`, in Unix seconds. Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Page {
    pub start: i64,
    pub end: i64,
    pub step: i64,
}

impl Page {
    /// The pages from `start` to `end`. Neighbours share an end, so that no difference is lost between them.
    pub fn covering(start: f64, end: f64, step: f64) -> impl Iterator<Item = Self> {
        let (first, last, step) = ((start / step).floor() as i64, (end / step).ceil() as i64, step as i64);
        let page = move |from: i64| Self { start: from * step, end: (from + STEPS_A_PAGE).min(last) * step, step };
        (first..last).step_by(STEPS_A_PAGE as usize).map(page)
    }
}

/// PromQL that gives, for each job that scrapes the instance, the seconds that an average CPU has been free, and when
/// that was so. It also gives the steps at which no job could scrape the instance.
pub fn query(instance: &str) -> String {
    // JSON's escapes are all PromQL's too.
    let instance = serde_json::Value::from(instance);
    let counters = |labels: &str| format!("node_cpu_seconds_total{{instance={instance},{labels}}}");
    let free = format!("avg by (job) (sum without (mode) ({}))", counters(r#"mode=~"idle|iowait""#));
    let scraped = format!("max by (job) (timestamp({}))", counters(r#"cpu="0",mode="idle""#));
    let failed = format!("max(up{{instance={instance}}}) == 0");
    let parts = [("free", free), ("scraped", scraped), ("failed", failed)];
    parts.map(|(name, part)| format!(r#"label_replace({part}, "part", "{name}", "", "")"#)).join(" or ")
}

/// What some pages say of one machine.
#[derive(Debug, Default, PartialEq)]
pub struct Scrapes {
    /// If two jobs scrape the instance, their readings overlap.
    pub readings: Vec<Reading>,
    /// The times in which scrapes failed, which may have been the fault of the exporter or the network.
    failures: Vec<Downtime>,
    /// The steps at which the machine had just been started.
    starts: Vec<f64>,
}

impl Scrapes {
    pub fn extend(&mut self, other: Self) {
        self.readings.extend(other.readings);
        self.failures.extend(other.failures);
        self.starts.extend(other.starts);
    }

    /// The runs of failed scrapes that ended with a restart of the machine.
    pub fn downtimes(&self) -> Vec<Downtime> {
        self.runs().into_iter().filter(|run| self.starts.contains(&run.end)).collect()
    }

    /// The run of failed scrapes that no reading has followed yet. Only its end can show whether it is downtime.
    pub fn open_run(&self) -> Option<Downtime> {
        let is_open = |run: &Downtime| self.readings.iter().all(|reading| reading.end < run.end);
        self.runs().pop().filter(|run| is_open(run) && run.end - run.start <= Downtime::LONGEST)
    }

    /// The failures in order, with those that touch made one.
    fn runs(&self) -> Vec<Downtime> {
        let mut runs = self.failures.clone();
        runs.sort_by(|one, other| one.start.total_cmp(&other.start));
        runs.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        runs
    }
}

type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Envelope<T> {
    data: Option<T>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<MatrixRow>,
}

#[derive(Deserialize)]
struct MatrixRow {
    metric: Labels,
    values: Vec<(f64, String)>,
}

impl MatrixRow {
    fn label(&self, name: &str) -> &str {
        self.metric.get(name).map_or("", String::as_str)
    }

    /// The row's values, each with the time of its step, without those that are `NaN` or infinite.
    fn numbers(&self) -> impl Iterator<Item = (i64, f64)> {
        let number = |text: &str| text.parse().ok().filter(|number| (0.0..1e11).contains(number));
        self.values.iter().filter_map(move |(time, text)| Some((*time as i64, number(text)?)))
    }
}

/// What an answer says is wrong with the request, if it is Prometheus that answered.
pub fn complaint(body: &[u8]) -> Option<String> {
    serde_json::from_slice::<Envelope<()>>(body).ok()?.error.map(|error| error.chars().take(300).collect())
}

fn data<T: DeserializeOwned>(body: &[u8]) -> Result<T, MonitoringError> {
    let data = serde_json::from_slice::<Envelope<T>>(body).ok().and_then(|answer| answer.data);
    data.ok_or_else(|| {
        complaint(body)
            .map_or_else(|| MonitoringError::Garbled("it is not Prometheus's JSON".into()), MonitoringError::Refused)
    })
}

/// Reads the answer of `series` for [`MACHINES`].
pub fn instances(body: &[u8]) -> Result<Vec<Instance>, MonitoringError> {
    let mut instances: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for mut labels in data::<Vec<Labels>>(body)? {
        if let Some(name) = labels.remove("instance") {
            instances.entry(name).or_default().extend(labels.remove("nodename"));
        }
    }
    Ok(instances.into_iter().map(|(name, aliases)| Instance { name, aliases }).collect())
}

/// Reads the answer to [`query`].
pub fn scrapes(body: &[u8], step: i64) -> Result<Scrapes, MonitoringError> {
    let rows = data::<Matrix>(body)?.result;
    let part = |name| rows.iter().filter(move |row| row.label("part") == name);
    let mut readings = Vec::new();
    for free in part("free") {
        let scraped = part("scraped").filter(|row| row.label("job") == free.label("job"));
        let scraped: BTreeMap<i64, f64> = scraped.flat_map(MatrixRow::numbers).collect();
        let points = Vec::from_iter(free.numbers().filter_map(|(time, free)| Some((time, *scraped.get(&time)?, free))));
        for (&(last_time, last_scraped, last_free), &(time, scraped, free)) in points.iter().zip(points.iter().skip(1))
        {
            let seconds = scraped - last_scraped;
            let free_share = (free - last_free) / seconds;
            // A missing step is a gap. A counter that falls or outruns the clock was reset, or CPUs came or went.
            if time.checked_sub(last_time) == Some(step) && seconds > 0.0 && (-0.01..1.2).contains(&free_share) {
                readings.push(Reading::new(scraped, seconds, free_share));
            }
        }
    }
    let failed = part("failed").flat_map(MatrixRow::numbers);
    let failures = failed.map(|(time, _)| Downtime { start: time as f64, end: time as f64 + step as f64 }).collect();
    let young = part("free").flat_map(MatrixRow::numbers).filter(|&(_, free)| free <= JUST_STARTED + step as f64);
    Ok(Scrapes { readings, failures, starts: young.map(|(time, _)| time as f64).collect() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn readings(body: &[u8], step: i64) -> Result<Vec<Reading>, MonitoringError> {
        Ok(scrapes(body, step)?.readings)
    }

    #[test]
    fn failed_scrapes_are_downtime_only_if_the_machine_was_started_afterwards() {
        let page = |failed: &[u32], free: &[(u32, &str)]| {
            let body = json!({ "data": { "result": [
                { "metric": { "part": "failed" }, "values": Vec::from_iter(failed.iter().map(|time| (time, "0"))) },
                { "metric": { "part": "free" }, "values": free },
            ]}});
            scrapes(body.to_string().as_bytes(), 60).unwrap()
        };
        let mut all = page(&[240, 300, 480, 600, 660], &[(360, "20"), (420, "9000"), (540, "9100")]);
        all.extend(page(&[120, 180, 240], &[(60, "9000")]));
        assert_eq!(all.downtimes(), [Downtime { start: 120.0, end: 360.0 }]);
        assert_eq!(all.open_run(), Some(Downtime { start: 600.0, end: 720.0 }));
    }

    #[test]
    fn pages_are_short_and_meet() {
        let pages = Vec::from_iter(Page::covering(90.0, 1_000_000.0, 60.0));
        assert_eq!((pages[0].start, pages[pages.len() - 1].end), (60, 1_000_020));
        assert!(pages.windows(2).all(|pair| pair[0].end == pair[1].start));
        assert!(pages.iter().all(|page| (page.end - page.start) / page.step < 11_000));
    }

    #[test]
    fn resets_gaps_repeats_and_nan_give_no_reading() {
        let points = [
            (60, "55", "1000"),
            (120, "115", "1045"),
            (180, "115", "1045"),
            (240, "235", "1105"),
            (300, "295", "5"),
            (360, "355", "NaN"),
            (420, "415", "100"),
            (600, "595", "200"),
            (660, "655", "200"),
            (720, "715", "9000"),
        ];
        let body = json!({ "status": "success", "data": { "resultType": "matrix", "result": [
            { "metric": { "part": "free" }, "values": points.map(|(time, _, free)| (time, free)) },
            { "metric": { "part": "scraped" }, "values": points.map(|(time, scraped, _)| (time, scraped)) },
        ]}});
        let expected =
            [Reading::new(115.0, 60.0, 0.75), Reading::new(235.0, 120.0, 0.5), Reading::new(655.0, 60.0, 0.0)];
        assert_eq!(readings(body.to_string().as_bytes(), 60).unwrap(), expected);
    }

    #[test]
    fn an_empty_result_an_error_and_a_web_page_differ() {
        assert_eq!(readings(br#"{"status":"success","data":{"result":[]}}"#, 60), Ok(Vec::new()));
        assert_eq!(
            readings(br#"{"status":"error","error":"too many"}"#, 60),
            Err(MonitoringError::Refused("too many".into()))
        );
        assert!(matches!(readings(b"<html>Sign in</html>", 60), Err(MonitoringError::Garbled(_))));
    }
}
