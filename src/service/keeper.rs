//! Keeps one host connected for the length of a run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use super::contact::Contact;
use super::context::Context;
use super::now;
use crate::actuators::{Connection, Fault, Outlook, jittered};
use crate::domain::{Host, HostId, Seconds};
use crate::predict::{Appraisal, Appraiser, Model};
use crate::store::HostKey;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// A run with nothing else to do waits through pauses up to this long for a host that it has lost.
const LONGEST_PAUSE_AWAITED: Duration = Duration::from_secs(16);
/// A session that lasted this long was a success, so the next pause is short again.
const STEADY: Duration = Duration::from_secs(60);
/// History as recent as this stands in for a probe.
const FRESH: Seconds = Seconds(300.0);

pub(super) enum Change {
    Up { connection: Arc<Connection>, key: HostKey, appraisal: Appraisal, remarks: Vec<String> },
    Load(Appraisal),
    Down { fault: Fault, is_awaited: bool },
}

/// What every keeper of a run is told.
pub(super) struct Brief {
    pub(super) context: Arc<Context>,
    pub(super) model: Model,
    /// Programs that hosts should have, and whether those are all that the tasks use.
    pub(super) programs: (Vec<String>, bool),
    pub(super) most_guests: u32,
    /// Whether the plan depends on load, and so is worth a probe's delay.
    pub(super) needs_probe: bool,
    pub(super) changes: UnboundedSender<(HostId, Change)>,
    pub(super) dismissed: CancellationToken,
}

pub(super) async fn keep(id: HostId, brief: Arc<Brief>) {
    let Brief { context, changes, dismissed, .. } = &*brief;
    let host = &context.sweep.hosts[id.index()];
    let tell = |change| drop(changes.send((id, change)));
    let (mut pause, mut was_up) = (FIRST_PAUSE, false);
    while let Some(opened) = dismissed.run_until_cancelled(Contact::open(host, &context.dialer, &context.store)).await {
        let began = Instant::now();
        let fault = match opened {
            Ok(mut contact) => {
                was_up = true;
                let refusal = dismissed.run_until_cancelled(attend(&mut contact, host, &brief, tell)).await.flatten();
                let fault = contact.close().await;
                pause = if began.elapsed() > STEADY { FIRST_PAUSE } else { pause };
                refusal.unwrap_or(fault)
            }
            Err(fault) => fault,
        };
        let is_final = fault.outlook == Outlook::Lasting;
        tell(Change::Down { fault, is_awaited: was_up && !is_final && pause <= LONGEST_PAUSE_AWAITED });
        if is_final || dismissed.run_until_cancelled(tokio::time::sleep(jittered(pause))).await.is_none() {
            return;
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Passes on the host's load until its session ends. Returns early with a reason not to use the host.
async fn attend(contact: &mut Contact<'_>, host: &Host, brief: &Brief, tell: impl Fn(Change)) -> Option<Fault> {
    let (programs, are_all) = &brief.programs;
    let missing = contact.connection.worker.missing(programs.clone()).await.ok()?;
    let lack =
        format!("`{}` {} not installed there", missing.join("`, `"), if missing.len() == 1 { "is" } else { "are" });
    if *are_all && missing.len() == programs.len() {
        let fix = "install it, put it on the PATH in `setup`, or send it along by giving a relative path such as ./sim";
        return Some(Fault { reason: lack, fix: Some(fix.into()), outlook: Outlook::Lasting });
    }
    let is_known =
        host.is_described() || contact.measured.history.0.last().is_some_and(|last| now() - last.end < FRESH);
    contact.probe(usize::from(brief.needs_probe && !is_known)).await.then_some(())?;

    let mut appraiser = Appraiser::new(brief.most_guests, brief.model);
    let mut appraise = |contact: &Contact| appraiser.appraise(host, Some(&contact.measured), now());
    let connection = contact.connection.clone();
    let remarks = connection
        .fallback
        .iter()
        .chain(&connection.hello.discourtesies)
        .cloned()
        .chain((!missing.is_empty()).then_some(lack))
        .collect();
    tell(Change::Up { connection, key: contact.key, appraisal: appraise(contact), remarks });
    while contact.listen().await {
        tell(Change::Load(appraise(contact)));
    }
    None
}
