//! The output of sysstat's `sadf -d`.

use std::collections::BTreeMap;

use super::{Downtime, Instance, Reading, Series};

/// A line that cannot be read. Lines count from 1.
#[derive(Debug, PartialEq)]
pub struct Flaw<E> {
    pub line: usize,
    pub cause: Cause<E>,
}

#[derive(Debug, PartialEq)]
pub enum Cause<E> {
    Time(E),
    Other(String),
}

/// The columns in which a block of CPU figures keeps them. `sadf -- -u` and `-u ALL` share these names and few others.
#[derive(Clone, Copy)]
struct CpuColumns {
    cpu: usize,
    iowait: usize,
    idle: usize,
}

pub fn recognizes(text: &str) -> bool {
    text.lines().take(1000).any(|line| is_header(&fields(line)) || line.contains(";LINUX-RESTART"))
}

/// Each host's load on all its CPUs together, and the silences that ended with a restart. `time` turns a timestamp into Unix seconds.
pub fn parse<E>(text: &str, time: impl Fn(&str) -> Result<f64, E>) -> Result<Vec<Series>, Flaw<E>> {
    let mut hosts: BTreeMap<&str, Vec<Reading>> = BTreeMap::new();
    let mut restarts: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    let mut block = None;
    for (line, fields) in (1..).zip(text.lines().map(fields)) {
        if is_header(&fields) {
            block = CpuColumns::of(&fields);
        } else if let [host, _, at, news, ..] = fields[..]
            && news.starts_with("LINUX-RESTART")
        {
            restarts.entry(host).or_default().push(time(at).map_err(|cause| Flaw { line, cause: Cause::Time(cause) })?);
        } else if let Some(columns) = block.filter(|_| !fields[0].starts_with('#') && fields.concat() != "")
            && let Some(reading) = columns.read(&fields, &time).map_err(|cause| Flaw { line, cause })?
        {
            hosts.entry(fields[0]).or_default().push(reading);
        }
    }
    let series = |(name, readings): (&str, Vec<Reading>)| {
        let downtimes = downtimes(&readings, restarts.get(name).map_or(&[], Vec::as_slice));
        Series { instance: Instance::named(name), readings, downtimes }
    };
    Ok(hosts.into_iter().map(series).collect())
}

/// The time from the last reading before each restart until that restart. Files may have come in any order.
fn downtimes(readings: &[Reading], restarts: &[f64]) -> Vec<Downtime> {
    let mut ends = Vec::from_iter(readings.iter().map(|reading| reading.end));
    ends.sort_by(f64::total_cmp);
    let before =
        |&end: &f64| Some(Downtime { start: *ends[..ends.partition_point(|&other| other < end)].last()?, end });
    restarts.iter().filter_map(before).filter(|it| it.end - it.start <= Downtime::LONGEST).collect()
}

/// A line's fields. There is always at least one.
fn fields(line: &str) -> Vec<&str> {
    line.split(';').map(|field| field.trim().trim_matches('"')).collect()
}

fn is_header(fields: &[&str]) -> bool {
    matches!(fields, [host, "interval", "timestamp", ..] if host.trim_start_matches(['#', ' ']) == "hostname")
}

impl CpuColumns {
    fn of(header: &[&str]) -> Option<Self> {
        // With -h, the mark says that the group is repeated for each CPU, after the total.
        let find = |name: &str| header.iter().position(|field| field.trim_end_matches("[...]") == name);
        Some(Self { cpu: find("CPU")?, iowait: find("%iowait")?, idle: find("%idle")? })
    }

