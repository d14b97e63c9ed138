//! How a batch system's log fares under a queue discipline.

use gleaner_model::Moment;
use gleaner_scheduler::fairshare::replay::{Discipline, Score};
use serde_json::{Value, json};

use crate::render::text::table;
use crate::{count, document};

pub fn text(discipline: Discipline, score: &Score) -> String {
    let rows = [
        ("Mean wait", score.mean_wait.to_string()),
        ("Longest wait", score.max_wait.to_string()),
        ("Mean response time", score.mean_response.to_string()),
        ("Weighted response time", score.weighted_response_time.to_string()),
        ("Mean bounded slowdown", format!("{:.1}", score.mean_bounded_slowdown)),
        ("Expansion factor", format!("{:.1}", score.expansion_factor)),
        ("Utilization", format!("{:.1}%", score.utilization * 100.0)),
    ];
    let jobs = count(score.jobs, "job");
    let processors = count(score.processors as usize, "processor");
    let figures = table(&["Queue", discipline.name()], rows.map(|(name, value)| vec![name.into(), value]));
    format!("{jobs} on {processors}, over {}\n\n{figures}", score.makespan)
}

pub fn json(discipline: Discipline, score: &Score, at: Moment) -> Value {
    let mut fields = json!(score);
    fields["queue"] = json!(discipline.name());
    document(at, fields)
}
