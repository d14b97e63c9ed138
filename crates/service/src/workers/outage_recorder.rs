//! Tells a host's outages from the times in which nobody could have seen it.
//!
//! A host that does not answer may be off, or the submitter may be asleep or off the network. So silence counts only
//! while a *witness*, which is another remote host, is heard without a break, or if the host turns out to have been
//! started just before it answered again, or to have slept. Time is an argument here, and each method returns what is
//! to be stored.

use gleaner_model::{History, Moment, Outage, OutageCause, Seconds, Span};

/// An agent reports every 15 s at least, so a longer silence is a break.
const LONGEST_SILENCE: Seconds = Seconds(30.0);
/// Tries to connect come every two minutes or so. If one is later than this, the service was not running or asleep.
const LONGEST_PAUSE: Seconds = Seconds(300.0);
/// A closure is stored again whenever it has grown by this much.
const CLOSURE_STEP: Seconds = Seconds::MINUTE;
/// Where a host was last seen no longer than this before it was started, it was down for all of that time.
const SHORT_GAP: Seconds = Seconds(900.0);
/// All that a restart shows after a longer gap is that the host was down for this long before it.
const RESTART: Seconds = Seconds::MINUTE;
/// A host's uptime and the submitter's clock may disagree by this much.
const CLOCK_SLACK: Seconds = Seconds(5.0);

#[derive(Default)]
pub(super) struct OutageRecorder {
    /// The time in which the host has been heard without a break, while it is connected.
    heard: Option<Span>,
    /// From when on a closure by the host's owner has yet to be stored.
    closed_since: Option<Moment>,
    absence: Option<Absence>,
    /// When the host was last heard before its present absence or connection.
    last_word: Option<Moment>,
    /// For how long the host had been suspended since it was started, at its latest connection.
    time_asleep: Option<Seconds>,
}

/// A time in which the host is wanted, and is not connected.
struct Absence {
    /// The time in which the service has tried to connect without a break.
    tried: Span,
    /// From when on the absence may yet be stored.
    unstored: Moment,
    /// The first try that failed since the absence could last not be vouched for.
    first_failure: Option<Moment>,
}

impl OutageRecorder {
    /// The time in which this host can be a witness for others.
    pub(super) fn heard(&self) -> Option<Span> {
        self.heard
    }

    /// The agent has said something. `is_closed` is whether an owner has sent guests away.
    pub(super) fn note_word(&mut self, is_closed: bool, now: Moment) -> Option<Outage> {
        let unbroken = self.heard.filter(|heard| now - heard.end <= LONGEST_SILENCE);
        let before_the_break = if unbroken.is_none() { self.end_closure() } else { None };
        self.heard = Some(Span { start: unbroken.map_or(now, |heard| heard.start), end: now });
        let is_due = self.closed_since.is_some_and(|since| !is_closed || now - since >= CLOSURE_STEP);
        let closure = if is_due { self.end_closure() } else { None };
        if is_closed {
            self.closed_since.get_or_insert(now);
        }
        before_the_break.or(closure)
    }

    pub(super) fn note_disconnection(&mut self, now: Moment) -> Option<Outage> {
        let closure = self.end_closure();
        if let Some(heard) = self.heard.take() {
            self.last_word = Some(heard.end);
            let since = if now - heard.end <= LONGEST_PAUSE { heard.end } else { now };
            self.absence = Some(Absence::since(since, now));
        }
        closure
    }

    /// A try to connect has failed, in a way that a host which is off would cause.
    pub(super) fn note_failure(&mut self, witnesses: &[Span], now: Moment) -> Option<Outage> {
        let Some(absence) = self.absence.as_mut().filter(|absence| now - absence.tried.end <= LONGEST_PAUSE) else {
            self.absence = Some(Absence::since(now, now));
            return None;
        };
        absence.tried.end = now;
        absence.first_failure.get_or_insert(now);
        absence.witnessed(witnesses, now)
    }

    /// A try has failed for a reason that is the user's to mend, such as a refused key.
    pub(super) fn note_refusal(&mut self) {
        self.absence = None;
    }

