//! One connection: greeting the service, and answering it.

use std::fs::File;
use std::io::{self, BufReader};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use gleaner_model::{Seconds, Subject, SweepId};
use gleaner_protocol::{Frame, FromAgent, Hello, Request, SweepSetup, ToAgent, observe};

use super::batch::Foreman;
use super::clock::uptime;
use super::door::Caller;
use super::files::{self, Answer};
use super::guests::{GLANCE, GRACE};
use super::house::{House, State};
use super::lease::Contact;
use super::line::{Line, Outbox, Outgoing};
use super::remains;
use super::setting::{Setting, execute};
use super::watch::Nudge;

/// Makes this the agent's one connection, and tells it all that the agent holds.
pub(super) fn serve(house: &Arc<House>, hello: &Hello, caller: Caller, input: File, output: File) -> io::Result<()> {
    let mut state = house.state();
    if state.is_ending {
        // The caller tries again, and starts a new agent.
        return Ok(());
    }
    let outbox = Outbox::new(output)?;
    let (closure, sweeps) = (state.closure.clone(), state.record.folders.keys().copied().collect());
    outbox.send(Outgoing::Message(FromAgent::Hello(Hello {
        closure,
        sweeps,
        holdings: state.jobs.len(),
        ..hello.clone()
    })));
    for (job, (_, phase)) in state.jobs.values().zip(state.docket.inventory()) {
        let ran = job.began.map_or(Seconds::ZERO, |began| began.elapsed().into());
        outbox.send(Outgoing::Holding(job.order.clone(), phase, ran, job.finished.clone()));
    }
    // The lease is not renewed yet, as the service may never hear any of this.
    state.connections += 1;
    let (house, number) = (house.clone(), state.connections);
    state
        .line
        .replace(Line { number, outbox, caller: caller.greet() })
        .into_iter()
        .for_each(|old| old.caller.dismiss());
    thread::Builder::new().spawn(move || listen(&house, number, input)).map(drop)
}

fn listen(house: &Arc<House>, number: u64, input: File) {
    let mut input = BufReader::with_capacity(1 << 16, input);
    loop {
        let frame = Frame::read(&mut input);
        let mut state = house.state();
        // What an old connection still says would contradict what the new one was told.
        let Some(outbox) = state.line.as_ref().filter(|line| line.number == number).map(|line| line.outbox.clone())
        else {
            return;
        };
        let Ok(Frame { message, data }) = frame else { return hang_up(house, &mut state) };
        state.heard = Contact::now();
        match message {
            ToAgent::Pulse => {}
            ToAgent::Demand(demand) => state.foreman.iter_mut().for_each(|foreman| foreman.expect(demand)),
            ToAgent::Terms(terms) => {
                if let Some(queue) = terms.batch.as_ref().filter(|_| state.foreman.is_none()) {
                    state.is_ending |= Foreman::appoint(house, &mut state, queue).is_err();
                }
                // The next round opens the slots, if the terms allow.
                (state.docket.slots, state.terms) = (0, (Arc::new(terms), uptime()));
                house.nudges.send(Nudge::Round).ok();
                house.gpu_nudges.send(()).ok();
            }
            ToAgent::Queue(order, urgency) => house.queue(&mut state, *order, urgency),
            ToAgent::Instruct(instruction) => house.obey(&mut state, instruction),
            ToAgent::Forget(id, keep) => house.forget(&mut state, id, keep),
            ToAgent::Call(id, request) => {
                call(house, request, data, move |answer| outbox.send(Outgoing::Answer(id, answer)))
            }
        }
        house.start_due(&mut state);
    }
}

fn hang_up(house: &Arc<House>, state: &mut State) {
    // Without work the agent ends, and the caller is kept waiting for that.
    if state.has_work() {
        state.line.take().into_iter().for_each(|line| line.caller.dismiss());
        house.start_due(state);
    } else {
        state.is_ending = true;
    }
    house.nudges.send(Nudge::Look).ok();
}

fn call(house: &Arc<House>, request: Request, data: Vec<u8>, reply: impl FnOnce(Answer) + Send + 'static) {
    let lines = |printed: Vec<u8>| String::from_utf8_lossy(&printed).lines().map(String::from).collect();
    let own = house.clone();
    let slow: Box<dyn FnOnce() -> Result<Vec<String>, String> + Send> = match request {
        Request::Execute(script) => Box::new(move || execute(&script, None).map(lines)),
        Request::Admit(admission) => Box::new(move || admit(&own, admission)),
        Request::Inspect(admission, subjects) => Box::new(move || inspect(&own, &admission, &subjects)),
        Request::VisibleGpus(sweep) => Box::new(move || Ok(super::gpus::list_of(&own, sweep))),
        Request::Release(sweep) => Box::new(move || release(&own, sweep)),
        Request::Claim(parcel) => Box::new(move || super::cache::claim(&parcel)),
        Request::Seal(parcel) => Box::new(move || super::cache::seal(&parcel)),
        Request::Sums(paths) => Box::new(move || super::cache::sums(&paths)),
        request => return house.later(move || reply(files::answer(request, &data))),
    };
    thread::Builder::new().spawn(move || reply(slow().map(|lines| (lines, Vec::new())))).ok();
}

fn admit(house: &House, admission: SweepSetup) -> Result<Vec<String>, String> {
    let noted = {
        let mut state = house.state();
        state.record.folders.insert(admission.sweep, admission.folder.clone());
        state.record.write()
    };
    noted.map_err(|error| format!("cannot keep the agent's record: {error}"))?;
    if house.state().foreman.is_some() {
        return Foreman::admit(house, admission).map(|()| Vec::new());
    }
    let setting = Setting::of(&admission)?;
    let missing = admission.programs.into_iter().filter(|program| setting.lacks(program)).collect();
    house.state().settings.insert(admission.sweep, setting.into());
    Ok(missing)
}

fn inspect(house: &House, admission: &SweepSetup, subjects: &[Subject]) -> Result<Vec<String>, String> {
    let admitted = house.state().settings.get(&admission.sweep).cloned();
    let setting = admitted.map_or_else(|| Setting::of(admission).map(Arc::new), Ok)?;
    let observations = subjects.iter().map(|subject| observe(subject, &|name| setting.variable(name)));
    observations.map(|seen| serde_json::to_string(&seen).map_err(|error| error.to_string())).collect()
}

fn release(house: &House, sweep: SweepId) -> Result<Vec<String>, String> {
    let began = Instant::now();
    loop {
        let mut state = house.state();
        let own = Vec::from_iter(state.jobs.iter().filter(|(_, job)| job.order.sweep == sweep).map(|(&id, _)| id));
        if own.is_empty() || began.elapsed() > 3 * GRACE {
            break;
        }
        own.into_iter().for_each(|id| house.forget(&mut state, id, None));
        drop(state);
        thread::sleep(GLANCE);
    }
    Foreman::release(house, sweep);
    house.finish_chores();
    let folder = house.state().record.folders.get(&sweep).cloned();
    folder.iter().for_each(|folder| _ = remains::close(folder));
    let mut state = house.state();
    state.settings.remove(&sweep);
    state.record.folders.remove(&sweep);
    state.record.write().ok();
    // What tasks left running outside their groups is not to outlast the work.
    if state.settings.is_empty() && state.jobs.is_empty() {
        house.guests.end_strays();
    }
    Ok(Vec::new())
}
