//! A site's limits on one job, and what to tell a user whose jobs could never meet one.

use gleaner_model::{Bytes, Seconds};

use super::JobRequest;

/// Something that a job asks for, and that a site can limit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Amount {
    /// In seconds.
    Walltime,
    Cpus,
    /// In bytes.
    Memory,
    Gpus,
    /// CPUs times wall time.
    CpuMinutes,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bound {
    Most,
    Least,
}

impl Amount {
    /// `None` where the system's default or the user's options decide.
    fn asked_by(self, request: &JobRequest) -> Option<f64> {
        let cpus = request.size.cpus;
        let asks_for_gpus = |option: &String| {
            ["--gres", "--gpus", "-G"].iter().any(|name| option.starts_with(name)) || option.contains("gpus=")
        };
        match self {
            Self::Walltime => Some(request.size.time.0),
            Self::Cpus => Some(cpus.into()),
            Self::Memory => request.megabytes(cpus).map(|megabytes| megabytes as f64 * f64::from(1 << 20)),
            Self::Gpus => {
                request.gpus().or((!request.queue.options.iter().any(asks_for_gpus)).then_some(0)).map(f64::from)
            }
            Self::CpuMinutes => Some(f64::from(cpus) * (request.size.time / Seconds::MINUTE).ceil()),
        }
    }

    fn show(self, value: f64) -> String {
        match self {
            Self::Walltime => format!("walltime={}", Seconds(value)),
            Self::Cpus => format!("cpus={value}"),
            Self::Memory => format!("memory={}", Bytes(value as u64)),
            Self::Gpus => format!("gpus={value}"),
            Self::CpuMinutes => format!("{value} CPU minutes"),
        }
    }

    fn attribute(self) -> &'static str {
        match self {
            Self::Walltime | Self::CpuMinutes => "walltime",
            Self::Cpus => "cpus",
            Self::Memory => "memory",
            Self::Gpus => "gpus",
        }
    }

    /// Advice if the job is beyond this limit. `source` says whose limit it is.
    pub(super) fn breach(self, request: &JobRequest, bound: Bound, limit: f64, source: &str) -> Option<String> {
        let asked = self.asked_by(request)?;
        let (rule, change) = match bound {
            Bound::Most if asked > limit => ("allows at most", "less"),
            Bound::Least if asked < limit => ("requires at least", "more"),
            _ => return None,
        };
        let (asked, limit, attribute) = (self.show(asked), self.show(limit), self.attribute());
        Some(format!("a job asks for {asked}, and {source} {rule} {limit}; give the queue {change} `{attribute}`"))
    }
}

/// A time from `seconds` to `days-hours:minutes:seconds`.
pub(super) fn time_in(text: &str) -> Option<Seconds> {
    let parts = text.rsplit([':', '-']).zip([Seconds(1.0), Seconds::MINUTE, Seconds::HOUR, Seconds::DAY]);
    parts.map(|(count, unit)| Some(unit * count.parse::<u32>().ok()?.into())).sum()
}

/// The bytes in a size such as `23.5G`, `50mb` or `1024`.
pub(super) fn bytes_in(text: &str) -> Option<f64> {
    let text = text.to_lowercase();
    let (count, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = ["", "k", "m", "g", "t", "p"].iter().position(|it| *it == unit.trim_end_matches('b'))?;
    Some(count.parse::<f64>().ok()? * 1024_f64.powi(power as i32))
}