    /// The host is connected, and has been suspended for so long since it was `booted`. This comes before
    /// `note_connection`.
    ///
    /// Its clocks say for how long it slept since the last connection, but not when. It is taken to have fallen asleep
    /// as it fell silent, if the service was trying to reach it from then on, or if it slept for all of the silence.
    pub(super) fn note_sleep(&mut self, booted: Moment, time_asleep: Seconds, now: Moment) -> Option<Outage> {
        let slept = time_asleep - self.time_asleep.replace(time_asleep)?;
        let start = self.last_word.filter(|&last_word| booted < last_word && slept > LONGEST_SILENCE)?;
        let was_watched = self
            .absence
            .as_ref()
            .is_some_and(|absence| absence.tried.start <= start && now - absence.tried.end <= LONGEST_PAUSE);
        let span = Span { start, end: start + slept.min(now - start) };
        (was_watched || now - span.end <= LONGEST_PAUSE).then(|| Outage::down(span))
    }

    /// The host is connected. `booted` is when it was last started, if it says.
    pub(super) fn note_connection(
        &mut self,
        booted: Option<Moment>,
        witnesses: &[Span],
        now: Moment,
    ) -> Option<Outage> {
        self.heard = Some(Span { start: now, end: now });
        let mut absence = self.absence.take().filter(|absence| now - absence.tried.end <= LONGEST_PAUSE)?;
        // A host that answers as soon as it has been started was away by its own doing.
        if booted.is_some_and(|booted| booted > absence.tried.start && now - booted <= LONGEST_PAUSE) {
            return Some(Outage::down(Span { start: absence.tried.start, end: now }));
        }
        absence.witnessed(witnesses, now)
    }

    fn end_closure(&mut self) -> Option<Outage> {
        let span = Span { start: self.closed_since.take()?, end: self.heard?.end };
        Some(Outage { span, cause: OutageCause::Closed })
    }
}

impl Absence {
    fn since(start: Moment, now: Moment) -> Self {
        Self { tried: Span { start, end: now }, unstored: start, first_failure: None }
    }

    /// The unstored time up to `now`, if a witness was heard throughout, and after a try had failed.
    fn witnessed(&mut self, witnesses: &[Span], now: Moment) -> Option<Outage> {
        let is_steady = |heard: &&Span| heard.start <= self.unstored && now - heard.end <= LONGEST_SILENCE;
        let Some(last_heard) = witnesses.iter().filter(is_steady).map(|heard| heard.end.0).reduce(f64::max) else {
            self.unstored = now;
            self.first_failure = None;
            return None;
        };
        self.first_failure.filter(|failure| failure.0 < last_heard)?;
        let start = std::mem::replace(&mut self.unstored, now);
        Some(Outage { span: Span { start, end: now }, cause: OutageCause::Unreachable })
    }
}