    /// The row's reading, or `None` for a restart, a comment or a single CPU.
    fn read<E>(self, row: &[&str], time: impl Fn(&str) -> Result<f64, E>) -> Result<Option<Reading>, Cause<E>> {
        let field = |at: usize| row.get(at).copied().ok_or_else(|| Cause::Other("this row is cut short".into()));
        let number = |at: usize, least: f64, most: f64, what: &str| {
            let text = field(at)?;
            let number = text.replace(',', ".").parse().ok().filter(|number| (least..=most).contains(number));
            number.ok_or_else(|| Cause::Other(format!("`{text}` is not {what}")))
        };
        let seconds: f64 = number(1, -1.0, 1e7, "an interval in seconds")?;
        if seconds <= 0.0 || (field(self.cpu)? != "all" && number(self.cpu, -1.0, 1e6, "a CPU's number")? >= 0.0) {
            return Ok(None);
        }
        // sysstat's rounding can pass 100 by a little.
        let percent = |at| number(at, 0.0, 105.0, "a percentage");
        let free = percent(self.idle)? + percent(self.iowait)?;
        let counted: f64 = (self.cpu + 1..=self.idle).map(percent).sum::<Result<_, _>>()?;
        let end = time(field(2)?).map_err(Cause::Time)?;
        // A row of zeros is time that was not counted, and must not pass for a full machine.
        Ok((counted > 0.0).then(|| Reading::new(end, seconds, free / 100.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: &str = "# hostname;interval;timestamp;CPU;%user;%nice;%system;%iowait;%steal;%idle";

    /// The host, the end, the seconds, and how many of them were busy.
    type Row = (String, f64, f64, f64);

    fn rows(text: &str) -> Result<Vec<Row>, Flaw<()>> {
        let hosts = parse(text, |time| time.parse().map_err(drop))?;
        let rows = hosts.iter().flat_map(|host| {
            host.readings.iter().map(|row| (host.instance.name.clone(), row.end, row.usage.seconds, row.usage.busy))
        });
        Ok(rows.collect())
    }

    #[test]
    fn every_variant_gives_the_total_of_all_cpus() {
        let long = "# hostname;interval;timestamp;CPU;%usr;%nice;%sys;%iowait;%steal;%irq;%soft;%guest;%gnice;%idle";
        for text in [
            format!("{SHORT}\nws;600;1200;-1;15.00;5.00;4.00;25.00;1.00;50.00\n"),
            format!("{SHORT}\nws;600;1200;-1;15,00;5,00;4,00;25,00;1,00;50,00\n\n"),
            format!("{long}\nws;600;1200;-1;20;0;2;5;0;1;1;1;0;70\nws;600;1200;0;100;0;0;0;0;0;0;0;0;0\n"),
            format!("{SHORT}[...];kbmemfree\nws;600;1200;-1;25;0;0;0;0;75;0;50;0;0;0;0;50;1;0;0;0;0;0;100;123456\n"),
            format!(
                "ws;-1;500;LINUX-RESTART\t(2 CPU)\n{SHORT}\nws;-1;550;COM a; b\nws;0;600;-1;0;0;0;0;0;100\n\
                 # hostname;interval;timestamp;CPU;MHz\nws;600;1200;-1;2400.00\n\
                 {SHORT}\nws;600;1200;-1;25;0;0;0;0;75\nws;600;1800;-1;0;0;0;0;0;0\n"
            ),
        ] {
            assert!(recognizes(&text));
            assert_eq!(rows(&text).unwrap(), [("ws".into(), 1200.0, 600.0, 150.0)], "{text}");
        }
    }

    #[test]
    fn hosts_are_kept_apart() {
        let text = format!("{SHORT}\nb;10;10;-1;50;0;0;0;0;50\n{SHORT}\na;10;10;-1;0;0;0;0;0;100\n");
        assert_eq!(rows(&text).unwrap(), [("a".into(), 10.0, 10.0, 0.0), ("b".into(), 10.0, 10.0, 5.0)]);
    }

    #[test]
    fn only_a_silence_that_ends_with_a_restart_is_downtime() {
        let row = |end| format!("{SHORT}\nws;600;{end};-1;50;0;0;0;0;50\n");
        let restart = |at| format!("ws;-1;{at};LINUX-RESTART\t(2 CPU)\n");
        let text = [restart(50_000), row(51_000), restart(100), row(1200), row(9000), restart(900_000)].concat();
        let hosts = parse(&text, str::parse).unwrap();
        assert_eq!(hosts[0].downtimes, [Downtime { start: 9000.0, end: 50_000.0 }]);
    }

    #[test]
    fn a_damaged_row_is_named() {
        for row in ["ws;600;1200;-1;25;0", "ws;600;noon;-1;25;0;0;0;0;75", "ws;600;1200;-1;25;0;0;0;0;NaN", "ws"] {
            assert_eq!(rows(&format!("{SHORT}\n\n{row}\n")).unwrap_err().line, 3, "{row}");
        }
    }
}
