//! What programs' tasks took, and how forecasts fared.

use gleaner_model::{Moment, ResourceUsage, Seconds, Speed, Work};
use gleaner_predict::{PastRun, RunOutcome};
use gleaner_spec::Program;
use rusqlite::{Row, params};

use crate::batch::to_json;
use crate::{Store, StoreError};

/// How many past runs of each outcome are kept for each command in each folder. So a slip that makes every task fail
/// displaces no finished run.
const RECORDS_KEPT: u32 = 400;
/// A past run is removed when it is older than this.
const AGE_KEPT: Seconds = Seconds(365.0 * Seconds::DAY.0);
const FORECASTS_KEPT: u32 = 1000;
const OUTCOMES: [RunOutcome; 3] = [RunOutcome::Finished, RunOutcome::TimedOut, RunOutcome::Failed];

/// An outcome's name in the store.
fn name_of(outcome: RunOutcome) -> &'static str {
    match outcome {
        RunOutcome::Finished => "finished",
        RunOutcome::TimedOut => "timed-out",
        RunOutcome::Failed => "failed",
    }
}

/// A run's first forecast, and its outcome. Times count from `began`.
#[derive(Clone, Debug, PartialEq)]
pub struct FirstForecast {
    pub began: Moment,
    pub command: String,
    pub tasks: u32,
    pub made: Seconds,
    /// The forecast end at p10, p50 and p90.
    pub quantiles: [Seconds; 3],
    /// How long the run took. `None` unless every task succeeded.
    pub elapsed: Option<Seconds>,
}

/// Reads and writes programs' past runs, and first forecasts.
pub struct CostTables<'a> {
    pub(crate) store: &'a Store,
}

impl CostTables<'_> {
    /// Adds past runs of the program, each with its host's name, and removes those that are too many or too old.
    pub fn add(&self, program: &Program, records: &[(PastRun, String)], now: Moment) -> Result<(), StoreError> {
        let Program { folder, command, script, version } = program;
        self.store.write(|db| {
            let mut insert =
                db.prepare_cached("INSERT INTO costs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
            for (PastRun { params, stated, had_unit, speed, usage: took, outcome, .. }, host) in records {
                let params = to_json(params);
                insert.execute(params![
                    folder,
                    command,
                    script,
                    version,
                    now.0,
                    params,
                    host,
                    speed.0,
                    stated.0,
                    had_unit,
                    took.idle.0,
                    took.waiting.0,
 name_of(*outcome)
                ])?;
            }
            let surplus = "DELETE FROM costs WHERE id IN
                           (SELECT id FROM costs WHERE (command, folder, outcome) = (?, ?, ?) ORDER BY id DESC LIMIT -1 OFFSET ?)";
            for outcome in OUTCOMES.into_iter().filter(|&outcome| records.iter().any(|it| it.0.outcome == outcome)) {
                db.prepare_cached(surplus)?.execute(params![command, folder, name_of(outcome), RECORDS_KEPT])?;
            }
            db.prepare_cached("DELETE FROM costs WHERE finished < ?")?.execute([(now - AGE_KEPT).0]).map(drop)
        })
    }

    /// The runs that had ended by `now`, each with its host's name. They are of this program, and of programs like it.
    /// Those of this very program that ended after its sweep was `submitted` are that sweep's own.
    pub fn past_runs(
        &self,
        program: &Program,
        submitted: Option<Moment>,
        now: Moment,
    ) -> Result<Vec<(PastRun, String)>, StoreError> {
        let read = |row: &Row, outcome| {
            let (params, host, speed, stated, had_unit, idle, waiting, is_same, ended): (
                String,
                _,
                _,
                _,
                _,
                _,
                _,
                _,
                _,
            ) = row.try_into()?;
            // A run whose parameters cannot be read still tells what the program costs.
            let params = serde_json::from_str(&params).unwrap_or_default();
            let took = ResourceUsage { idle: Seconds(idle), waiting: Seconds(waiting) };
            Ok((
                PastRun {
                    params,
                    host: None,
                    stated: Work(stated),
                    had_unit,
                    speed: Speed(speed),
                    usage: took,
                    is_same,
                    is_of_this_sweep: is_same && submitted.is_some_and(|submitted| Moment(ended) >= submitted),
                    outcome,
                },
                host,
            ))
        };
        let query = "SELECT params, host, speed, stated, had_unit, idle, waiting, (folder, command, version) = (?1, ?2, ?4) AS same,
                     finished
                     FROM costs WHERE (command = ?2 OR script = ?3) AND finished <= ?5 AND outcome = ?7
                     ORDER BY same DESC, id DESC LIMIT ?6";
        let Program { folder, command, script, version } = program;
        self.store.on_writer(|db| {
            let mut runs = Vec::new();
            let mut select = db.prepare_cached(query)?;
            for outcome in OUTCOMES {
                let values = params![folder, command, script, version, now.0, RECORDS_KEPT, name_of(outcome)];
                for run in select.query_map(values, |row| read(row, outcome))? {
                    runs.push(run?);
                }
            }
            Ok(runs)
        })
    }

    /// A run that is retried ends again, but its forecast was for the first end, so only that one is kept.
    pub fn add_first_forecast(&self, forecast: &FirstForecast) -> Result<(), StoreError> {
        let FirstForecast { began, command, tasks, made, quantiles: [p10, p50, p90], elapsed } = forecast;
        self.store.write(|db| {
            let values =
                params![began.0, command, tasks, made.0, p10.0, p50.0, p90.0, elapsed.map(|elapsed| elapsed.0)];
            let insert = "INSERT INTO forecasts SELECT NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8
                          WHERE NOT EXISTS (SELECT 1 FROM forecasts WHERE began = ?1)";
            db.execute(insert, values)?;
            db.execute("DELETE FROM forecasts WHERE id <= (SELECT max(id) FROM forecasts) - ?", [FORECASTS_KEPT])
                .map(drop)
        })
    }

    /// All stored first forecasts, the oldest first.
    pub fn first_forecasts(&self) -> Result<Vec<FirstForecast>, StoreError> {
        let read = |row: &Row| {
            let (began, command, tasks, made, p10, p50, p90, elapsed): (_, _, _, _, _, _, _, Option<f64>) =
                row.try_into()?;
            Ok(FirstForecast {
                began: Moment(began),
                command,
                tasks,
                made: Seconds(made),
                quantiles: [p10, p50, p90].map(Seconds),
                elapsed: elapsed.map(Seconds),
            })
        };
        let query = "SELECT began, command, tasks, made, p10, p50, p90, elapsed FROM forecasts ORDER BY id";
        self.store.read(|db| db.prepare(query)?.query_map([], read)?.collect())
    }
}