/// The outage that a restart shows, if it came after the host was `last_seen`, and that was not too long ago.
pub(super) fn restart(last_seen: Moment, booted: Moment) -> Option<Outage> {
    let gap = Some(booted - last_seen).filter(|&gap| gap > CLOCK_SLACK && gap < History::RECALLED)?;
    Some(Outage::down(Span { start: booted - if gap <= SHORT_GAP { gap } else { RESTART }, end: booted }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(start: u32, end: u32) -> Span {
        Span { start: Moment(start.into()), end: Moment(end.into()) }
    }

    /// The outages of a host that is last heard at 1000, fails at the times of `tries`, and is connected at the last.
    /// `witness` gives the time in which another host has been heard, at each of them.
    fn absence(tries: &[u32], booted: u32, witness: impl Fn(u32) -> Option<Span>) -> Vec<Outage> {
        let mut recorder = OutageRecorder::default();
        recorder.note_connection(None, &[], Moment(990.0));
        recorder.note_word(false, Moment(1000.0));
        recorder.note_disconnection(Moment(1010.0));
        let (&back, failures) = tries.split_last().unwrap();
        let witnesses = |time| Vec::from_iter(witness(time));
        let mut found =
            Vec::from_iter(failures.iter().filter_map(|&at| recorder.note_failure(&witnesses(at), Moment(at.into()))));
        found.extend(recorder.note_connection(Some(Moment(booted.into())), &witnesses(back), Moment(back.into())));
        Outage::joined(found)
    }

    const TRIES: [u32; 6] = [1011, 1100, 1220, 1340, 1460, 1580];

    #[test]
    fn silence_is_an_outage_while_another_host_is_heard() {
        let outage = Outage { span: span(1000, 1580), cause: OutageCause::Unreachable };
        assert_eq!(absence(&TRIES, 0, |now| Some(span(0, now - 5))), [outage]);
        assert_eq!(absence(&[1011], 0, |now| Some(span(0, now))), [], "no try has failed");
    }

    #[test]
    fn hosts_that_all_vanish_at_once_have_no_outage() {
        let witness = |now| match now {
            ..1050 => Some(span(0, 1005)),
            1050..1450 => None,
            _ => Some(span(1450, now)),
        };
        assert_eq!(absence(&TRIES, 0, witness), []);
        assert_eq!(absence(&TRIES, 1100, witness), [], "it was started long before the network came back");
        assert_eq!(absence(&TRIES, 1500, witness), [Outage::down(span(1000, 1580))]);
    }

    #[test]
    fn the_submitters_sleep_is_left_out() {
        let witness = |now| Some(span(if now < 9000 { 0 } else { 9000 }, now - 1));
        let outages = absence(&[1011, 1100, 9001, 9100, 9200, 9300], 0, witness);
        assert_eq!(Vec::from_iter(outages.iter().map(|outage| outage.span)), [span(1000, 1100), span(9001, 9300)]);
        assert_eq!(absence(&[1011, 9001], 8900, |_| None), []);
    }

    #[test]
    fn a_lone_host_that_has_slept_was_down_for_as_long_as_its_clocks_say() {
        let sleep = |tries: &[u32], back: f64, booted: f64, slept: f64| {
            let mut recorder = OutageRecorder::default();
            assert_eq!(recorder.note_sleep(Moment(0.0), Seconds(700.0), Moment(1000.0)), None, "nobody knows when");
            recorder.note_connection(Some(Moment(0.0)), &[], Moment(1000.0));
            recorder.note_disconnection(Moment(1010.0));
            for &at in tries {
                recorder.note_failure(&[], Moment(at.into()));
            }
            recorder.note_sleep(Moment(booted), Seconds(700.0 + slept), Moment(back))
        };
        assert_eq!(sleep(&TRIES, 1700.0, 0.0, 650.0), Some(Outage::down(span(1000, 1650))));
        assert_eq!(sleep(&TRIES, 1700.0, 0.0, 200.0), Some(Outage::down(span(1000, 1200))));
        assert_eq!(sleep(&TRIES, 1700.0, 0.0, 0.0), None, "only its network was gone");
        assert_eq!(sleep(&TRIES, 1700.0, 1100.0, 100.0), None, "its clocks have begun anew");
        // The submitter slept too.
        assert_eq!(sleep(&[], 50_000.0, 0.0, 48_900.0), Some(Outage::down(span(1000, 49_900))));
        assert_eq!(sleep(&[], 50_000.0, 0.0, 3600.0), None);
    }

    #[test]
    fn a_closure_lasts_only_while_the_host_is_heard() {
        let mut recorder = OutageRecorder::default();
        let times = (0..=200).step_by(10).chain((5000..=5100).step_by(10));
        let found = times.filter_map(|at| recorder.note_word((50..5050).contains(&at), Moment(at.into())));
        let closed = |span| Outage { span, cause: OutageCause::Closed };
        assert_eq!(Outage::joined(found), [span(50, 200), span(5000, 5050)].map(closed));
    }

    #[test]
    fn a_restart_after_a_long_gap_shows_only_its_last_minute() {
        let found = [900, 1300, 90_000].map(|booted| restart(Moment(1000.0), Moment(booted.into())).map(|it| it.span));
        assert_eq!(found, [None, Some(span(1000, 1300)), Some(span(89_940, 90_000))]);
    }
}
