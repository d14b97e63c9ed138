//! Where a host's history can be had without watching it.

use std::fmt;
use std::sync::Arc;

use gleaner_collectors::monitoring::{Downtime, Gmond, Instance, Prometheus, Reading, Series};

use super::{History, Outage, Sample, Span};
use crate::{Moment, Seconds};

/// A source that may have a host's history. Hosts that share a source share the `Arc`, so it is asked once.
#[derive(Clone, Debug)]
pub struct Monitor {
    pub source: Arc<LoadSource>,
    /// What the source calls the host, if the user said.
    pub instance: Option<String>,
}

#[derive(Debug)]
pub enum LoadSource {
    Prometheus { server: Prometheus, timeout: Seconds },
    Ganglia { server: Gmond, timeout: Seconds },
    File { name: String, recordings: Vec<LoadRecording> },
}

impl LoadSource {
    /// A file about one machine, given for one host, is about that host whatever it calls it.
    pub fn sole_instance(&self) -> Option<String> {
        match self {
            Self::File { recordings, .. } if recordings.len() == 1 => Some(recordings[0].instance.name.clone()),
            _ => None,
        }
    }
}

impl fmt::Display for LoadSource {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Prometheus { server, .. } => write!(out, "Prometheus at {server}"),
            Self::Ganglia { server, .. } => write!(out, "Ganglia at {server}"),
            Self::File { name, .. } => out.write_str(name),
        }
    }
}

/// One machine's samples and outages, as they came: in any order, and perhaps overlapping.
#[derive(Clone, Debug)]
pub struct LoadRecording {
    pub instance: Instance,
    /// Whether the source named the machine. If not, `instance` is only a guess from the name of a file.
    pub is_named: bool,
    pub samples: Vec<Sample>,
    pub outages: Vec<Outage>,
}

impl LoadRecording {
    pub fn of(name: &str, history: History) -> Self {
        Self { instance: Instance::named(name), is_named: true, samples: history.samples, outages: history.outages }
    }
}

impl From<Series> for LoadRecording {
    fn from(Series { instance, readings, downtimes }: Series) -> Self {
        let samples = readings.into_iter().map(Sample::from).collect();
        Self { instance, is_named: true, samples, outages: downtimes.into_iter().map(Outage::from).collect() }
    }
}

impl From<Downtime> for Outage {
    fn from(Downtime { start, end }: Downtime) -> Self {
        Self::down(Span { start: Moment(start), end: Moment(end) })
    }
}

impl From<Reading> for Sample {
    fn from(Reading { end, usage }: Reading) -> Self {
        Self { end: Moment(end), usage }
    }
}
