use gleaner_model::Host;
use gleaner_model::testing::seeded;
use proptest::prelude::*;
use tempfile::TempDir;

use super::*;

fn fresh_store() -> (TempDir, Store, HostKey) {
    let home = tempfile::tempdir().unwrap();
    let store = Store::open(home.path()).unwrap();
    let key = store.hosts().register(&Host::local()).unwrap();
    (home, store, key)
}

fn sample(start: f64, end: f64, busy: f64) -> Sample {
    Sample { end: Moment(end), usage: Usage { seconds: end - start, busy: busy * (end - start), ..Usage::default() } }
}

fn all(store: &Store, key: HostKey) -> Vec<Sample> {
    store.history().of(key, Seconds(f64::MAX)).unwrap().samples
}

#[test]
fn outages_join_and_expire_and_an_import_fills_only_unknown_time() {
    let (_home, store, key) = fresh_store();
    let down = |start, end| Outage::down(Span { start: Moment(start), end: Moment(end) });
    let outages = || store.history().of(key, Seconds(f64::MAX)).unwrap().outages;
    store.history().add_sample(key, &sample(0.0, 60.0, 0.5)).unwrap();
    store.history().add_outage(key, down(60.0, 100.0)).unwrap();
    store.history().add_outage(key, down(100.0, 200.0)).unwrap();
    let imported = store.history().import_outages(key, vec![down(500.0, 600.0), down(30.0, 300.0)]).unwrap();
    assert_eq!((imported.added.0, imported.known.0), (200.0, 170.0));
    assert_eq!(outages(), [down(60.0, 300.0), down(500.0, 600.0)]);
    assert_eq!(store.history().import(key, vec![sample(200.0, 400.0, 1.0)]).unwrap().added.0, 100.0);

    store.history().add_sample(key, &sample(History::KEPT.0 + 340.0, History::KEPT.0 + 400.0, 0.5)).unwrap();
    assert_eq!(outages(), [down(500.0, 600.0)]);
}

#[test]
fn measured_time_wins_whichever_comes_first() {
    let (monitored, measured) = (sample(0.0, 600.0, 1.0), sample(120.0, 180.0, 0.25));
    for is_measured_first in [true, false] {
        let (_home, store, key) = fresh_store();
        if is_measured_first {
            store.history().add_sample(key, &measured).unwrap();
        }
        store.history().import(key, vec![monitored]).unwrap();
        store.history().add_sample(key, &measured).unwrap();
        assert_eq!(all(&store, key), [sample(0.0, 120.0, 1.0), measured, sample(180.0, 600.0, 1.0)]);
    }
}

#[test]
fn measuring_thins_and_drops_what_has_grown_old() {
    let (_home, store, key) = fresh_store();
    let minute = |index: f64| sample(index * 60.0, (index + 1.0) * 60.0, 0.5);
    (0..60).for_each(|index| store.history().add_sample(key, &minute(index.into())).unwrap());
    for (day, count) in [(3.0, 12 + 1), (50.0, 1 + 2), (402.0, 3)] {
        store.history().add_sample(key, &minute(day * 1440.0)).unwrap();
        assert_eq!(all(&store, key).len(), count);
    }
    let imported = store.history().import(key, vec![minute(0.0), minute(3.0 * 1440.0), minute(99.0 * 1440.0)]).unwrap();
    assert_eq!(imported, Imported { added: Seconds::MINUTE, known: Seconds::MINUTE, too_old: Seconds::MINUTE });
}

#[test]
fn samples_that_cannot_be_joined_are_bounded_too() {
    let (_home, store, key) = fresh_store();
    let glimpses = (0..MOST_SAMPLES + 7).map(|index| sample(index as f64 * 60.0, index as f64 * 60.0 + 20.0, 0.5));
    assert_eq!(store.history().import(key, glimpses.collect()).unwrap().too_old, Seconds(7.0 * 20.0));
    assert_eq!(all(&store, key).len(), MOST_SAMPLES);
}

#[test]
fn asked_spans_merge_when_they_touch() {
    let (_home, store, key) = fresh_store();
    let span = |(start, end)| Span { start: Moment(start), end: Moment(end) };
    store.history().add_asked(key, "a", &[(5.0, 6.0), (0.0, 1.0), (8.0, 9.0), (1.0, 5.5)].map(span)).unwrap();
    assert_eq!(store.history().asked(key, "a").unwrap(), [(0.0, 6.0), (8.0, 9.0)].map(span));
    assert_eq!(store.history().asked(key, "b").unwrap(), []);
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn no_time_counts_twice_and_a_second_import_changes_nothing(
        rows in prop::collection::vec((0.0..4000.0, 0.1..400.0, 0.0..1.0, any::<bool>()), 1..60),
    ) {
        let (_home, store, key) = fresh_store();
        let mut imports = vec![sample(1.8e9, 1.8e9 + 60.0, 0.0)];
        for (start, length, busy, is_measured) in rows {
            let start: f64 = start + 1.8e9 - 2.0 * Seconds::DAY.0 - 2000.0;
            let sample = sample(start, start + length, busy);
            if is_measured { store.history().add_sample(key, &sample).unwrap() } else { imports.push(sample) }
        }
        store.history().import(key, imports.clone()).unwrap();
        let first = all(&store, key);
        prop_assert!(first.windows(2).all(|pair| pair[1].span().start.0 > pair[0].end.0 - 1e-3));
        prop_assert_eq!(store.history().import(key, imports).unwrap().added, Seconds::ZERO);
        prop_assert_eq!(all(&store, key), first);
    }
}
