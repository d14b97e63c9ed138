//! Logs in the Standard Workload Format: comments after `;`, and a line of 18 numbers for each job.

use std::collections::BTreeMap;
use std::path::Path;

use gleaner_model::{BatchLog, LoggedJob, Seconds};

use crate::{Position, Problem, Problems, text};

const FIELDS: [&str; 18] = [
    "job number",
    "submit time",
    "wait time",
    "run time",
    "number of processors",
    "CPU time",
    "used memory",
    "requested number of processors",
    "requested time",
    "requested memory",
    "status",
    "user",
    "group",
    "executable",
    "queue",
    "partition",
    "preceding job",
    "think time",
];
const MOST_ERRORS: usize = 10;
const MOST_PROCESSORS: u32 = 1_000_000_000;
/// Sums of times below this stay exact.
const LONGEST: f64 = 1e12;

/// Reads a log, and gives it with warnings of the jobs that are left out.
pub fn load(file: &Path) -> Result<(BatchLog, Vec<Problem>), Vec<Problem>> {
    let name = file.display().to_string();
    if file.extension().is_some_and(|extension| extension == "gz") {
        return Err(vec![Position::whole(&name).problem("it is compressed").suggest("unpack it with gunzip")]);
    }
    let mut problems = Problems::default();
    let log = problems.record(text::read_lossy(file, &name)).and_then(|text| parse(&text, &name, &mut problems));
    let log = log.ok_or_else(|| Vec::from_iter(problems.errors.iter().cloned()))?;
    Ok((log, problems.warnings.iter().cloned().collect()))
}

fn parse(text: &str, name: &str, problems: &mut Problems) -> Option<BatchLog> {
    let whole = Position::whole(name);
    let mut sizes = BTreeMap::new();
    let mut records = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let position = Position { line: number, column: 1, ..whole.clone() };
        let (fields, comment) = line.split_once(';').unwrap_or((line, ""));
        if fields.trim().is_empty() {
            sizes.extend(problems.record(machine_size(comment, &position)).flatten());
        } else if let Some(record) = problems.record(record(fields, &position)) {
            records.push((position, record));
        } else if problems.errors.iter().count() >= MOST_ERRORS {
            break;
        }
    }
    if !problems.errors.is_empty() {
        return None;
    }
    let declared = sizes.get("maxprocs").or(sizes.get("maxnodes")).copied();
    let widest = records.iter().filter_map(|(_, record)| Some(record.ok()?.width)).max();
    let processors = declared.or(widest).unwrap_or_default();

    let mut jobs = Vec::new();
    // For each reason to leave a job out, the first such job and their number.
    let mut omitted = BTreeMap::new();
    for (position, record) in records {
        match record.and_then(|job| if job.width > processors { Err("is wider than the machine") } else { Ok(job) }) {
            Ok(job) => jobs.push(job),
            Err(reason) => omitted.entry(reason).or_insert((position, 0)).1 += 1,
        }
    }
    let warnings = omitted.into_iter().map(|(reason, (position, count))| match count {
        1 => position.problem(format!("this job {reason}, so it is left out")),
        _ => position.problem(format!("this job {reason}, so it is left out, with {} more like it", count - 1)),
    });
    if jobs.is_empty() {
        for warning in warnings {
            problems.error(warning);
        }
        problems.error(whole.problem("it has no job that can be replayed").suggest(
            "give a log in the Standard Workload Format, whose jobs have a submit time, a run time and processors",
        ));
        return None;
    }
    for warning in warnings {
        problems.warn(warning);
    }
    if declared.is_none() {
        let guess = whole.problem(format!("the machine is taken to be as wide as the widest job, {processors}"));
        problems.warn(guess.suggest("begin the file with a line like `; MaxProcs: 128`"));
    }
    jobs.sort_by_key(|job| job.submitted);
    Some(BatchLog { processors, jobs })
}

/// The label and the size that a comment such as `MaxProcs: 128` gives, or `None` for any other comment.
fn machine_size(comment: &str, position: &Position) -> Result<Option<(&'static str, u32)>, Problem> {
    let (label, value) = comment.split_once(':').unwrap_or_default();
    let known = ["maxprocs", "maxnodes"].into_iter().find(|known| label.trim().eq_ignore_ascii_case(known));
    // The sizes of partitions may follow in brackets.
    let value = value.split('(').next().unwrap_or_default().trim();
    let Some(known) = known.filter(|_| value != "-1") else { return Ok(None) };
    match value.parse() {
        Ok(size @ 1..=MOST_PROCESSORS) => Ok(Some((known, size))),
        _ => Err(position.problem(format!("{} is `{value}`", label.trim())).suggest("give a whole number above 0")),
    }
}

