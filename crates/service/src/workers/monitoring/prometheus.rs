//! Paging through the part of Prometheus's history that the store lacks.

use std::cmp::Reverse;

use futures_util::{StreamExt, stream};
use gleaner_collectors::monitoring::Prometheus;
use gleaner_collectors::monitoring::prometheus::Page;
use gleaner_model::{History, LoadSource, Moment, Sample, Seconds, Span};
use gleaner_store::{Store, StoreError};

use super::Depth;
use super::fetch::{Answer, Limit, Wanted};
use crate::now;

/// The server is shared, and by default runs 20 queries at a time.
const QUERIES_AT_ONCE: usize = 4;
/// Samples this recent may still be on their way, so they are always asked for. A host with none is silent.
const UNSETTLED: Seconds = Seconds(900.0);

/// What the store remembers having asked about.
pub(super) fn topic(source: &LoadSource, instance: &str) -> String {
    format!("{source} {instance}")
}

pub(super) async fn fetch<'a>(
    server: &Prometheus,
    limit: &Limit<'_>,
    wanted: &[Wanted<'a>],
    store: &Store,
    depth: Depth,
) -> Result<Answer<'a>, StoreError> {
    let now = now();
    let window =
        Span { start: now - if depth == Depth::Routine { History::RECALLED } else { History::KEPT }, end: now };
    let opening = async {
        let session = server.session()?;
        Ok((session.instances(window.start.0, window.end.0).await?, session))
    };
    let (instances, session) = match limit.on(opening).await {
        Ok(opened) => opened,
        Err(problem) => return Ok(Answer::failed(problem)),
    };
    let mut answer = Answer::matching(limit.source, wanted, &Vec::from_iter(&instances), |_| Vec::new());

    let mut queries = Vec::new();
    for (position, catch) in answer.catches.iter().enumerate() {
        let asked = match depth {
            Depth::Routine => store.asked(store.hosts().enrol(catch.host)?, &topic(limit.source, &catch.instance))?,
            Depth::Thorough(_) => Vec::new(),
        };
        queries.extend(pages(window, &asked).into_iter().map(|page| (position, catch.instance.clone(), page)));
    }
    // If time runs out, every host should have its latest load.
    queries.sort_by_key(|(.., page)| Reverse(page.end));
    let replies = stream::iter(&queries).map(|(position, instance, page)| {
        let readings = limit.on(session.readings(instance, *page));
        async move { (*position, page, readings.await) }
    });
    let mut replies = replies.buffer_unordered(QUERIES_AT_ONCE);
    let settled = Span { start: Moment(0.0), end: now - UNSETTLED };
    while let Some((position, page, readings)) = replies.next().await {
        let Ok(readings) = readings.map_err(|problem| answer.failure = Some(problem)) else { break };
        let catch = &mut answer.catches[position];
        catch.is_silent &= readings.iter().all(|reading| reading.end < settled.end.0);
        catch.samples.extend(readings.into_iter().map(Sample::from));
        catch.asked.extend(Span { start: Moment(page.start as f64), end: Moment(page.end as f64) }.within(settled));
    }
    Ok(answer)
}

/// No finer than the store would keep.
fn pages(window: Span, asked: &[Span]) -> Vec<Page> {
    let mut pages = Vec::new();
    for (stretch, grain) in History::grains(window.end) {
        let missing = stretch.within(window).map(|stretch| stretch.without(asked)).unwrap_or_default();
        pages.extend(missing.iter().flat_map(|span| Page::covering(span.start.0, span.end.0, grain.0)));
    }
    pages
}
