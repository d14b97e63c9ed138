//! The live forecast, made again and again off the core's thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gleaner_api::documents::charts::Curve;
use gleaner_model::{Moment, Probability, Seconds, SweepId};
use gleaner_predict::PoolForecast;
use gleaner_scheduler::dispatch::Standing;
use gleaner_scheduler::fairshare::SlotDemand;
use gleaner_scheduler::forecast::{Forecast, ForecastOptions, RunningForecast, Unknown};

use crate::core::Core;
use crate::sweeps::notify::Occasion;
use crate::{blocking, now};

const SHORTEST_REST: Duration = Duration::from_millis(500);
/// The submitter may be one of the hosts, so forecasting gets a small share of one CPU.
const REST_FOR_WORK: u32 = 30;
/// When twice as much has been learned since, the other sweeps have changed, or it should have been over by now.
const REST_IF_STALE: u32 = 4;
/// A sweep that is over in seconds is not worth the whole effort.
const EFFORT_A_SECOND: f64 = 2000.0;
/// A deadline comes into doubt below the first chance, and is out of doubt again above the second.
const DOUBTFUL: f64 = 0.8;
const ASSURED: f64 = 0.9;

#[derive(Default)]
pub(crate) struct Outlook {
    pub(crate) is_busy: bool,
    /// When the last one was ready, and how long it took.
    rest: Option<(Instant, Duration)>,
    /// How many tasks were done when the latest was begun.
    done: usize,
    /// What it had to do with the other sweeps when the latest was begun.
    company: Company,
    pub(crate) appetite: Option<SlotDemand>,
    /// With when it was made.
    pub(crate) latest: Option<(Result<Forecast, Unknown>, Moment)>,
}

/// How often terms have changed, and the sweeps that are at work, with whether each has a forecast.
#[derive(Default, PartialEq)]
struct Company(u64, Vec<(SweepId, bool)>);

impl Outlook {
    fn is_due(&self, done: usize, company: &Company) -> bool {
        let is_overtaken = matches!(&self.latest, Some((Ok(forecast), made)) if now() - *made > forecast.distribution.quantile(Probability::P50));
        let factor = if done > 2 * self.done || is_overtaken || *company != self.company {
            REST_IF_STALE
        } else {
            REST_FOR_WORK
        };
        !self.is_busy && self.rest.is_none_or(|(since, took)| since.elapsed() >= (took * factor).max(SHORTEST_REST))
    }

    pub(crate) fn forecast(&self) -> Option<(&Forecast, Moment)> {
        self.latest.as_ref().and_then(|(forecast, made)| Some((forecast.as_ref().ok()?, *made)))
    }
}

impl Core {
    /// Begins a new forecast, if it is time for one.
    pub(crate) fn tend_outlook(&mut self, id: SweepId) -> Option<()> {
        self.mind_the_deadline(id);
        let standings = self.dispatcher.standings(id).filter(|standings| standings.count(Standing::Open) > 0)?;
        let others = self.sweeps.iter().filter(|&(&other, live)| other != id && !live.is_held());
        let company = Company(
            self.terms_changed,
            others.map(|(&other, live)| (other, live.outlook.appetite.is_some())).collect(),
        );
        let (live, done) = (self.sweeps.get_mut(&id)?, standings.count(Standing::Done));
        live.recorder.save(&live.edition.sweep, &self.service.store);
        let underway = live.outlook.is_due(done, &company).then(|| self.underway(id))??;
        let live = self.sweeps.get_mut(&id)?;
        let prospects =
            live.members.iter().map(|member| Some(member.appraisal.as_ref()?.load_forecast.clone())).collect();
        (live.outlook.is_busy, live.outlook.done) = (true, done);
        let (care, edition, service, made, began) = (
            ForecastOptions::live(live.record.settings.seed),
            live.edition.clone(),
            self.service.clone(),
            now(),
            Instant::now(),
        );
        tokio::spawn(async move {
            let (forecast, appetite) = blocking(move || {
                let effort =
                    ((underway.engine.horizon().0 * EFFORT_A_SECOND) as usize).clamp(care.effort / 12, care.effort);
                underway.forecast(&PoolForecast::new(prospects), ForecastOptions { effort, ..care })
            })
            .await;
            service.post(move |core| {
                let Some(live) = core.sweeps.get_mut(&id).filter(|live| Arc::ptr_eq(&live.edition, &edition)) else {
                    return;
                };
                if let (Ok(Forecast { distribution, .. }), None) = (&forecast, live.record.promise) {
                    let levels = [Probability::P10, Probability::P50, Probability::P90];
                    live.record.promise = Some((made, levels.map(|level| made + distribution.quantile(level))));
                    core.batch.charts().first_curve(id, &Curve::of(distribution, made - live.record.submitted));
                    core.batch.sweeps().put(&live.record);
                }
                live.outlook = Outlook {
                    is_busy: false,
                    rest: Some((Instant::now(), began.elapsed())),
                    done,
                    company,
                    appetite,
                    latest: Some((forecast, made)),
                };
                core.hasten(id);
            });
        });
        Some(())
    }

    pub(crate) fn underway(&self, id: SweepId) -> Option<RunningForecast> {
        let appetite = |sweep| {
            let Outlook { appetite, latest, .. } = &self.sweeps.get(&sweep)?.outlook;
            let (SlotDemand { time, slots }, held) = ((*appetite)?, self.dispatcher.ledger().place(sweep)?.tab.held);
            let since = (now() - latest.as_ref()?.1) * (held / slots).min(1.0);
            Some(SlotDemand { time: (time - since).max(Seconds::ZERO), slots })
        };
        self.dispatcher.underway(id, appetite, self.clock())
    }

    /// Gives a sweep that would be late more of the hosts that it shares, and one that would be early less again.
    fn hasten(&mut self, id: SweepId) -> Option<()> {
        let live = self.sweeps.get(&id)?;
        let (deadline, (forecast, made)) = (live.record.settings.deadline?, live.outlook.forecast()?);
        let is_of_use = deadline > now() && !self.rivals(id).is_empty();
        let lateness =
            if is_of_use { forecast.distribution.quantile(Probability::P90) / (deadline - made) } else { 0.0 };
        self.dispatcher.change_ledger(|ledger| ledger.hasten(id, lateness), self.clock());
        Some(())
    }

    fn mind_the_deadline(&mut self, id: SweepId) -> Option<()> {
        let deadline = self.sweeps.get(&id)?.record.settings.deadline?;
        // There is no cause for alarm while a larger share may yet do.
        let could_hasten = self.dispatcher.ledger().place(id)?.could_hasten() && !self.rivals(id).is_empty();
        let live = self.sweeps.get_mut(&id).filter(|live| !live.is_ending && !live.record.is_cancelled)?;
        let chance = match live.outlook.forecast() {
            _ if deadline < now() => Probability::new(0.0),
            _ if could_hasten && !live.record.is_in_doubt => return None,
            Some((forecast, made)) => forecast.distribution.chance_by(deadline - made),
            None => return None,
        };
        let is_in_doubt = chance.value() < if live.record.is_in_doubt { ASSURED } else { DOUBTFUL };
        if std::mem::replace(&mut live.record.is_in_doubt, is_in_doubt) != is_in_doubt {
            self.batch.sweeps().put(&live.record);
            let news = if is_in_doubt { "is in doubt" } else { "is likely to be met again" };
            self.note(id, format!("The deadline {news}: its chance is {chance}"));
            self.notify(id, Occasion::DeadlineInDoubt, self.status(id).filter(|_| is_in_doubt)?);
        }
        Some(())
    }
}