/// Parses a job's line. The inner error says why a line that is well formed cannot be replayed.
fn record(line: &str, position: &Position) -> Result<Result<LoggedJob, &'static str>, Problem> {
    let words = Vec::from_iter(line.split_whitespace());
    if words.len() != FIELDS.len() {
        let problem = position.problem(format!("a job has {} fields, and this line has {}", FIELDS.len(), words.len()));
        return Err(problem.suggest("part them with spaces, write -1 for what is unknown, and begin comments with `;`"));
    }
    let fault = |field: usize, advice: &str| {
        let before = &line[..words[field].as_ptr().addr() - line.as_ptr().addr()];
        let position = Position { column: before.chars().count() as u32 + 1, ..position.clone() };
        position.problem(format!("the {} is `{}`", FIELDS[field], words[field])).suggest(advice)
    };
    let number = |field: usize| match words[field].parse::<f64>() {
        Ok(-1.0) => Ok(None),
        Ok(number @ 0.0..LONGEST) => Ok(Some(number)),
        _ => Err(fault(field, "give a plain number from 0 to below 10^12, or -1 if it is unknown")),
    };
    let width = |field: usize| match number(field)? {
        Some(width) if width.fract() > 0.0 || width > MOST_PROCESSORS.into() => {
            Err(fault(field, "give a whole number up to 10^9"))
        }
        width => Ok(width.map(|width| width as u32).filter(|&width| width > 0)),
    };
    let submitted = number(1)?;
    let ran = number(3)?;
    let allocated = width(4)?;
    let asked = width(7)?;
    let requested = number(8)?.filter(|&time| time > 0.0).map(Seconds);
    let status = number(10)?;
    let user = number(11)?;
    Ok(match (submitted, ran.map(Seconds), asked.or(allocated)) {
        // A job that was swapped out has a line for each part, and one for the whole.
        _ if matches!(status, Some(2.0..=4.0)) => Err("is only a part of another"),
        (None, ..) => Err("has no submit time"),
        (_, None, _) => Err("has no run time"),
        (.., None) => Err("has no processors"),
        (Some(submitted), Some(ran), Some(width)) => Ok(LoggedJob {
            submitted: Seconds(submitted),
            width,
            ran: ran.min(requested.unwrap_or(ran)),
            requested,
            user: user.map_or(-1, |user| user as i64),
        }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(submitted: &str, ran: &str, allocated: &str, asked: &str, requested: &str) -> String {
        format!("1 {submitted} 0 {ran} {allocated} -1 -1 {asked} {requested} -1 1 7 1 -1 -1 -1 -1 -1\n")
    }

    fn read(text: &str) -> (Option<BatchLog>, Vec<String>) {
        let mut problems = Problems::default();
        let log = parse(text, "a.swf", &mut problems);
        let said = problems.errors.iter().chain(problems.warnings.iter());
        (log, said.map(|problem| format!("{}: {}", problem.position.as_ref().unwrap(), problem.message)).collect())
    }

    #[test]
    fn jobs_are_sorted_cut_off_and_as_wide_as_they_asked() {
        let jobs = line("9", "500", "4", "3", "60") + &line("2", "5", "4", "-1", "-1");
        let (log, said) = read(&format!("; MaxNodes: 4\n;maxprocs: 8 (6 2)\n\n{jobs}"));
        let job = |submitted, width, ran, requested| LoggedJob { submitted, width, ran, requested, user: 7 };
        let expected =
            [job(Seconds(2.0), 4, Seconds(5.0), None), job(Seconds(9.0), 3, Seconds(60.0), Some(Seconds(60.0)))];
        assert_eq!((log.as_ref().unwrap().processors, said.len()), (8, 0));
        assert_eq!(log.unwrap().jobs, expected);
    }

    #[test]
    fn jobs_that_cannot_be_replayed_are_left_out_with_a_warning() {
        let jobs =
            [("5", "2"), ("-1", "2"), ("5", "3"), ("-1", "1")].map(|(ran, width)| line("0", ran, width, "-1", "9"));
        let (log, said) = read(&format!("; MaxProcs: 2\n{}", jobs.concat()));
        assert_eq!(log.unwrap().jobs.len(), 1);
        assert_eq!(said[0], "a.swf:3:1: this job has no run time, so it is left out, with 1 more like it");
        assert_eq!(said[1], "a.swf:4:1: this job is wider than the machine, so it is left out");
    }

    #[test]
    fn errors_have_their_line_and_column() {
        let jobs =
            line("0", "1,5", "1", "1", "9") + &line("0", "5", "1.5", "1", "9") + &line("nan", "5", "1", "1", "9");
        let (log, said) = read(&format!("; MaxProcs: lots\n{jobs}1 2 3\n"));
        let expected = [
            "a.swf:1:1: MaxProcs is `lots`",
            "a.swf:2:7: the run time is `1,5`",
            "a.swf:3:9: the number of processors is `1.5`",
            "a.swf:4:3: the submit time is `nan`",
            "a.swf:5:1: a job has 18 fields, and this line has 3",
        ];
        assert!(log.is_none());
        assert_eq!(said, expected);
        assert_eq!(read("; MaxProcs: 2\n").1, ["a.swf: it has no job that can be replayed"]);
    }
}
