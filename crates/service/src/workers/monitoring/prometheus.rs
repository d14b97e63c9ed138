//! Paging through the part of Prometheus's history that the store lacks.

use std::cmp::Reverse;

use futures_util::{StreamExt, stream};
use gleaner_collectors::monitoring::Prometheus;
use gleaner_collectors::monitoring::prometheus::{Page, Scrapes};
use gleaner_model::{History, LoadSource, Moment, Outage, Sample, Seconds, Span};
use gleaner_store::{Store, StoreError};

use super::ImportDepth;
use super::fetch::{MonitoredHost, SourceReply, TimeLimit};
use crate::now;

/// The server is shared, and by default runs 20 queries at a time.
const QUERIES_AT_ONCE: usize = 4;
/// Samples this recent may still be on their way, so they are always asked for. A host with none is silent.
const UNSETTLED: Seconds = Seconds(900.0);

/// The name under which the store remembers what this source has been asked about this instance.
pub(super) fn topic(source: &LoadSource, instance: &str) -> String {
    format!("{source} {instance}")
}

pub(super) async fn fetch<'a>(
    server: &Prometheus,
    limit: &TimeLimit<'_>,
    wanted: &[MonitoredHost<'a>],
    store: &Store,
    depth: ImportDepth,
) -> Result<SourceReply<'a>, StoreError> {
    let now = now();
    let window =
        Span { start: now - if depth == ImportDepth::Routine { History::RECALLED } else { History::KEPT }, end: now };
    let opening = async {
        let session = server.session()?;
        Ok((session.instances(window.start.0, window.end.0).await?, session))
    };
    let (instances, session) = match limit.run(opening).await {
        Ok(opened) => opened,
        Err(problem) => return Ok(SourceReply::failed(problem)),
    };
    let mut reply = SourceReply::matching(limit.source, wanted, &Vec::from_iter(&instances), |_| None);

    let mut queries = Vec::new();
    for (position, load) in reply.loads.iter().enumerate() {
        let asked = match depth {
            ImportDepth::Routine => {
                store.history().asked(store.hosts().register(load.host)?, &topic(limit.source, &load.instance))?
            }
            ImportDepth::Thorough(_) => Vec::new(),
        };
        queries.extend(pages(window, &asked).into_iter().map(|page| (position, load.instance.clone(), page)));
    }
    // If time runs out, every host should have its latest load.
    queries.sort_by_key(|(.., page)| Reverse(page.end));
    let replies = stream::iter(&queries).map(|(position, instance, page)| {
        let scrapes = limit.run(session.scrapes(instance, *page));
        async move { (*position, page, scrapes.await) }
    });
    let mut replies = replies.buffer_unordered(QUERIES_AT_ONCE);
    let settled = Span { start: Moment(0.0), end: now - UNSETTLED };
    let mut scraped = Vec::from_iter(reply.loads.iter().map(|_| Scrapes::default()));
    while let Some((position, page, scrapes)) = replies.next().await {
        match scrapes {
            Ok(scrapes) => scraped[position].extend(scrapes),
            Err(problem) => {
                reply.failure = Some(problem);
                break;
            }
        }
        let asked = Span { start: Moment(page.start as f64), end: Moment(page.end as f64) };
        reply.loads[position].asked.extend(asked.within(settled));
    }
    for (load, scrapes) in reply.loads.iter_mut().zip(scraped) {
        let open_run = Vec::from_iter(scrapes.open_run().map(|run| Outage::from(run).span));
        load.asked = load.asked.iter().flat_map(|span| span.without(&open_run)).collect();
        load.outages = scrapes.downtimes().into_iter().map(Outage::from).collect();
        load.is_silent = scrapes.readings.iter().all(|reading| reading.end < settled.end.0);
        load.samples = scrapes.readings.into_iter().map(Sample::from).collect();
    }
    Ok(reply)
}

/// The queries for the time in `window` that has not been `asked` about. They are no finer than the store would keep.
fn pages(window: Span, asked: &[Span]) -> Vec<Page> {
    let mut pages = Vec::new();
    for (stretch, grain) in History::resolutions(window.end) {
        let missing = stretch.within(window).map(|stretch| stretch.without(asked)).unwrap_or_default();
        pages.extend(missing.iter().flat_map(|span| Page::covering(span.start.0, span.end.0, grain.0)));
    }
    pages
}
